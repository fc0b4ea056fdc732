"""COCO data sets: one JSON file for each split."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.errors import InputError
from yolo_deploy.core.files import read_text
from yolo_deploy.core.images import picture_wh
from yolo_deploy.data.samples import Dataset, Faults, Label, Sample, check_box, check_size


@dataclass
class _Category:
    id: int
    name: str
    supercategory: str | None = None


@dataclass
class _Picture:
    id: int | str
    file_name: str
    width: float | None = 0
    height: float | None = 0


@dataclass
class _Annotation:
    image_id: int | str
    category_id: int
    bbox: tuple[float, float, float, float]
    iscrowd: int | bool | None = 0
    segmentation: Any = None


@dataclass
class _File:
    images: list[_Picture]
    categories: list[_Category]
    annotations: list[_Annotation]


def read_coco(path: Path, files: dict[str, Path]) -> Dataset:
    """Classes are numbered by category id in the first file, and matched by name in the others."""
    contents = {split: _parse(file) for split, file in files.items()}
    names: dict[str, None] = {}
    for content in contents.values():
        used = {annotation.category_id for annotation in content.annotations}
        # Roboflow adds the project's own name as a parent category that labels nothing.
        parents = {c.supercategory for c in content.categories if c.supercategory != c.name}
        for category in sorted(content.categories, key=lambda category: category.id):
            if category.id in used or category.name not in parents:
                names[category.name.strip()] = None
    splits = {
        split: partial(_samples, files[split], contents[split], list(names)) for split in files
    }
    return Dataset(path, tuple(names), dict(splits))


def _parse(path: Path) -> _File:
    try:
        return msgspec.json.decode(read_text(path), type=_File, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path}: not a COCO file: {error}") from None


def _samples(path: Path, content: _File, names: list[str]) -> list[Sample]:
    numbers = {name: index for index, name in enumerate(names)}
    class_ids = {category.id: numbers.get(category.name.strip()) for category in content.categories}
    annotations = defaultdict(list)
    for at, annotation in enumerate(content.annotations):
        annotations[str(annotation.image_id)].append((f"{path}: annotations[{at}]", annotation))
    split = path.stem.rpartition("_")[2]
    roots = [
        base / folder
        for base in (path.parent, path.parent.parent)
        for folder in ("", split, f"images/{split}", "images", "data")
    ]
    faults = Faults()

    def label(size_wh: tuple[int, int], entry: tuple[str, _Annotation]) -> Label:
        where, annotation = entry
        if (class_id := class_ids.get(annotation.category_id)) is None:
            raise InputError(
                f"{where}: category {annotation.category_id} is not among the categories"
            )
        x, y, width, height = annotation.bbox
        check_box(where, box := (x, y, x + width, y + height), size_wh)
        return Label(class_id, box, bool(annotation.iscrowd), _polygon(annotation.segmentation))

    def read(picture: _Picture) -> Sample:
        entries, name = annotations.pop(str(picture.id), []), picture.file_name.replace("\\", "/")
        tries = (root / tail for tail in (name, Path(name).name) for root in roots)
        if (found := next((option for option in tries if option.is_file()), None)) is None:
            raise InputError(f"{path}: the picture {name} is neither beside it nor in images/")
        size_wh = picture_wh(found)
        check_size(path, (picture.width or 0, picture.height or 0), found, size_wh)
        return Sample.of(found, size_wh, faults.each(partial(label, size_wh), entries))

    samples = faults.each(read, content.images)
    faults.messages += [
        f"{rows[0][0]}: no picture has the id {key}" for key, rows in annotations.items()
    ]
    faults.raise_any()
    return samples


def _polygon(pieces: Any) -> Array | None:
    """An outline in one piece; masks and outlines in several pieces count by their box alone."""
    if not isinstance(pieces, list) or len(pieces) != 1:
        return None
    try:
        polygon = np.array(pieces[0], np.float32).reshape(-1, 2)
    except (ValueError, TypeError):
        return None
    return polygon if len(polygon) > 2 else None
