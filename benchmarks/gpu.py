"""Everything that needs a GPU, in one run: the GPU tests, then `fused` beside its peers.

Seeded weights, 640x640, milliseconds per batch. Each contender compiles in a process of its own,
all at once, and then they are timed one at a time. `--tune` times tile shapes first.
`--interpreter` needs no GPU, and only scores the kernels' accuracy, which is slow.
"""

import multiprocessing
import os
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.common import DATA, ROOT, YOLOV5N, Row, record, run, scratch
from benchmarks.headline import FIRST_RESULT
from yolo_deploy import Detections, Detector
from yolo_deploy.benchmarks.eager import eager
from yolo_deploy.benchmarks.latency import frames_from, timing_source
from yolo_deploy.core import machine
from yolo_deploy.core.files import write_file
from yolo_deploy.core.images import write_picture
from yolo_deploy.core.parallel import chunks, cores
from yolo_deploy.core.timing import race
from yolo_deploy.data.datasets import open_dataset
from yolo_deploy.data.metrics import match
from yolo_deploy.evaluation import scoring_detector, truths_for
from yolo_deploy.exporters.int8.calibration import calibrate
from yolo_deploy.exporters.int8.placement import Placement
from yolo_deploy.graph.files import with_metadata
from yolo_deploy.graph.precision import to_half
from yolo_deploy.models.decode import decode
from yolo_deploy.models.fuse import fused
from yolo_deploy.runtimes.source import Source

CASES = (("yolov5n", 1), ("yolov5n", 32), ("yolov5s", 1), ("yolov5s", 32), ("yolov5l", 32))
KINDS = ("eager", "torch", "torch.compile", "fused")
TESTS = "tests/test_fused.py", "tests/test_tensorrt.py", "tests/test_detector.py::test_conformance"


def compiled(source: Source, batch: int) -> Callable[[], object]:
    """Full graph, frozen, channels-last, under a CUDA graph."""
    model = source.model
    assert model is not None
    network = fused(model.network).to("cuda", torch.float16, memory_format=torch.channels_last)  # type: ignore[call-overload]
    images = torch.rand(batch, 3, 640, 640, device="cuda").to(
        torch.float16, memory_format=torch.channels_last
    )
    step = torch.compile(
        lambda x: decode(network(x), model.head), fullgraph=True, options={"freezing": True}
    )
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        for _ in range(3):
            step(images)
        with torch.cuda.graph(graph):
            rows = step(images)

    def once(_keep_alive: object = (step, images)) -> object:
        graph.replay()
        return rows[0, 0, 0].item()

    return once


def contender(name: str, batch: int, kind: str) -> Callable[[], object]:
    source, images = timing_source(name), np.stack([frames_from(None, (640, 640))[0]] * batch)
    assert source.model is not None
    if kind == "eager":
        return eager(source.model, "cuda", batch, 640)
    if kind == "torch.compile":
        return compiled(source, batch)
    if kind == "whole call, 720p":
        detector = Detector(source, "fused", "cuda")
        frames = [frames_from(None)[0].copy() for _ in range(batch)]
        return lambda: detector.batch(frames)
    if kind == "fused int8":
        graph, info = source.graph("fp32")
        graph = (placement := Placement(graph, "tensorrt")).apply(
            calibrate(placement, [images[:1]])
        )
        graph.opsets[""] = 19
        to_half(graph)
        source = Source(name, stored=(graph, replace(info, precision="int8")))
    return Detector(source, kind.split()[0], "cuda").pipeline.runtime.network_only(
        images, 0.25, False
    )


def timed(job: tuple[str, int, str], ready: Any, alone: Any) -> float:
    try:
        (call := contender(*job))()
    finally:
        ready.wait()
    with alone:
        return race({"": call}, 1.0)[""].p50


def start_up() -> None:
    """The first start compiles the kernels and checks the plan; the second finds both cached."""
    with scratch() as folder:
        graph, info = timing_source("yolov5n").graph("fp16")
        write_file(
            model := folder / "a.onnx", with_metadata(graph.to_model(), info).SerializeToString()
        )
        write_picture(picture := folder / "frame.jpg", frames_from(None)[0])
        first_result = FIRST_RESULT, picture, model, "fused", "cuda"
        scripts = {
            "first result, compiling": first_result,
            "first result, kernels cached": first_result,
            "import torch": ("import torch",),
        }
        costs = {title: run(sys.executable, "-c", *script) for title, script in scripts.items()}
    record("gpu-start-up", [{"Process": title, "Seconds": c.seconds} for title, c in costs.items()])


def detections(runtime: str, precision: str, device: str, paths: list[Path]) -> list[Detections]:
    options = {"runtime": runtime, "precision": precision, "device": device}
    with scoring_detector(Source.open(YOLOV5N), **options) as detector:
        return [detector(path) for path in paths]


def accuracy(name: str, device: str) -> None:
    """In several processes, since Triton's interpreter keeps to one core."""
    dataset, rows = open_dataset(DATA / "coco-val"), []
    samples = dataset.for_validation()
    truths = truths_for(dataset, samples, Source.open(YOLOV5N).info.labels)
    workers = cores() if device == "cpu" else 1
    shares = [*chunks((sample.path for sample in samples), -(-len(samples) // workers))]
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        for runtime, precision in (("torch", "fp32"), ("fused", "fp16")):
            parts = pool.map(partial(detections, runtime, precision, device), shares)
            score = match(truths, [found for part in parts for found in part]).map
            rows.append({"yolov5n": f"{runtime}, {precision}", "mAP50-95": round(100 * score, 2)})
    record(name, rows)


def main() -> int:
    if "--interpreter" in sys.argv:
        os.environ.update(TRITON_INTERPRET="1", OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
        accuracy("interpreter-accuracy", "cpu")
        return 0
    if not machine.gpus():
        sys.exit("this needs an NVIDIA GPU")
    tests = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-n", "8", *TESTS], cwd=ROOT, check=False
    )
    os.environ["YOLO_DEPLOY_TUNE"] = str(int("--tune" in sys.argv))
    jobs = [(name, batch, kind) for name, batch in CASES for kind in KINDS]
    jobs += [
        ("yolov5s", 32, "fused int8"),
        ("yolov5n", 1, "whole call, 720p"),
        ("yolov5n", 32, "whole call, 720p"),
    ]
    for job in (job for job in jobs if "--tune" in sys.argv and "fused" in job[2]):
        contender(*job)  # Tuning times the GPU, so it cannot share it.
    context = multiprocessing.get_context("spawn")
    with context.Manager() as shared, ProcessPoolExecutor(len(jobs), context) as pool:
        ready, alone = shared.Barrier(len(jobs)), shared.Lock()
        futures = {job: pool.submit(timed, job, ready, alone) for job in jobs}
        rows: dict[tuple[str, int], Row] = {
            case: {"Model": case[0], "Batch": case[1]} for case in CASES
        }
        for (name, batch, kind), future in futures.items():
            rows[name, batch][kind] = (
                f"failed: {future.exception()}"[:200] if future.exception() else future.result()
            )
    record("gpu", list(rows.values()))
    start_up()
    if YOLOV5N.is_file():
        accuracy("gpu-accuracy", "cuda")
    return int(tests.returncode != 0 or any(future.exception() for future in futures.values()))


if __name__ == "__main__":
    sys.exit(main())
