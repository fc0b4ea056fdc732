"""YOLOv5 v6.1's published table, measured again on this machine."""

import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from yolo_deploy.benchmarks import latency
from yolo_deploy.benchmarks.latency import Record
from yolo_deploy.core import catalog
from yolo_deploy.core.metadata import Precision
from yolo_deploy.data.datasets import open_dataset
from yolo_deploy.evaluation import evaluate, scoring_detector, truths_for
from yolo_deploy.runtimes.selection import parse_device
from yolo_deploy.runtimes.source import Source


class Published(NamedTuple):
    """Milliseconds are per image and for the network alone, on another machine."""

    size: int
    map: float
    map50: float
    cpu_b1_ms: float | None = None
    v100_b1_ms: float | None = None
    v100_b32_ms: float | None = None
    params_m: float | None = None
    gflops: float | None = None


TTA_ROW = "yolov5x6+tta"
PUBLISHED = {
    "yolov5n": Published(640, 28.0, 45.7, 45, 6.3, 0.6, 1.9, 4.5),
    "yolov5s": Published(640, 37.4, 56.8, 98, 6.4, 0.9, 7.2, 16.5),
    "yolov5m": Published(640, 45.4, 64.1, 224, 8.2, 1.7, 21.2, 49.0),
    "yolov5l": Published(640, 49.0, 67.3, 430, 10.1, 2.7, 46.5, 109.1),
    "yolov5x": Published(640, 50.7, 68.9, 766, 12.1, 4.8, 86.7, 205.7),
    "yolov5n6": Published(1280, 36.0, 54.4, 153, 8.1, 2.1, 3.2, 4.6),
    "yolov5s6": Published(1280, 44.8, 63.7, 385, 8.2, 3.6, 12.6, 16.8),
    "yolov5m6": Published(1280, 51.3, 69.3, 887, 11.1, 6.8, 35.7, 50.0),
    "yolov5l6": Published(1280, 53.7, 71.3, 1784, 15.8, 10.5, 76.8, 111.4),
    "yolov5x6": Published(1280, 55.0, 72.7, 3136, 26.2, 19.4, 140.7, 209.8),
    TTA_ROW: Published(1536, 55.8, 72.7),
}


@dataclass(frozen=True)
class Cell:
    model: str
    device: str
    batch: int
    runtime: str
    precision: Precision | None
    threads: int | None
    seconds: float
    data: Path | None


def cells(models: Sequence[str], device: str, data: Path | None, **shared: Any) -> list[Cell]:
    gpu = parse_device(device)
    columns = [("cpu", 1)] * (device in ("auto", "cpu"))
    columns += [] if gpu is None else [(f"cuda:{gpu}", 1), (f"cuda:{gpu}", 32)]
    scored = "cpu" if gpu is None else f"cuda:{gpu}", 1
    return [
        Cell(model, where, batch, data=data if (where, batch) == scored else None, **shared)
        for model in models
        for where, batch in ([scored] if model == TTA_ROW else columns)
    ]


def run_table(todo: Sequence[Cell], measure: Callable[[Cell], Record]) -> Iterator[Record]:
    """Each cell has its own process, so one that is killed for its memory dies alone."""
    for cell in todo:
        published = {"published": PUBLISHED[cell.model]._asdict()}
        try:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                record = pool.submit(measure, cell).result()
        except (BrokenProcessPool, MemoryError, RuntimeError) as error:
            if (
                type(error) is not BrokenProcessPool
                and "memory" not in f"{type(error).__name__} {error}".lower()
            ):
                raise
            cause = (
                "killed, probably out of memory"
                if type(error) is BrokenProcessPool
                else "out of memory"
            )
            record = {
                key: getattr(cell, key)
                for key in ("model", "runtime", "device", "precision", "batch")
            }
            record |= {"network_ms": None, "call_ms": None, "error": cause}
        yield record | published


def measure_cell(cell: Cell) -> Record:
    from yolo_deploy.benchmarks.eager import cost, eager

    name = cell.model.removesuffix("+tta")
    size = PUBLISHED[cell.model].size
    tta = cell.model == TTA_ROW
    real = catalog.cached_weights(name).is_file()
    source = Source.open(name) if real else latency.timing_source(name)
    assert source.model is not None
    options = {
        "runtime": cell.runtime,
        "device": cell.device,
        "precision": cell.precision,
        "threads": cell.threads,
    }
    frames = latency.frames_from(None, (size, size))
    detector, cold_ms = latency.start(source, frames[0], size=size, tta=tta, **options)
    with detector:
        rivals = {} if tta else {"eager": eager(source.model, cell.device, cell.batch, size)}
        record = latency.measure(detector, cell.model, frames, cell.batch, cell.seconds, rivals)
    parameters, flops = cost(source.model)
    record |= {
        "cold_start_ms": round(cold_ms),
        "params_m": round(parameters / 1e6, 4),
        "gflops": round(flops / 1e9, 4),
    }
    if cell.data and real:
        dataset = open_dataset(cell.data)
        samples = dataset.for_validation()
        with scoring_detector(source, size=size, tta=tta, **options) as scorer:
            matches = evaluate(
                scorer, [s.path for s in samples], truths_for(dataset, samples, scorer.names)
            ).matches
        record |= {"map": matches.map, "map50": matches.map50, "map_images": len(samples)}
    return record
