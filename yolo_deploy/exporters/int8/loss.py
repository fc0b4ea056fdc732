"""How much accuracy a quantised model loses, and how sure that figure is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from yolo_deploy.core.detections import Detections
from yolo_deploy.data.metrics import Matches, Truth

CONFIDENCE = 0.8
"""Of the interval. The loss is below its upper end nine times in ten."""
AGREEMENT_WORTH = 0.15
"""The mAP points that a point of disagreement stands for; see benchmarks/int8.py."""
_RESAMPLES = 200
_SURE = 0.25


@dataclass(frozen=True)
class Loss:
    """In mAP points."""

    points: float
    low: float
    high: float

    @property
    def margin(self) -> float:
        return self.high - self.points

    def pictures_needed(self, pictures: int, budget: float) -> int:
        """To bring the margin down to half of the budget, which leaves the other half to spend."""
        return math.ceil(pictures * (2 * self.margin / budget) ** 2)

    def __str__(self) -> str:
        return f"{self.points:.2f} ({CONFIDENCE:.0%} interval {self.low:.2f} to {self.high:.2f})"


def as_truths(found: Sequence[Detections]) -> list[Truth]:
    """The float model's confident detections, as labels for pictures that have none."""
    sure = [result[result.scores > _SURE] for result in found]
    return [Truth(result.xyxy, result.class_ids, np.zeros(len(result), bool)) for result in sure]


class Judge:
    """A paired bootstrap: both models are scored on the same resamples of the pictures."""

    def __init__(self, baseline: Matches, worth: float = 1.0) -> None:
        count = baseline.pictures
        self.baseline, self._scale = baseline, 100 * worth
        self._resamples = np.random.default_rng(0).multinomial(
            count, [1 / count] * count, _RESAMPLES
        )
        self._scores = baseline.resampled(self._resamples)

    def __call__(self, quantised: Matches) -> Loss:
        points = self._scale * (self.baseline.map - quantised.map)
        losses = self._scale * (self._scores - quantised.resampled(self._resamples))
        # Resamples miss rare classes, which shifts them all; their spread is what counts.
        low, high = np.quantile(
            losses - losses.mean(), [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2]
        )
        return Loss(points, points + float(low), points + float(high))
