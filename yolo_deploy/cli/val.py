"""`yolo-deploy val`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from yolo_deploy.cli import shared
from yolo_deploy.cli.shared import say
from yolo_deploy.core.errors import InputError
from yolo_deploy.core.text import Table


def val(
    model: shared.Model,
    data: Annotated[Path, Option(help=shared.DATA_HELP)],
    runtime: shared.Runtime = "auto",
    device: shared.Device = "auto",
    size: shared.Size = None,
    nms: shared.Nms = None,
    tta: shared.Tta = False,
    tile: shared.Tile = False,
    tile_size: shared.TileSize = None,
    target_precision: Annotated[
        float | None, Option(help="Choose per-class thresholds for this precision.")
    ] = None,
    target_recall: Annotated[
        float | None, Option(help="Choose per-class thresholds for this recall.")
    ] = None,
    store: Annotated[
        bool, Option("--store", help="Store the chosen thresholds in the model's file.")
    ] = False,
    json_file: shared.JsonFile = None,
    precision: shared.Precision = None,
    threads: shared.Threads = None,
    names: shared.Names = None,
    cfg: shared.Cfg = None,
    layout: shared.ForeignLayout = None,
) -> None:
    """Measure COCO mAP on the path that ships, and choose thresholds."""
    from dataclasses import replace

    from yolo_deploy import evaluation
    from yolo_deploy.core.options import fraction
    from yolo_deploy.data.datasets import open_dataset
    from yolo_deploy.exporters import restamp

    targets = [fraction("a target", t) for t in (target_precision, target_recall) if t is not None]
    if len(targets) > 1 or (store and not targets):
        raise InputError("pass one of --target-precision and --target-recall")
    shared.protect(json_file, [model, data, names, cfg])
    dataset = open_dataset(data)
    samples = dataset.for_validation()
    source, pictures = shared.open_source(model, cfg, layout), [sample.path for sample in samples]
    if store:
        restamp.check_writable(source)
    options: dict[str, object] = {
        "runtime": runtime,
        "device": device,
        "size": size,
        "nms": nms,
        "tta": tta,
    }
    options |= {
        "tile": tile_size or tile,
        "precision": precision,
        "threads": threads,
        "names": names,
    }
    with evaluation.scoring_detector(source, **options) as detector:
        truths, info = evaluation.truths_for(dataset, samples, detector.names), detector.info
        for note in [f"Running {detector.pipeline.runtime}.", *dataset.notes]:
            say(note)
        if info.baked_nms:
            say(
                "This model has conf {} and iou {} built in, which lowers its mAP.".format(
                    *info.baked_nms
                )
            )
        summary = evaluation.evaluate(detector, pictures, truths).summary(detector.names)
    summary |= {
        "runtime": detector.runtime,
        "device": detector.device,
        "precision": detector.precision,
    }

    header = ["Class", "Objects", "AP50-95", "AP50"]
    rows = [
        [c["label"], str(c["objects"]), f"{100 * c['ap']:.1f}", f"{100 * c['ap50']:.1f}"]
        for c in summary["classes"]
    ]
    if targets:
        chosen = evaluation.choose_thresholds(
            source, options, pictures, truths, target_precision, target_recall
        )
        header += ["Threshold", "Precision", "Recall", ""]
        for row, entry in zip(rows, summary["classes"], strict=True):
            entry |= (choice := chosen[entry["class_id"]])._asdict()
            row += [f"{number:.3f}" for number in choice[:3]] + [
                "" if choice.reached else "target not reached"
            ]
        if store:
            old = info.thresholds or (evaluation.usual_conf(info),) * info.classes
            thresholds = tuple(
                chosen[at].threshold if at in chosen else kept for at, kept in enumerate(old)
            )
            restamp.restamp(source, replace(source.described() or info, thresholds=thresholds))
    say(Table(header, rows, [f"Stored the thresholds in {source.label}."] * store))
    if summary["truncated_images"]:
        say(f"On {summary['truncated_images']} pictures, only the best candidates were looked at.")
    say(
        f"mAP50-95 {100 * summary['map']:.1f}, mAP50 {100 * summary['map50']:.1f} on "
        f"{summary['images']} pictures"
    )
    shared.write_json(json_file, summary)
