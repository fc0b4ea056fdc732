"""From candidates to final boxes: thresholds, class choice and suppression."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from yolo_deploy.core import nms
from yolo_deploy.core.arrays import Array
from yolo_deploy.core.boxes import centre_distances, iou
from yolo_deploy.core.candidates import Candidates
from yolo_deploy.core.metadata import NmsMethod
from yolo_deploy.core.tree import WordTree

MAX_CANDIDATES = 30_000
"""Box and class pairs that enter suppression; beyond it the best are kept."""


@dataclass(frozen=True)
class Selection:
    """The rules that turn candidates into detections."""

    thresholds: Array
    """float32 `[classes]`; infinite for classes that are filtered out."""
    iou: float
    max_det: int
    method: NmsMethod = "greedy"
    beta: float = 1.0
    agnostic: bool = False
    multi_label: bool = False
    tree: WordTree | None = None
    bounded: bool = True
    """Whether class values are probabilities, so that no score exceeds its objectness."""

    @cached_property
    def floor(self) -> float:
        """No row with an objectness at or below this can be selected."""
        return min(float(self.thresholds.min()), 1.0) if self.bounded else 0.0

    def __call__(self, found: Candidates) -> tuple[Array, Array, Array, int]:
        """Boxes, scores and class ids, best first, and how many candidates were left unseen."""
        rows, class_ids, scores = self._label(found)
        order = np.argsort(-scores, kind="stable")
        dropped = max(0, len(order) - MAX_CANDIDATES)
        order = order[:MAX_CANDIDATES]
        if found.class_ids is not None and not self.agnostic:
            kept = order[: self.max_det]
            return found.xyxy[rows[kept]], scores[kept], class_ids[kept], found.dropped
        boxes, scores, class_ids = found.xyxy[rows[order]], scores[order], class_ids[order]
        kept, scores = self.suppress(boxes, scores, class_ids)
        # With a full result, weaker candidates could not have entered it.
        dropped = found.dropped + dropped if len(kept) < self.max_det else 0
        return boxes[kept], scores, class_ids[kept], dropped

    def suppress(self, boxes: Array, scores: Array, class_ids: Array) -> tuple[Array, Array]:
        """The survivors among boxes sorted best first: their indices and final scores."""
        groups = np.zeros_like(class_ids) if self.agnostic else class_ids
        if self.method == "soft":
            return nms.soft(boxes, scores, groups, self.thresholds[class_ids], self.max_det)

        def clash(first: Array, second: Array) -> Array:
            a, b = boxes[first], boxes[second]
            overlap = iou(a, b)
            if self.method == "diou":
                overlap -= centre_distances(a, b) ** self.beta
            clashes: Array = (overlap > self.iou) & (groups[first, None] == groups[second])
            return clashes

        if self.method == "greedy" and len(boxes) <= nms.FEW:
            kept = nms.few(boxes, groups, self.iou, self.max_det)
        else:
            kept = nms.greedy(np.arange(len(boxes)), clash, self.max_det)
        return kept, scores[kept]

    def _label(self, found: Candidates) -> tuple[Array, Array, Array]:
        """The row, class and score of each pair above its class's threshold."""
        if found.class_ids is not None:
            class_ids, scores = found.class_ids, found.scores
        elif self.multi_label:
            flat = np.flatnonzero(found.scores > self.thresholds)
            rows, class_ids = np.divmod(flat, found.scores.shape[1])
            return rows, class_ids, found.scores[rows, class_ids]
        else:
            class_ids = self.tree.choose(found.scores) if self.tree else found.scores.argmax(1)
            scores = found.scores[np.arange(len(class_ids)), class_ids]
        rows = np.flatnonzero(scores > self.thresholds[class_ids])
        return rows, class_ids[rows], scores[rows]
