"""Everything that needs a GPU, in one run: the GPU tests, then `fused` beside its peers.

Seeded weights, 640x640, milliseconds per batch. The tests, the accuracy run and every contender's
compiling go on at once, each in a process of its own; then the contenders are timed one at a time.
`--tune` times tile shapes first. `--interpreter` needs no GPU, and only scores the kernels'
accuracy, which is slow.
"""

import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.common import DATA, ROOT, YOLOV5N, Row, record, scratch
from benchmarks.headline import FIRST_RESULT
from benchmarks.kernels import CASES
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

SIDE = 640
KINDS = ("eager", "torch", "torch.compile", "fused")
WHOLE_CALLS = ("whole call, 720p", "whole call, 720p on the GPU")
TESTS = (
    *("tests/test_fused.py", "tests/test_torch_cuda.py", "tests/test_tensorrt.py"),
    *("tests/test_detector.py::test_conformance", "-k", "not all_ten"),
)
Job = tuple[str, int, str]


def compiled(source: Source, batch: int) -> Callable[[], object]:
    """Full graph, frozen, channels-last, under a CUDA graph."""
    model = source.model
    assert model is not None
    network = fused(model.network).to("cuda", torch.float16, memory_format=torch.channels_last)  # type: ignore[call-overload]
    images = torch.rand(batch, 3, SIDE, SIDE, device="cuda").to(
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
    source, images = timing_source(name), np.stack([frames_from(None, (SIDE, SIDE))[0]] * batch)
    assert source.model is not None
    if kind == "eager":
        return eager(source.model, "cuda", batch, SIDE)
    if kind == "torch.compile":
        return compiled(source, batch)
    if kind in WHOLE_CALLS:
        detector = Detector(source, "fused", "cuda", SIDE)
        frames: list[Any] = list(frames_from(None)[0][None].repeat(batch, 0))
        if kind.endswith("GPU"):
            frames = [torch.from_numpy(frame).to("cuda") for frame in frames]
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


def serve(job: Job, pipe: Connection) -> None:
    """Says when the contender is ready, waits for its turn, and sends its time."""
    (call := contender(*job))()
    call()
    pipe.send(None)
    pipe.recv()
    pipe.send(race({"": call}, 1.0)[""].p50)


def compare(jobs: list[Job], meanwhile: Callable[[], bool]) -> tuple[dict[Job, float], bool]:
    """The times of the contenders that worked; one that fails or crashes stops no other."""
    context, pipes, times = multiprocessing.get_context("spawn"), {}, {}
    for job in jobs:
        pipes[job], far = context.Pipe()
        context.Process(target=serve, args=(job, far), name=str(job)).start()
        far.close()
    passed = meanwhile()
    for pipe in pipes.values():
        with suppress(EOFError):
            pipe.recv()
    for job, pipe in pipes.items():
        with suppress(EOFError, OSError):
            pipe.send(None)
            times[job] = pipe.recv()
    return times, passed


def checks() -> bool:
    command = [sys.executable, "-m", "pytest", "-q", "-n", "6", *TESTS]
    with subprocess.Popen(command, cwd=ROOT) as tests:
        try:
            if YOLOV5N.is_file():
                accuracy("gpu-accuracy", "cuda")
        except Exception as error:  # The timings are still worth having.
            print(f"the accuracy run failed: {error!r}")
            return False
    return tests.returncode == 0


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
        cold, rows = os.environ | {"TRITON_CACHE_DIR": str(folder / "triton")}, []
        for title, script in scripts.items():
            began = time.perf_counter()
            subprocess.run([sys.executable, "-c", *map(str, script)], env=cold, check=True)
            rows.append({"Process": title, "Seconds": round(time.perf_counter() - began, 2)})
    record("gpu-start-up", rows)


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
    began = time.perf_counter()
    jobs = [(name, batch, kind) for name, batch in CASES for kind in KINDS]
    jobs += [("yolov5n", batch, kind) for batch in (1, 32) for kind in WHOLE_CALLS]
    jobs += [("yolov5s", 32, "fused int8")]
    if "--tune" in sys.argv:  # Tuning times the GPU, so it cannot share it.
        os.environ["YOLO_DEPLOY_TUNE"] = "1"
        for job in (job for job in jobs if job[2] not in KINDS[:-1]):
            contender(*job)()
    os.environ.update(YOLO_DEPLOY_TUNE="0", TORCHINDUCTOR_COMPILE_THREADS="4")
    times, passed = compare(jobs, checks)
    rows: dict[tuple[str, int], Row] = {c: {"Model": c[0], "Batch": c[1]} for c in CASES}
    for job in jobs:
        rows[job[:2]][job[2]] = times.get(job, "failed")
    for case, row in rows.items():
        if all((*case, kind) in times for kind in KINDS[-2:]):
            row["fused, times faster"] = round(row["torch.compile"] / row["fused"], 2)
    record("gpu", list(rows.values()))
    start_up()
    print(f"{time.perf_counter() - began:.0f} s in all; checks {'passed' if passed else 'FAILED'}")
    return int(not passed or len(times) < len(jobs))


if __name__ == "__main__":
    sys.exit(main())
