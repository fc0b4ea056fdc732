"""`yolo-deploy detect`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from yolo_deploy.cli import shared


def detect(
    model: shared.Model,
    sources: Annotated[
        list[str], Argument(help="Pictures, folders, videos, camera URLs or webcam numbers.")
    ],
    runtime: shared.Runtime = "auto",
    device: shared.Device = "auto",
    size: shared.Size = None,
    conf: Annotated[
        float | None, Option(help="The score to exceed: stored thresholds, or 0.25.")
    ] = None,
    iou: Annotated[float | None, Option(help="The NMS overlap (0.45).")] = None,
    classes: Annotated[
        str | None, Option(help="Only these names or numbers, with commas between.")
    ] = None,
    max_det: Annotated[int, Option(help="The most boxes for one picture.")] = 300,
    nms: shared.Nms = None,
    agnostic: Annotated[
        bool, Option("--agnostic", help="Let classes suppress each other.")
    ] = False,
    tta: shared.Tta = False,
    tile: shared.Tile = False,
    tile_size: shared.TileSize = None,
    save: Annotated[
        Path | None, Option(help="Write annotated pictures and videos to this folder.")
    ] = None,
    json_file: Annotated[
        Path | None, Option("--json", help="Write a line of JSON for each picture or frame.")
    ] = None,
    precision: shared.Precision = None,
    threads: shared.Threads = None,
    names: shared.Names = None,
    cfg: shared.Cfg = None,
    layout: shared.ForeignLayout = None,
) -> None:
    """Find objects in pictures, videos and cameras."""
    from yolo_deploy.cli.detect_job import Job
    from yolo_deploy.detector import Detector

    job = Job(sources, save, json_file)
    shared.protect(json_file, [model, names, cfg, *job.files])
    wanted = [name.strip() for name in classes.split(",")] if classes else None
    with Detector(
        shared.open_source(model, cfg, layout),
        runtime,
        device,
        size,
        conf,
        iou,
        wanted,
        max_det,
        names,
        threads,
        precision=precision,
        nms=nms,
        agnostic=agnostic,
        tta=tta,
        tile=tile_size or tile,
    ) as detector:
        shared.say(f"Running {detector.pipeline.runtime}.")
        job.run(detector)
    if job.failures:
        raise typer.Exit(2)
