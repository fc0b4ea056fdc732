"""Labelled pictures, as every format's reader returns them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.errors import InputError

MAX_CLASSES = 50_000
ALL = "all"
"""The one split of a data set that has none."""
_SPLIT_WORDS = {
    "train": "train",
    "training": "train",
    "test": "test",
    "testing": "test",
} | dict.fromkeys(("val", "valid", "validation"), "val")
_SHOWN_FAULTS = 10
T = TypeVar("T")


class Label(NamedTuple):
    class_id: int
    xyxy: tuple[float, ...]
    ignored: bool = False
    polygon: Array | None = None


@dataclass(frozen=True)
class Sample:
    """Coordinates are in the pixels of the upright picture."""

    path: Path
    size_wh: tuple[int, int]
    boxes_xyxy: Array
    class_ids: Array
    ignored: Array
    """COCO's crowds and VOC's difficult objects: neither trained on nor counted."""
    polygons: tuple[Array | None, ...]
    picture_class: int | None = None
    """Set for a picture that is classified but has no boxes."""

    @staticmethod
    def of(
        path: Path,
        size_wh: tuple[int, int],
        labels: Iterable[Label],
        picture_class: int | None = None,
    ) -> "Sample":
        """Boxes are clipped to the picture; duplicates and boxes without area are left out."""
        kept: dict[object, Label] = {}
        for label in labels:
            box = tuple(
                min(max(v, 0), side) for v, side in zip(label.xyxy, size_wh * 2, strict=True)
            )
            if box[2] > box[0] and box[3] > box[1]:
                kept.setdefault((label.class_id, box), label._replace(xyxy=box))
        rows = list(kept.values())
        return Sample(
            path,
            size_wh,
            np.array([row.xyxy for row in rows], np.float32).reshape(-1, 4),
            np.array([row.class_id for row in rows], np.int64),
            np.array([row.ignored for row in rows], bool),
            tuple(row.polygon for row in rows),
            picture_class,
        )


@dataclass
class Dataset:
    path: Path
    names: tuple[str, ...]
    """Empty when the data set has only class numbers."""
    splits: dict[str, Callable[[], list[Sample]]]
    """Read on demand, by `train`, `val`, `test` or `ALL`."""
    labelled: bool = True
    notes: list[str] = field(default_factory=list)
    """Choices made for the user, who should be told."""

    def everything(self) -> list[Sample]:
        return list({s.path: s for read in self.splits.values() for s in read()}.values())

    def for_validation(self) -> list[Sample]:
        self._need_labels()
        if "val" in self.splits:
            return self._read("val")
        self.notes.append(f"{self.path} has no val split, so every picture is used.")
        return self.everything()

    def for_training(self, seed: int = 0) -> tuple[list[Sample], list[Sample]]:
        self._need_labels()
        if "train" in self.splits and "val" in self.splits:
            return self._read("train"), self._read("val")
        samples = self._read("train") if "train" in self.splits else self.everything()
        if len(samples) < 2:
            raise InputError(f"{self.path}: training needs at least two pictures")
        held = set(
            np.random.default_rng(seed).permutation(len(samples))[: max(1, len(samples) // 5)]
        )
        self.notes.append(
            f"{self.path} has no train and val splits, so a seeded fifth ({len(held)} pictures) "
            "is held out."
        )
        return [s for at, s in enumerate(samples) if at not in held], [
            samples[at] for at in sorted(held)
        ]

    def _read(self, split: str) -> list[Sample]:
        if not (samples := self.splits[split]()):
            raise InputError(f"{self.path}: the {split} split has no pictures")
        return samples

    def _need_labels(self) -> None:
        if not self.labelled:
            raise InputError(f"{self.path}: found pictures, but no YOLO, COCO or VOC labels")


class Faults:
    """Collects every fault of a data set, so that one run reports them together."""

    def __init__(self) -> None:
        self.messages: list[str] = []

    def each(self, read: Callable[..., T], items: Iterable[object]) -> list[T]:
        results = []
        for item in items:
            try:
                results.append(read(item))
            except InputError as fault:
                self.messages.append(str(fault))
        return results

    def raise_any(self) -> None:
        if (count := len(self.messages)) > 1:
            more = [f"and {count - _SHOWN_FAULTS} more"] * (count > _SHOWN_FAULTS)
            lines = [f"the data set has {count} faults:", *self.messages[:_SHOWN_FAULTS], *more]
            raise InputError("\n  ".join(lines))
        if count:
            raise InputError(self.messages[0])


def split_of(words: Sequence[str]) -> str:
    """The split that a file's folders or name point to: `train2017` and `Valid` count."""
    found = (_SPLIT_WORDS.get(word.lower().rstrip("0123456789_-")) for word in reversed(words))
    return next(filter(None, found), ALL)


def by_split(paths: Iterable[Path], root: Path) -> dict[str, list[Path]]:
    groups: dict[str, list[Path]] = {}
    for path in paths:
        groups.setdefault(split_of(path.relative_to(root).parts[:-1]), []).append(path)
    return groups


def check_size(
    where: object, stated_wh: tuple[float, float], path: Path, size_wh: tuple[int, int]
) -> None:
    if all(stated_wh) and stated_wh != size_wh:
        raise InputError(
            f"{where}: labelled as {stated_wh[0]:g}x{stated_wh[1]:g}, but {path.name} is "
            f"{size_wh[0]}x{size_wh[1]} when upright; it was resized or turned after labelling"
        )


def check_box(where: object, xyxy: Sequence[float], size_wh: tuple[int, int]) -> None:
    x1, y1, x2, y2 = xyxy
    if not (x1 <= x2 and y1 <= y2 and x1 <= size_wh[0] and y1 <= size_wh[1] and min(x2, y2) >= 0):
        raise InputError(f"{where}: the box {list(xyxy)} is inside out or outside its picture")
