"""Splits the user's pictures into those that calibrate and those that judge."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.errors import InputError
from yolo_deploy.core.images import as_bgr
from yolo_deploy.core.metadata import ModelInfo
from yolo_deploy.data.samples import Dataset, Sample
from yolo_deploy.exporters.verify import as_input, padded
from yolo_deploy.graph.editor import Graph

FEWEST_PICTURES = 64
MOST_CALIBRATING, MOST_JUDGING = 128, 5000
_BLANK_SPREAD = 2.0


@dataclass(frozen=True)
class Split:
    calibrating: list[Sample]
    judging: list[Sample]


def split_pictures(dataset: Dataset) -> Split:
    """Judge on the val split if it has a useful size, otherwise on three pictures in four."""
    rng, seen = np.random.default_rng(0), set()

    def distinct(samples: Sequence[Sample], most: int) -> list[Sample]:
        """A copy of a picture adds no evidence, and must not be on both sides."""
        kept: list[Sample] = []
        for at in rng.permutation(len(samples)):
            if (
                len(kept) < most
                and (key := hashlib.sha256(samples[at].path.read_bytes()).digest()) not in seen
            ):
                seen.add(key)
                kept.append(samples[at])
        return kept

    val = dataset.splits["val"]() if {"train", "val"} <= dataset.splits.keys() else []
    if len(val) >= FEWEST_PICTURES:
        judging = distinct(val, MOST_JUDGING)
        split = Split(distinct(dataset.splits["train"](), MOST_CALIBRATING), judging)
    else:
        chosen = distinct(dataset.everything(), MOST_CALIBRATING + MOST_JUDGING)
        count = min(MOST_CALIBRATING, len(chosen) // 4)
        split = Split(chosen[:count], chosen[count:])
    if (
        len(split.calibrating) < FEWEST_PICTURES // 4
        or len(split.judging) < FEWEST_PICTURES * 3 // 4
    ):
        raise InputError(
            f"{dataset.path}: INT8 needs at least {FEWEST_PICTURES} "
            "different pictures, a quarter to "
            f"calibrate on and the rest to measure the loss; it has {len(seen)}"
        )
    blank = sum(
        as_bgr(sample.path)[::4, ::4].std((0, 1)).max() < _BLANK_SPREAD
        for sample in split.calibrating
    )
    if blank > len(split.calibrating) / 4:
        raise InputError(
            f"{dataset.path}: {blank} of {len(split.calibrating)} calibration pictures are blank"
        )
    return split


def inputs_for(graph: Graph, info: ModelInfo, pictures: Sequence[Path]) -> Iterator[Array]:
    """Through the inference preprocessor, one at a time."""
    return (as_input(graph, info, padded([as_bgr(path)], info)[0]) for path in pictures)
