"""How far one model's answers are from another's, and how far they may be."""

from dataclasses import dataclass

import numpy as np

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.candidates import Candidates
from yolo_deploy.core.errors import CheckError
from yolo_deploy.core.metadata import Precision

_COMPARED = 64


@dataclass(frozen=True)
class Tolerance:
    pixels: float
    share: float
    """Of a box's longer side, on top of `pixels`."""
    score: float
    outliers: float = 0.0
    """The share of rows that may exceed these."""


# Several times the worst differences seen on trained checkpoints; see docs/export.md.
TOLERANCES: dict[Precision, Tolerance] = {
    "fp32": Tolerance(0.1, 0.002, 0.002),
    "fp16": Tolerance(1.0, 0.05, 0.04, outliers=0.001),
    "int8": Tolerance(3.0, 0.25, 0.2, outliers=0.2),
}


@dataclass(frozen=True)
class Difference:
    """One entry for each row that was compared."""

    pixels: Array
    sides: Array
    scores: Array

    @staticmethod
    def between(
        boxes: Array, scores: Array, other_boxes: Array, other_scores: Array
    ) -> "Difference":
        """Row by row: boxes as corners `[N, 4]`, scores `[N, C]`."""
        sides = (boxes[:, 2:] - boxes[:, :2]).max(1, initial=0)
        gaps = (
            np.abs(boxes - other_boxes).max(1, initial=0),
            np.abs(scores - other_scores).max(1, initial=0),
        )
        return Difference(gaps[0], sides, gaps[1])

    @staticmethod
    def joined(parts: list["Difference"]) -> "Difference":
        columns = (
            [getattr(part, name) for part in parts] for name in ("pixels", "sides", "scores")
        )
        return Difference(*(np.concatenate([np.zeros(0), *column]) for column in columns))

    def require(self, precision: Precision, what: str) -> None:
        allowed = TOLERANCES[precision]
        fine = (self.pixels <= allowed.pixels + allowed.share * self.sides) & (
            self.scores <= allowed.score
        )
        if (wrong := int((~fine).sum())) > allowed.outliers * len(fine) or np.isnan(
            self.scores
        ).any():
            raise CheckError(
                f"{what}: {wrong:,} of {self}; {precision} allows {allowed.pixels} px + "
                f"{allowed.share:.1%} of a box, and {allowed.score}"
            )

    def __str__(self) -> str:
        return (
            f"{len(self.scores):,} rows differ by up to {self.pixels.max(initial=0):.3g} px "
            f"and {self.scores.max(initial=0):.2g} in score"
        )


def score_table(found: Candidates, classes: int) -> Array:
    """`[N, classes]`, also for candidates that have only their own class's score."""
    if found.class_ids is None:
        return found.scores
    table: Array = (found.class_ids[:, None] == np.arange(classes)) * found.scores[:, None]
    return table


def nearest(
    wanted: Candidates,
    among: Candidates,
    classes: int,
    most: int = _COMPARED,
    floor: float = -np.inf,
) -> Difference:
    """From each of the best `wanted` to its closest match.

    Runtimes order their rows differently.
    """
    scores, other_scores = score_table(wanted, classes), score_table(among, classes)
    best = np.argsort(-scores.max(1, initial=0))[:most]
    best = best[~(scores[best].max(1, initial=0) <= floor)]
    if not len(among.xyxy):
        return Difference(np.full(len(best), np.inf), np.zeros(len(best)), np.ones(len(best)))
    class_ids, partners = scores[best].argmax(1), []
    for row, class_id in zip(best, class_ids, strict=True):
        gap = np.abs(among.xyxy - wanted.xyxy[row]).max(1) / (
            np.ptp(wanted.xyxy[row].reshape(2, 2), 0).max() + 8
        )
        partners.append((gap + np.abs(other_scores[:, class_id] - scores[row, class_id])).argmin())
    if wanted.class_ids is not None:
        columns = (
            table[rows, class_ids][:, None]
            for table, rows in ((scores, best), (other_scores, partners))
        )
        return Difference.between(
            wanted.xyxy[best], next(columns), among.xyxy[partners], next(columns)
        )
    return Difference.between(
        wanted.xyxy[best], scores[best], among.xyxy[partners], other_scores[partners]
    )


def both_ways(
    first: Candidates, second: Candidates, classes: int, floor: float = -np.inf
) -> Difference:
    pairs = (first, second), (second, first)
    return Difference.joined([nearest(*pair, classes, floor=floor) for pair in pairs])
