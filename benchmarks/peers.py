"""Our whole call on a 720p frame beside each peer's, at its default and at its best.

All are FP32 and take turns, each in a process of its own. Arguments: the models, by default all.
"""

import json
import re
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np

from benchmarks.common import DATA, PEER_WORKER, YOLOV5N, Row, photograph, record, run, scratch
from yolo_deploy import Detector
from yolo_deploy.benchmarks.latency import timing_source
from yolo_deploy.core.images import write_picture
from yolo_deploy.core.timing import Timing
from yolo_deploy.runtimes.source import Source

ROUNDS = 5
Entry = tuple[str, str, Path, int]
"""A title, the worker's kind, the model and the input's height."""
_THEIR_PARTS = {
    "main": "cv1",
    "reduce": "cv1",
    "bypass": "cv2",
    "expand": "cv2",
    "merge": "cv3",
    "blocks": "m",
    "norm": "bn",
}


def their_key(ours: str) -> str:
    key = ".".join(
        _THEIR_PARTS.get(part, part) for part in ours.replace("9.merge", "9.cv2").split(".")
    )
    return re.sub(
        r"^model\.(2[456])\.",
        lambda m: f"model.24.m.{int(m[1]) - 24}.",
        key.replace("layers", "model"),
    )


def yolov5_entries(name: str, folder: Path) -> tuple[Source, list[Entry]]:
    source, weights = (
        (Source.open(YOLOV5N), YOLOV5N)
        if name == "yolov5n"
        else (timing_source(name), folder / "seeded.npz")
    )
    assert source.model is not None
    np.savez(
        folder / "seeded.npz",
        **{their_key(k): v.numpy() for k, v in source.model.network.state_dict().items()},
    )
    run(*PEER_WORKER, "prepare", name, weights, folder, cwd=folder)
    square, oblong = (folder / f"{name}_{height}.onnx" for height in (640, 384))
    entries = [
        ("upstream, default (.pt)", "upstream", folder / f"{name}.pt", 384),
        ("upstream, default ONNX", "upstream", square, 640),
        ("upstream, best (oblong ONNX)", "upstream", oblong, 384),
        ("Ultralytics (v5u), default", "ultralytics", folder / f"{name}u.pt", 384),
        ("Ultralytics (v5u), best (oblong ONNX)", "ultralytics", folder / f"{name}u.onnx", 384),
        ("torch.compile, frozen, channels-last", "compile", folder / f"{name}.pt", 384),
    ]
    for title, kind in (
        ("ONNX Runtime", "onnxruntime"),
        ("OpenVINO", "openvino"),
        ("OpenCV dnn", "opencv"),
        ("ncnn", "ncnn"),
    ):
        entries += [
            (f"{title}, default export", kind, square, 640),
            (f"{title}, best", kind, oblong, 384),
        ]
    return source, entries


def burst(call: Callable[[], object]) -> list[float]:
    """As the peers' worker does it: four calls, of which the first only warms the caches."""
    return [1000 * timeit.timeit(call, number=1) for _ in range(4)][1:]


def compare(name: str, folder: Path) -> list[Row]:
    if name == "yolov4-tiny":
        weights = DATA / "weights" / "darknet" / "yolov4-tiny.weights"
        source, entries = Source.open(weights), [("OpenCV dnn", "darknet", weights, 416)]
    else:
        source, entries = yolov5_entries(name, folder)
    write_picture(picture := folder / "frame.png", frame := photograph())
    with ExitStack() as stack:
        detector = stack.enter_context(Detector(source, device="cpu"))
        workers: dict[str, tuple[IO[str], IO[str]]] = {}
        ours = f"yolo-deploy ({detector.runtime})"
        found, heights = {ours: len(detector(frame))}, {ours: 416 if name == "yolov4-tiny" else 384}
        for title, kind, model, heights[title] in entries:
            command = [*PEER_WORKER, "serve", kind, str(model), str(picture), str(heights[title])]
            log = stack.enter_context((folder / f"{len(workers)}.log").open("w"))
            pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            worker = subprocess.Popen(command, **pipes, stderr=log, text=True, cwd=folder)
            stack.enter_context(worker)
            assert worker.stdin and worker.stdout  # noqa: PT018
            workers[title] = worker.stdin, worker.stdout
        for at, (title, (_, answer)) in enumerate(workers.items()):
            if not (ready := answer.readline()):
                sys.exit(f"{title} did not start:\n{(folder / f'{at}.log').read_text()[-2000:]}")
            found[title] = int(ready)
        times: dict[str, list[float]] = {title: [] for title in found}
        for _ in range(ROUNDS):
            for at, (title, (ask, answer)) in enumerate(workers.items()):
                if at % 4 == 0:
                    time.sleep(0.1)
                    times[ours] += burst(lambda: detector(frame))
                time.sleep(0.1)  # Until the previous peer's threads have stopped spinning.
                print(file=ask, flush=True)
                times[title] += json.loads(answer.readline())
    timings = {title: Timing.of(values) for title, values in times.items()}
    return [
        {
            "Model": name,
            "Contender": title,
            "Input height": heights[title],
            "Detections": found[title],
        }
        | {"p50 ms": round(timing.p50, 1), "Times ours": round(timing.p50 / timings[ours].p50, 2)}
        for title, timing in timings.items()
    ]


if __name__ == "__main__":
    for model_name in sys.argv[1:] or ("yolov5n", "yolov5s", "yolov5m", "yolov4-tiny"):
        with scratch() as place:
            record(f"peers-{model_name}", compare(model_name, place), peers=True)
