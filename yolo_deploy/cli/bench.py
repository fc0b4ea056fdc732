"""`yolo-deploy bench`."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from yolo_deploy.cli import shared
from yolo_deploy.cli.shared import say
from yolo_deploy.core.errors import InputError
from yolo_deploy.core.text import Table


def bench(
    models: Annotated[
        list[str] | None,
        Argument(help="Files, or names, which get seeded weights. By default yolov5n and yolov5s."),
    ] = None,
    batch: Annotated[str | None, Option(help="Batch sizes, such as 1,32. By default 1.")] = None,
    runtime: shared.Runtime = "auto",
    device: shared.Device = "auto",
    precision: shared.Precision = None,
    size: shared.Size = None,
    source: Annotated[
        Path | None, Option(help="A picture, folder or video. By default generated 720p frames.")
    ] = None,
    table: Annotated[
        bool, Option("--table", help="Measure YOLOv5's published table on this machine.")
    ] = False,
    data: Annotated[
        Path | None, Option(help="With --table: score the models whose weights are cached.")
    ] = None,
    profile: Annotated[
        bool, Option("--profile", help="Show the slowest layers beside their floors.")
    ] = False,
    fps: Annotated[
        float | None, Option(min=0.001, help="Say how many cameras can be served at this rate.")
    ] = None,
    seconds: Annotated[float, Option(min=0, max=3600, help="How long to time each row.")] = 3.0,
    json_file: shared.JsonFile = None,
    markdown: Annotated[Path | None, Option(help="Write the table in Markdown.")] = None,
    html: Annotated[Path | None, Option(help="Write a self-contained report with plots.")] = None,
    threads: shared.Threads = None,
    cfg: shared.Cfg = None,
    layout: shared.ForeignLayout = None,
) -> None:
    """Time the network and the whole call. Never downloads."""
    from yolo_deploy.benchmarks import latency, report
    from yolo_deploy.benchmarks import table as published
    from yolo_deploy.benchmarks.profile import profile as profile_layers
    from yolo_deploy.core.files import write_file
    from yolo_deploy.core.progress import track
    from yolo_deploy.exporters.options import MAX_BATCH
    from yolo_deploy.streams.addresses import VIDEO_SUFFIXES

    batches = (
        [int(n) for n in (batch or "1").split(",")]
        if re.fullmatch(r"\d{1,9}(, ?\d{1,9})*", batch or "1")
        else [0]
    )
    if not all(1 <= count <= MAX_BATCH for count in batches):
        raise InputError(
            f"--batch {batch!r} is not a list of sizes from 1 to {MAX_BATCH}, such as 1,32"
        )
    if (table and (batch or size or source or profile or fps)) or (data and not table):
        raise InputError(
            "--data goes with --table, which sets its own --batch, --size and --source and "
            "takes no --profile or --fps"
        )
    if table and (unknown := set(models or ()) - published.PUBLISHED.keys()):
        raise InputError(
            f"the table has no {unknown.pop()}; its rows are {', '.join(published.PUBLISHED)}"
        )
    for output in (json_file, markdown, html):
        shared.protect(output, [*(models or ()), source, data])
    options: dict[str, Any] = {"runtime": runtime, "precision": precision, "threads": threads}

    def timed() -> Iterator[latency.Record]:
        frames = latency.frames_from(source)
        video = source if source and source.suffix.lower() in VIDEO_SUFFIXES else None
        for model in models or ("yolov5n", "yolov5s"):
            opened = latency.timing_source(model, cfg, layout)
            detector, cold_ms = latency.start(
                opened, frames[0], device=device, size=size, **options
            )
            with detector:
                capacity = latency.cameras(detector, frames, video, fps, seconds) if fps else {}
                for count in batches:
                    layers = (
                        {"layers": profile_layers(detector, frames[0], count)} if profile else {}
                    )
                    yield (
                        latency.measure(detector, model, frames, count, seconds)
                        | {"cold_start_ms": round(cold_ms)}
                        | capacity
                        | layers
                    )

    cells = (
        published.cells(
            models or list(published.PUBLISHED), device, data, seconds=seconds, **options
        )
        if table
        else []
    )
    records: list[latency.Record] = []
    try:
        for record in track(
            published.run_table(cells, published.measure_cell) if table else timed(),
            "Timing",
            len(cells) or None,
        ):
            records.append(record)
            shared.write_json(json_file, records)
            if markdown:
                write_file(markdown, report.to_markdown(report.tabulate(records)))
            if html:
                write_file(html, report.to_html(records))
    finally:
        if records:
            say(report.tabulate(records))
    for record in records:
        _say_extras(record, first=record["batch"] == batches[0])


def _say_extras(record: dict[str, Any], first: bool) -> None:
    if "cameras" in record and first:
        decoding = (
            "with decoding"
            if record["decoding"]
            else "without decoding; pass --source VIDEO to include it"
        )
        say(
            f"{record['model']}: {record['cameras']} cameras at {record['fps']:g} frames a "
            f"second ({record['sustained_images_per_s']} in all, {decoding})"
        )
    if layers := record.get("layers"):
        slowest = sorted(layers, key=lambda layer: -layer["ms"])[:25]
        total: dict[str, Any] = {"layer": f"all {len(layers)}", "kind": ""} | {
            key: sum(row[key] for row in layers) for key in ("ms", "floor_ms")
        }
        rows = [
            [row["layer"], row["kind"], f"{row['ms']:.3f}", f"{row['floor_ms']:.3f}"]
            for row in [*slowest, total]
        ]
        say(Table([f"Layers of {record['model']}", "Kind", "ms", "Floor"], rows))
