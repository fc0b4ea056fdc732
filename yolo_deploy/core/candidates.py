"""What runtimes return, and how each output layout becomes it."""

from collections.abc import Sequence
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


def from_rows(rows: Array, conf: float) -> Candidates:
    """From `[N, 5 + classes]` rows: centre, size, objectness, class probabilities."""
    return _decoded(rows[_passing(rows, conf)])


def from_lists(
    lists: Array, counts: Sequence[int], conf: float, ranks: Array | None = None
) -> list[Candidates]:
    """From a GPU's lists of rows `[B, K, 5 + classes]`, and how many each should have held.

    `ranks` `[B, K]` puts each list in order. The batch is decoded at once, since on a GPU the
    host's time for each image is what bounds the call.
    """
    lists = lists[:, : max(counts)]
    listed = np.arange(lists.shape[1]) < np.array(counts)[:, None]
    images, slots = np.nonzero(listed & _passing(lists, conf))
    if ranks is not None:
        slots = slots[np.lexsort((ranks[images, slots], images))]
    found = _decoded(lists[images, slots])
    edges = images.searchsorted(np.arange(len(counts) + 1)).tolist()
    return [
        Candidates(found.xyxy[a:b], found.scores[a:b], dropped=max(0, count - lists.shape[1]))
        for a, b, count in zip(edges, edges[1:], counts, strict=False)
    ]


def from_output(output: Array, layout: Layout, conf: float) -> Candidates:
    """From one image's slice of a graph's dense output."""
    if layout == "boxes":
        rows = _finite(output[_passing(output, max(conf, 0))])
        return Candidates(rows[:, :4], rows[:, 4], rows[:, 5].astype(np.int64))
    if layout == "yolov8":
        output = output.astype(np.float32, copy=False)
        rows = _finite(output[:, ~(output[4:].max(0) <= conf)].T)
        return Candidates(corners(rows), rows[:, 4:])
    return from_rows(output, conf)


def _passing(rows: Array, conf: float) -> Array:
    """Negated so that NaN is kept, and so noticed."""
    passing: Array = ~(rows[..., 4] <= conf)
    return passing


def _decoded(rows: Array) -> Candidates:
    rows = _finite(rows)
    return Candidates(corners(rows), rows[:, 5:] * rows[:, 4:5])


def _finite(rows: Array) -> Array:
    if not np.isfinite(rows).all():
        raise CheckError(
            "the network returned NaN or infinity: its weights are damaged or overflow FP16"
        )
    return rows.astype(np.float32, copy=False)
