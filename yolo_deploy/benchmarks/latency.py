"""One model's latency: the network, each stage around it, and the whole call."""

import itertools
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import psutil

from yolo_deploy.benchmarks.environment import environment
from yolo_deploy.core import catalog
from yolo_deploy.core.arrays import Array
from yolo_deploy.core.errors import InputError
from yolo_deploy.core.extras import require
from yolo_deploy.core.images import as_bgr, find_pictures
from yolo_deploy.core.timing import race
from yolo_deploy.data.scenes import scene
from yolo_deploy.detector import Detector
from yolo_deploy.runtimes.pipeline import Job
from yolo_deploy.runtimes.source import Source
from yolo_deploy.streams.addresses import VIDEO_SUFFIXES

Record: TypeAlias = dict[str, Any]
_DISTINCT_FRAMES = 8


def timing_source(model: str, cfg: str | None = None, layout: Any = None) -> Source:
    """A file as it is; a name or a cfg with seeded weights, so that nothing is downloaded."""
    if not catalog.is_name(model) and not model.lower().endswith(".cfg"):
        return Source.open(model, cfg, layout)
    require("export", "torch", "safetensors")
    from yolo_deploy.models.loading import architecture
    from yolo_deploy.models.seeded import seed_weights

    return Source(model, seed_weights(architecture(model)))


def frames_from(source: Path | None, size_wh: tuple[int, int] = (1280, 720)) -> list[Array]:
    if source is None:
        return [scene(seed, size_wh).image for seed in range(2)]
    if source.suffix.lower() in VIDEO_SUFFIXES:
        from av.video.reformatter import VideoReformatter

        from yolo_deploy.streams.sources import VideoSource

        spaced = itertools.islice(VideoSource.parse(source).frames(5), 0, 10 * _DISTINCT_FRAMES, 10)
        frames = [decoded.to_bgr(VideoReformatter()) for decoded in spaced]
    else:
        frames = [
            as_bgr(p)
            for p in (find_pictures(source) if source.is_dir() else [source])[:_DISTINCT_FRAMES]
        ]
    if not frames:
        raise InputError(f"{source}: no pictures")
    return frames


def start(source: Source, frame: Array, **options: Any) -> tuple[Detector, float]:
    """A detector, and the milliseconds from opening its runtime to its first result."""
    began = time.perf_counter()
    detector = Detector(source, **options)
    detector(frame)
    return detector, 1000 * (time.perf_counter() - began)


def measure(
    detector: Detector,
    name: str,
    frames: Sequence[Array],
    batch: int,
    seconds: float,
    rivals: dict[str, Callable[[], object]] | None = None,
) -> Record:
    """Medians per batch. Each stage is timed alone; in the whole call they overlap."""
    pipeline = detector.pipeline
    runtime = detector.pipeline.runtime
    conf = detector.pipeline.selection.floor
    images = [frames[at % len(frames)] for at in range(batch)]
    regions = [pipeline.viewer((image.shape[1], image.shape[0])) for image in images]
    jobs = [
        Job(image, view) for image, parts in zip(images, regions, strict=True) for view in parts[0]
    ]
    groups = [[jobs[at] for at in group] for group in pipeline.batches(jobs)]
    filled = [pipeline.fill(group) for group in groups]
    crowded = (
        runtime.request.gpu is None and batch >= max(2, runtime.workers) and runtime.workers > 1
    )
    found = {
        id(job.view): candidates
        for group, padded in zip(groups, filled, strict=True)
        for job, candidates in zip(group, runtime.run(padded, conf), strict=True)
    }
    networks = [runtime.network_only(padded, conf, crowded) for padded in filled]
    rotation = itertools.cycle(frames)
    with ThreadPoolExecutor(runtime.workers) as pool:
        stages: dict[str, Callable[[], object]] = {
            "call": (lambda: detector(next(rotation)))
            if batch == 1
            else lambda: detector.batch(images),
            "network": lambda: list((pool.map if crowded else map)(lambda run: run(), networks)),
        }
        timings = race(stages | (rivals or {}), seconds)
    around: dict[str, Callable[[], object]] = {
        "preprocess": lambda: [pipeline.fill(group) for group in groups],
        "postprocess": lambda: [
            pipeline.finish(parts, [[found[id(v)] for v in parts[0]]]) for parts in regions
        ],
    }
    timings |= race(around, 0, least_turns=1)
    record: Record = {
        "model": name,
        "runtime": detector.runtime,
        "device": detector.device,
        "precision": detector.precision,
        "batch": batch,
        "seeded": detector.info.seeded,
        "frame": f"{frames[0].shape[1]}x{frames[0].shape[0]}",
        "input": f"{filled[0].shape[2]}x{filled[0].shape[1]}",
        "threads": runtime.request.threads,
    }
    for stage, timing in timings.items():
        record |= {f"{stage}_ms": timing.p50, f"{stage}_p99_ms": timing.p99}
    candidates = np.mean(
        [
            (part.scores.reshape(len(part.xyxy), -1).max(1) > conf).sum() if len(part.xyxy) else 0
            for part in found.values()
        ]
    )
    return record | {
        "runs": timings["call"].runs,
        "images_per_s": round(1000 * batch / timings["call"].p50, 1),
        "candidates_per_image": round(float(candidates), 1),
        "memory_mb": round(psutil.Process().memory_info().rss / 1e6),
        **environment(),
    }


def cameras(
    detector: Detector, frames: Sequence[Array], video: Path | None, fps: float, seconds: float
) -> Record:
    """How many cameras can be served at `fps` with none dropping frames.

    A video adds its decoding.
    """
    runtime, count, began = detector.pipeline.runtime, 0, time.perf_counter()
    while time.perf_counter() - began < seconds or not count:
        if video is None:
            count += len(
                detector.batch(
                    itertools.islice(itertools.cycle(frames), 8 * runtime.workers * runtime.batch)
                )
            )
            continue
        with detector.stream({f"camera {at}": video for at in range(4)}) as stream:
            for _ in stream:
                count += 1
                if time.perf_counter() - began > seconds:
                    break
    rate = count / (time.perf_counter() - began)
    return {
        "fps": fps,
        "cameras": int(rate // fps),
        "sustained_images_per_s": round(rate, 1),
        "decoding": video is not None,
    }
