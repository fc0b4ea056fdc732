"""COCO's average precision, from hotcoco's matches.

The matches are kept, so that curves, thresholds and resampled estimates need no second pass.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import hotcoco
import numpy as np

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.detections import Detections

RECALLS = np.linspace(0, 1, 101)
IOU_STEPS = 10
"""IoU thresholds from 0.50 to 0.95."""


class Truth(NamedTuple):
    xyxy: Array
    class_ids: Array
    ignored: Array


@dataclass(frozen=True)
class ClassMatches:
    """One class's detections over all pictures, best first."""

    scores: Array
    pictures: Array
    hits: Array
    """bool `[IOU_STEPS, N]`."""
    misses: Array
    """A detection that is neither hit nor miss lay on an ignored object."""
    objects: Array
    """The picture of each true object."""

    def precisions(self, weights: Array) -> Array | None:
        """`[IOU_STEPS, 101]` at `RECALLS`, each picture counting `weights` times."""
        if not (total := weights[self.objects].sum()):
            return None
        curves = np.zeros((IOU_STEPS, len(RECALLS)))
        counted = weights[self.pictures[: self._useful]]
        misses = np.cumsum(self.misses[:, : self._useful] * counted, 1)
        # Precision peaks only at hits, so the curve is read there alone.
        for curve, at, missed in zip(curves, self._hit_places, misses, strict=True):
            hits = np.cumsum(counted[at])
            envelope = np.maximum.accumulate((hits / np.maximum(hits + missed[at], 1))[::-1])[::-1]
            curve[:] = np.append(envelope, 0)[np.searchsorted(hits / total, RECALLS)]
        return curves

    @cached_property
    def _hit_places(self) -> list[Array]:
        return [np.flatnonzero(row) for row in self.hits]

    @cached_property
    def _useful(self) -> int:
        """Detections after the last hit change nothing."""
        return int(np.flatnonzero(self.hits.any(0)).max(initial=-1)) + 1

    def threshold(self, precision: float | None, recall: float | None) -> float | None:
        """At IoU 0.5, the lowest to keep a precision or highest to reach a recall, if any."""
        hits, misses = np.cumsum(self.hits[0]), np.cumsum(self.misses[0])
        following = np.append(self.scores[1:], 0.999 * self.scores[-1:])
        cuts = self.scores > following  # Equal scores pass or fail together.
        if precision is not None:
            good = np.flatnonzero(cuts & (hits > 0) & (hits >= precision * (hits + misses)))
            good = good[hits[good] == hits[good].max(initial=0)]
        else:
            good = np.flatnonzero(cuts & (hits > 0) & (hits >= (recall or 0) * len(self.objects)))
        return float(self.scores[good[0]] + following[good[0]]) / 2 if len(good) else None


@dataclass(frozen=True)
class Matches:
    pictures: int
    classes: dict[int, ClassMatches]
    """Only classes that have objects."""

    def average_precisions(self, weights: Array | None = None) -> dict[int, Array]:
        """Each class's AP at each IoU threshold."""
        weights = np.ones(self.pictures, np.int32) if weights is None else weights
        curves = {index: found.precisions(weights) for index, found in self.classes.items()}
        return {index: curve.mean(1) for index, curve in curves.items() if curve is not None}

    def mean(self, weights: Array | None = None) -> Array:
        """mAP at each IoU threshold."""
        table = list(self.average_precisions(weights).values()) or [np.zeros(IOU_STEPS)]
        means: Array = np.mean(table, 0)
        return means

    def resampled(self, weights: Array) -> Array:
        """mAP50-95 under each row of `weights` `[resamples, pictures]`."""
        return np.array([self.mean(row).mean() for row in weights])

    @property
    def map(self) -> float:
        return float(self.mean().mean())

    @property
    def map50(self) -> float:
        return float(self.mean()[0])


def match(truths: Sequence[Truth], found: Sequence[Detections]) -> Matches:
    """As in COCO, a picture's best hundred detections of each class count."""
    annotations = [
        {"image_id": picture, "category_id": class_id, "iscrowd": int(ignored)}
        | {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1)}
        for picture, truth in enumerate(truths)
        for (x1, y1, x2, y2), class_id, ignored in zip(
            *(part.tolist() for part in truth), strict=True
        )
    ]
    class_ids = sorted({int(c) for truth in truths for c in truth.class_ids[~truth.ignored]})
    rows = np.concatenate(
        [
            np.c_[
                np.full(len(d), at),
                d.xyxy[:, :2],
                d.xyxy[:, 2:] - d.xyxy[:, :2],
                d.scores,
                d.class_ids,
            ]
            for at, d in enumerate(found)
        ]
    )
    rows = rows[np.isin(rows[:, 6], class_ids)]
    content = {
        "images": [{"id": at, "width": d.width, "height": d.height} for at, d in enumerate(found)],
        "categories": [{"id": index, "name": str(index)} for index in class_ids],
        "annotations": [
            {"id": at, **entry}
            for at, entry in enumerate(annotations, 1)
            if entry["category_id"] in class_ids
        ],
    }
    truth = hotcoco.COCO(content)
    results = truth.load_res(rows) if len(rows) else hotcoco.COCO(content | {"annotations": []})
    classes = {}
    for index in class_ids:  # One at a time bounds the memory of the evaluator's Python lists.
        evaluator = hotcoco.COCOeval(truth, results, "bbox")
        params = evaluator.params
        params.cat_ids, params.max_dets = [index], [100]
        params.area_rng, params.area_rng_lbl = [[0, 1e12]], ["all"]
        evaluator.params = params
        evaluator.evaluate()
        classes[index] = _gather([cell for cell in evaluator.eval_imgs if cell])
    return Matches(len(found), classes)


def _gather(cells: list[dict[str, Any]]) -> ClassMatches:
    def table(key: str) -> Array:
        return np.concatenate(
            [np.array(cell[key], bool).reshape(IOU_STEPS, -1) for cell in cells], 1
        )

    scores = np.array([score for cell in cells for score in cell["dtScores"]])
    pictures = np.array([cell["image_id"] for cell in cells])
    order = np.argsort(-scores, kind="stable")
    matched, counted = table("dtMatched")[:, order], ~table("dtIgnore")[:, order]
    return ClassMatches(
        scores[order],
        pictures.repeat([len(cell["dtScores"]) for cell in cells])[order],
        matched & counted,
        ~matched & counted,
        pictures.repeat([cell["gtIgnore"].count(False) for cell in cells]),
    )
