"""Non-maximum suppression. Work is bounded by the number of boxes, never by a timer."""

from collections.abc import Callable
from typing import TypeAlias

import cv2
import numpy as np

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.boxes import iou

Clash: TypeAlias = Callable[[Array, Array], Array]
"""Given two arrays of indices, says for each pair whether the first suppresses the second."""

FEW = 800
_APART = 1e6
_BLOCK = 192
_EARLIER = np.triu(np.ones((_BLOCK, _BLOCK), bool), 1)
SOFT_SIGMA = 0.5


def greedy(order: Array, clash: Clash, limit: int) -> Array:
    """The first `limit` indices of `order` that no earlier survivor suppresses.

    Exactly the one-box-at-a-time algorithm, done a block at a time so that NumPy does the work,
    and stopped as soon as enough boxes survive.
    """
    kept = order[:0]
    for start in range(0, len(order), _BLOCK):
        block = order[start : start + _BLOCK]
        if len(kept):
            block = block[~clash(kept, block).any(0)]
        beats = clash(block, block) & _EARLIER[: len(block), : len(block)]
        # Each round settles at least one more box, and the greedy answer is the only fixed point.
        alive = ~beats.any(0)
        while not np.array_equal(alive, settled := ~beats[alive].any(0)):
            alive = settled
        kept = np.concatenate([kept, block[alive]])
        if len(kept) >= limit:
            break
    return kept[:limit]


def few(boxes_xyxy: Array, groups: Array, overlap: float, limit: int) -> Array:
    """`greedy` by IoU, through OpenCV, for boxes sorted best first.

    It cannot stop early, but has so little overhead that it wins up to `FEW` boxes.
    """
    rectangles = boxes_xyxy.astype(np.float64)
    rectangles[:, 2:] -= rectangles[:, :2]
    rectangles[:, 0] += groups * _APART
    ranks = np.arange(len(groups), 0, -1, dtype=np.float32)
    return np.array(cv2.dnn.NMSBoxes(rectangles, ranks, 0, overlap), np.intp)[:limit]  # type: ignore[arg-type]


def soft(
    boxes_xyxy: Array, scores: Array, groups: Array, floors: Array, limit: int
) -> tuple[Array, Array]:
    """Gaussian Soft-NMS (Bodla et al., 2017): the surviving indices and their lowered scores."""
    live, scores = np.arange(len(scores)), scores.copy()
    kept: list[int] = []
    while len(live) and len(kept) < limit:
        best = live[scores[live].argmax()]
        kept.append(best)
        rivals = live[(groups[live] == groups[best]) & (live != best)]
        overlap = iou(boxes_xyxy[best : best + 1], boxes_xyxy[rivals])[0]
        scores[rivals] *= np.exp(-(overlap**2) / SOFT_SIGMA)
        live = live[(scores[live] > floors[live]) & (live != best)]
    return np.array(kept, np.intp), scores[kept]
