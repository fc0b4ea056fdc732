"""YOLO data sets: a text file of boxes or polygons for each picture, with or without a yaml."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from yolo_deploy.core.errors import InputError
from yolo_deploy.core.files import read_names, read_text, read_yaml
from yolo_deploy.core.images import find_files, find_pictures, picture_wh
from yolo_deploy.data.samples import MAX_CLASSES, Dataset, Faults, Label, Sample, by_split

_TOLERANCE = 0.01
"""How far outside 0 to 1 a coordinate may be rounded before it is a fault."""
_NAME_FILES = ("classes.txt", "_darknet.labels")


def read_yolo_yaml(path: Path) -> Dataset:
    content = read_yaml(path, yaml.BaseLoader)  # Every scalar stays text: a class may be "no".
    names = _names(content, path)
    splits: dict[str, Any] = {}
    for key, split in (("train", "train"), ("valid", "val"), ("val", "val"), ("test", "test")):
        entries = content.get(key) or []
        entries = [
            e
            for e in (entries if isinstance(entries, list) else [entries])
            if e not in ("null", "~")
        ]
        if entries:
            splits[split] = partial(
                _read_entries, path, str(content.get("path", "")), entries, len(names)
            )
    if not splits:
        raise InputError(f"{path}: expected train: and val: entries that name the pictures")
    if len(splits) > 1:
        splits.pop("test", None)  # Often listed without labels, or not downloaded at all.
    return Dataset(path, names, splits)


def read_yolo_folder(folder: Path, pictures: list[Path]) -> Dataset:
    texts = find_files(folder, frozenset({".txt", ".names", ".labels"}))
    lists = [p for p in texts if p.name.lower() in _NAME_FILES or p.suffix.lower() == ".names"]
    names = read_names(lists[0]) if lists else ()
    finder = _LabelFinder()
    splits = {
        split: partial(_read_pictures, members, len(names), finder)
        for split, members in by_split(pictures, folder).items()
    }
    return Dataset(folder, names, dict(splits), labelled=any(map(finder, pictures)))


def _names(content: dict[str, Any], path: Path) -> tuple[str, ...]:
    names = content.get("names")
    if isinstance(names, dict):
        numbered = {int(key): name for key, name in names.items() if key.isdecimal()}
        if sorted(numbered) != list(range(len(names))):
            raise InputError(f"{path}: names must be numbered from 0 without gaps")
        names = [numbered[index] for index in range(len(names))]
    if names is None and str(content.get("nc")).isdecimal():
        names = [str(index) for index in range(min(int(content["nc"]), MAX_CLASSES + 1))]
    if not isinstance(names, list) or not names or not all(isinstance(n, str) for n in names):
        raise InputError(f"{path}: expected names: with a list of class names")
    if len(names) > MAX_CLASSES:
        raise InputError(f"{path}: over the limit of {MAX_CLASSES:,} classes")
    if content.get("nc", str(len(names))) != str(len(names)):
        raise InputError(f"{path}: nc is {content['nc']}, but there are {len(names)} names")
    return tuple(name.strip() for name in names)


def _read_entries(path: Path, root: str, entries: list[Any], classes: int) -> list[Sample]:
    pictures = []
    for entry in entries:
        found = _locate(path, root, str(entry))
        if found.is_dir():
            pictures += find_pictures(found)
        else:
            lines = (line.replace("\\", "/") for line in read_names(found))
            pictures += [
                found.parent / n if (found.parent / n).exists() else Path(n) for n in lines
            ]
    finder = _LabelFinder()
    if pictures and not any(map(finder, pictures)):
        raise InputError(f"{path}: no label files for the pictures in {pictures[0].parent}")
    return _read_pictures(pictures, classes, finder)


def _locate(path: Path, root: str, entry: str) -> Path:
    """Roboflow writes `../train/images` for a folder beside the yaml, and data sets get moved."""
    root, entry = root.replace("\\", "/"), entry.replace("\\", "/")
    tries = [path.parent / root / entry, Path(root, entry), path.parent / entry]
    tries.insert(0 if not root else 2, path.parent / entry.removeprefix("../"))
    if (found := next((option for option in tries if option.exists()), None)) is None:
        raise InputError(f"{path}: {entry} does not exist; looked for {path.parent / root / entry}")
    return found


class _LabelFinder:
    """A label file is in the matching `labels` folder or beside its picture, in any case."""

    def __init__(self) -> None:
        self._folders: dict[Path, dict[str, Path]] = {}

    def __call__(self, picture: Path) -> Path | None:
        if picture.parent not in self._folders:
            self._folders[picture.parent] = self._index(picture.parent.absolute())
        labels = self._folders[picture.parent]
        return labels.get(picture.stem) or labels.get(picture.stem.lower())

    @staticmethod
    def _index(folder: Path) -> dict[str, Path]:
        places = [folder]
        if images := next(
            (p for p in (folder, *folder.parents) if p.name.lower() == "images"), None
        ):
            twins = (p for p in images.parent.iterdir() if p.name.lower() == "labels")
            places += [twin / folder.relative_to(images) for twin in twins]
        files = [
            p for at in places if at.is_dir() for p in at.iterdir() if p.suffix.lower() == ".txt"
        ]
        return {p.stem.lower(): p for p in files} | {p.stem: p for p in files}


def _read_pictures(pictures: list[Path], classes: int, finder: _LabelFinder) -> list[Sample]:
    faults = Faults()

    def read(picture: Path) -> Sample:
        size_wh, labels = picture_wh(picture), finder(picture)
        lines = enumerate(read_text(labels).split("\n") if labels else (), 1)
        rows = faults.each(
            lambda line: parse_line(line[1], size_wh, classes, f"{labels}:{line[0]}"),
            (line for line in lines if line[1].strip()),
        )
        if any(isinstance(row, int) for row in rows) and len(rows) > 1:
            raise InputError(f"{labels}: a line holds a class but no box")
        boxes = [row for row in rows if isinstance(row, Label)]
        return Sample.of(
            picture, size_wh, boxes, next((r for r in rows if isinstance(r, int)), None)
        )

    samples = faults.each(read, pictures)
    faults.raise_any()
    return samples


def parse_line(line: str, size_wh: tuple[int, int], classes: int, where: str) -> Label | int:
    """A box, a polygon, or a class alone, which classifies the whole picture."""
    try:
        class_id, *values = map(float, line.split())
    except ValueError:
        hint = "; use spaces between values and a point for decimals" if "," in line else ""
        raise InputError(f"{where}: expected numbers, found {line.strip()[:60]!r}{hint}") from None
    if not class_id.is_integer() or not 0 <= class_id < (classes or MAX_CLASSES):
        raise InputError(
            f"{where}: class {class_id:g} is not from 0 to {(classes or MAX_CLASSES) - 1}"
        )
    if not values:
        return int(class_id)
    if len(values) < 4 or len(values) % 2:
        raise InputError(
            f"{where}: expected a class and then a box (4 values) or a polygon (6 or more, in "
            f"pairs), found {len(values)} values"
        )
    if not all(-_TOLERANCE <= value <= 1 + _TOLERANCE for value in values):
        raise InputError(
            f"{where}: coordinates must be fractions from 0 to 1, found {line.strip()[:60]!r}"
        )
    if len(values) > 4:
        polygon = (np.reshape(values, (-1, 2)).clip(0, 1) * size_wh).astype(np.float32)
        return Label(
            int(class_id), (*polygon.min(0).tolist(), *polygon.max(0).tolist()), polygon=polygon
        )
    x, y, width, height = (value * side for value, side in zip(values, size_wh * 2, strict=True))
    return Label(int(class_id), (x - width / 2, y - height / 2, x + width / 2, y + height / 2))
