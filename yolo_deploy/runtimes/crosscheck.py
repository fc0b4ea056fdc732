"""Holds a newly built engine or kernel plan to its own graph under ONNX Runtime on the CPU."""

from collections.abc import Callable, Sequence

import numpy as np

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.candidates import Candidates
from yolo_deploy.core.compare import Difference, both_ways
from yolo_deploy.core.metadata import ModelInfo
from yolo_deploy.core.parallel import cores
from yolo_deploy.data.scenes import scene
from yolo_deploy.graph.editor import Graph
from yolo_deploy.runtimes.base import Request
from yolo_deploy.runtimes.onnxruntime import OnnxCpu
from yolo_deploy.runtimes.source import Source

_FAINTEST = 1e-6
"""Fainter scores round to ties, of which a best-K list may hold any."""


def scenes(count: int, size_wh: tuple[int, int]) -> Array:
    return np.stack([scene(seed, size_wh).image for seed in range(count)])


def crosscheck(
    run: Callable[[Array], list[Candidates]],
    graph: Graph,
    info: ModelInfo,
    batches: Sequence[Array],
    what: str,
) -> Difference:
    """`run` returns each image's candidates at a threshold of zero."""
    plain = OnnxCpu(Source(what, stored=(graph, info)), Request(None, info.precision, cores()))
    pairs = (pair for batch in batches for pair in zip(batch, run(batch), strict=True))
    parts = [
        both_ways(plain.run(image[None], 0.0)[0], found, info.classes, _FAINTEST)
        for image, found in pairs
    ]
    difference = Difference.joined(parts)
    difference.require(info.precision, f"{what} does not match its ONNX graph")
    return difference
