"""Fits anchors to a data set's boxes."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.geometry import place
from yolo_deploy.core.metadata import Head, ModelInfo
from yolo_deploy.data.samples import Sample

GOOD_RECALL = 0.98
_MOST_BOXES = 10_000


def shape_iou(sizes_wh: Array, anchors_wh: Array) -> Array:
    """`[N, A]`: the IoU of boxes that share a centre."""
    shared = np.minimum(sizes_wh[:, None], anchors_wh).prod(2)
    overlap: Array = shared / (sizes_wh.prod(1)[:, None] + anchors_wh.prod(1) - shared)
    return overlap


def shape_ratio(sizes_wh: Array, anchors_wh: Array) -> Array:
    """`[N, A]`: the worse of the width and height ratios, from 0 to 1."""
    ratios = sizes_wh[:, None] / anchors_wh
    worst: Array = np.minimum(ratios, 1 / ratios).min(2)
    return worst


def box_sizes(samples: Sequence[Sample], info: ModelInfo) -> Array:
    """Every object's width and height in input pixels."""
    sizes = [
        (s.boxes_xyxy[:, 2:] - s.boxes_xyxy[:, :2])[~s.ignored]
        * place(s.size_wh, info.size, info.stride, info.resize).scale_xy
        for s in samples
    ]
    return np.concatenate(sizes)


def recall(sizes_wh: Array, head: Head, ratio: float) -> float:
    """The share of objects that some anchor is within `ratio` of."""
    anchors = np.array([pair for level in head.levels for pair in level.anchors_wh])
    return float((shape_ratio(sizes_wh, anchors).max(1) > 1 / ratio).mean())


def fit_anchors(sizes_wh: Array, head: Head, ratio: float, seed: int) -> Head:
    """YOLOv2's k-means under 1 - IoU; for YOLOv5, then evolved for its own matching."""
    rng = np.random.default_rng(seed)
    sizes = rng.permutation(sizes_wh)[:_MOST_BOXES].clip(1)
    count = sum(len(level.anchors_wh) for level in head.levels)
    # Started from quantiles of area, which keeps the result stable and every cluster alive.
    anchors = sizes[
        np.argsort(sizes.prod(1))[((np.arange(count) + 0.5) * len(sizes) / count).astype(int)]
    ]
    anchors = anchors * rng.uniform(0.95, 1.05, anchors.shape)
    for _ in range(50):
        nearest = shape_iou(sizes, anchors).argmax(1)
        for cluster in np.unique(nearest):
            anchors[cluster] = sizes[nearest == cluster].mean(0)

    def fitness(candidate: Array) -> float:
        best = shape_ratio(sizes, candidate).max(1)
        return float((best * (best > 1 / ratio)).mean())

    if head.coding == "squared":
        anchors = _evolve(anchors, fitness, rng)
    remaining = iter(anchors[np.argsort(anchors.prod(1))].round(2).tolist())
    levels = list(head.levels)
    for at in sorted(range(len(levels)), key=lambda at: levels[at].stride):
        pairs = tuple(tuple(next(remaining)) for _ in levels[at].anchors_wh)
        levels[at] = replace(levels[at], anchors_wh=pairs)
    return replace(head, levels=tuple(levels))


def _evolve(anchors: Array, fitness: Callable[[Array], float], rng: np.random.Generator) -> Array:
    best = fitness(anchors)
    for _ in range(500):
        changed = rng.random(anchors.shape) < 0.5
        mutant = (
            anchors * np.exp(changed * rng.normal(0, 0.1 * rng.random(), anchors.shape))
        ).clip(1)
        if (score := fitness(mutant)) > best:
            anchors, best = mutant, score
    return anchors
