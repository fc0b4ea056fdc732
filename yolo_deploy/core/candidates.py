"""What runtimes return, and how each output layout becomes it."""

from dataclasses import dataclass

import numpy as np

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.boxes import corners
from yolo_deploy.core.errors import CheckError
from yolo_deploy.core.metadata import Layout

BEST_K = 3000
"""Candidates per image that a GPU hands back. TensorRT's TopK stops at 3,840."""


@dataclass(frozen=True)
class Candidates:
    """One image's boxes before suppression."""

    xyxy: Array
    """float32 `[N, 4]`."""
    scores: Array
    """float32 `[N, classes]`; `[N]` when `class_ids` is set."""
    class_ids: Array | None = None
    """Set when the graph has already chosen classes and suppressed duplicates."""
    dropped: int = 0
    """How many weaker candidates above the threshold did not fit the runtime's list."""


def from_rows(rows: Array, conf: float, dropped: int = 0) -> Candidates:
    """From `[N, 5 + classes]` rows: centre, size, objectness, class probabilities."""
    # Negated so that NaN is kept, and so noticed.
    rows = _finite(rows[~(rows[:, 4] <= conf)])
    return Candidates(corners(rows), rows[:, 5:] * rows[:, 4:5], dropped=dropped)


def from_best(rows: Array, count: int, conf: float) -> Candidates:
    """From a GPU's list, best first, and its count of all candidates above the threshold."""
    return from_rows(rows[:count], conf, dropped=max(0, count - len(rows)))


def from_output(output: Array, layout: Layout, conf: float) -> Candidates:
    """From one image's slice of a graph's dense output."""
    if layout == "boxes":
        rows = _finite(output[~(output[:, 4] <= max(conf, 0))])
        return Candidates(rows[:, :4], rows[:, 4], rows[:, 5].astype(np.int64))
    if layout == "yolov8":
        output = output.astype(np.float32, copy=False)
        rows = _finite(output[:, ~(output[4:].max(0) <= conf)].T)
        return Candidates(corners(rows), rows[:, 4:])
    return from_rows(output, conf)


def _finite(rows: Array) -> Array:
    if not np.isfinite(rows).all():
        raise CheckError(
            "the network returned NaN or infinity: its weights are damaged or overflow FP16"
        )
    return rows.astype(np.float32, copy=False)
