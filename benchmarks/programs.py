"""Whole commands beside upstream's: `val`, `detect` on video, and `train`.

Arguments: which of them.
"""

import csv
import json
import re
import shutil
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import yaml

from benchmarks.common import DATA, OURS, PEER_WORKER, YOLOV5N, Cost, record, run, scratch
from yolo_deploy import Detections, Detector
from yolo_deploy.data.datasets import open_dataset
from yolo_deploy.data.samples import Sample

VIDEO = DATA / "media" / "car-detection.mp4"
TIMED_EPOCHS = 3


def upstream(program: str, folder: Path, **options: object) -> Cost:
    settings = {"weights": YOLOV5N, "device": "cpu", "project": folder / "upstream", **options}
    return run(*PEER_WORKER, "program", program, json.dumps(settings, default=str), cwd=folder)


def as_yolo(folder: Path, names: Sequence[str], **splits: Sequence[Sample]) -> Path:
    """The same pictures and boxes in the one format that upstream reads."""
    for split, samples in splits.items():
        (folder / split).mkdir()
        for sample in samples:
            shutil.copyfile(sample.path, copy := folder / split / sample.path.name)
            labels = Detections(
                sample.boxes_xyxy,
                np.ones(len(sample.class_ids)),
                sample.class_ids,
                names,
                *sample.size_wh,
            )
            copy.with_suffix(".txt").write_text(labels[~sample.ignored].to_yolo())
    content = {
        "path": str(folder),
        "train": next(iter(splits)),
        "val": "val",
        "nc": len(names),
        "names": list(names),
    }
    (folder / "data.yaml").write_text(yaml.safe_dump(content))
    return folder / "data.yaml"


def val(folder: Path) -> None:
    dataset = open_dataset(DATA / "coco-val")
    data = as_yolo(folder, dataset.names, val=dataset.everything())
    run(*OURS, "export", YOLOV5N, cwd=folder)
    costs = {
        "upstream val": upstream("val", folder, data=data, plots=False),
        "val yolov5n.pt": run(*OURS, "val", YOLOV5N, "--data", data),
        "val yolov5n.onnx": run(*OURS, "val", folder / "yolov5n.onnx", "--data", data),
    }
    slowest = costs["upstream val"].seconds
    record(
        "val",
        [
            {
                "269 pictures": t,
                "Seconds": c.seconds,
                "Peak MB": c.peak_mb,
                "Speed-up": round(slowest / c.seconds, 2),
            }
            for t, c in costs.items()
        ],
        peers=True,
    )


def video(folder: Path) -> None:
    run(*OURS, "export", YOLOV5N, cwd=folder)
    with Detector(model := folder / "yolov5n.onnx", device="cpu") as detector:
        frames = [result.image for result in detector.stream(VIDEO)]
        ways: dict[str, Callable[[], object]] = {
            "Detector, one call for each decoded frame": lambda: [
                detector(frame) for frame in frames
            ],
            "Detector.batch of the decoded frames": lambda: detector.batch(frames),
            "Detector.stream, decoding included": lambda: [
                result.frame for result in detector.stream(VIDEO)
            ],
        }
        seconds = dict.fromkeys(ways, 0.0)
        for title in [*ways] * 2:
            began = time.perf_counter()
            ways[title]()
            seconds[title] += (time.perf_counter() - began) / 2
    seconds["detect --save, whole process"] = run(
        *OURS, "detect", model, VIDEO, "--save", folder / "ours"
    ).seconds
    seconds["upstream detect, whole process"] = upstream(
        "detect", folder, source=VIDEO, imgsz=[640, 640]
    ).seconds
    record(
        "video",
        [
            {f"{len(frames)} frames of 768x432": t, "Frames per second": round(len(frames) / s, 1)}
            for t, s in seconds.items()
        ],
        peers=True,
    )


def train(folder: Path) -> None:
    """Whole epochs, validation included, from the difference of a long and a short run."""
    dataset = open_dataset(DATA / "bccd")
    pictures, held_out = dataset.for_training()
    data, rows = as_yolo(folder, dataset.names, train=pictures, val=held_out), []

    def ours(epochs: int) -> Cost:
        options = "--size", 320, "--epochs", epochs, "--device", "cpu"
        return run(*OURS, "train", YOLOV5N, "--data", data, *options, cwd=folder)

    def theirs(epochs: int) -> Cost:
        return upstream(
            "train",
            folder,
            data=data,
            imgsz=320,
            batch_size=16,
            epochs=epochs,
            noplots=True,
            cache="ram",
        )

    for title, trainer in (("upstream, pictures cached", theirs), ("yolo-deploy", ours)):
        short, long = trainer(1), trainer(1 + TIMED_EPOCHS)
        speed = TIMED_EPOCHS * len(pictures) / (long.seconds - short.seconds)
        rows.append(
            {
                "yolov5n on bccd": title,
                "Images per second": round(speed, 1),
                "Peak MB": long.peak_mb,
            }
        )
    record("train-speed", rows, peers=True)


def accuracy(folder: Path) -> None:
    options = "--size", 320, "--epochs", 30, "--out", folder / "run"
    cost = run(*OURS, "train", YOLOV5N, "--data", DATA / "bccd", *options)
    best = re.search(r"Best: epoch (\d+), mAP50-95 ([\d.]+), mAP50 ([\d.]+\d)", cost.output)
    last = list(csv.DictReader((folder / "run" / "metrics.csv").read_text().splitlines()))[-1]
    assert best is not None
    rows = [
        (f"best, epoch {best[1]}", float(best[2]), float(best[3])),
        ("last", 100 * float(last["map"]), 100 * float(last["map50"])),
    ]
    record(
        "train-accuracy",
        [
            {"yolov5n on bccd, 30 epochs": t, "mAP50-95": round(a, 1), "mAP50": round(b, 1)}
            for t, a, b in rows
        ],
    )


if __name__ == "__main__":
    tasks = {"val": val, "video": video, "train": train, "accuracy": accuracy}
    for task in sys.argv[1:] or tasks:
        with scratch() as place:
            tasks[task](place)
