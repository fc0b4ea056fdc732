"""Opens a data set in whichever format it has, and lines its classes up with a model's."""

import re
from collections.abc import Sequence
from pathlib import Path

from yolo_deploy.core.errors import InputError
from yolo_deploy.core.images import find_files, find_pictures
from yolo_deploy.data.coco import read_coco
from yolo_deploy.data.samples import ALL, Dataset, Sample, split_of
from yolo_deploy.data.voc import read_voc
from yolo_deploy.data.yolo import read_yolo_folder, read_yolo_yaml


def open_dataset(path: Path) -> Dataset:
    if path.suffix.lower() in (".yaml", ".yml") and not path.is_dir():
        return read_yolo_yaml(path)
    if path.suffix.lower() == ".json" and not path.is_dir():
        return read_coco(path, {ALL: path})
    if not path.is_dir():
        cause = (
            "expected a data.yaml, a COCO .json or a folder" if path.exists() else "no such folder"
        )
        raise InputError(f"{path}: {cause}")
    for child in sorted(path.iterdir()):
        if child.name.lower() in ("data.yaml", "data.yml", "dataset.yaml"):
            return read_yolo_yaml(child)
    if not (pictures := find_pictures(path)):
        raise InputError(f"{path}: the folder has no pictures")
    found = find_files(path, frozenset({".json", ".xml"}))
    coco: dict[str, Path] = {}
    for file in found:
        if re.fullmatch(r".*(instances|annotations|coco).*\.json", file.name.lower()):
            words = (*file.relative_to(path).parts[:-1], *re.split(r"[_.-]", file.stem))
            if (other := coco.setdefault(split_of(words), file)) != file:
                raise InputError(
                    f"{path}: both {other.name} and {file.name} could be meant; pass one"
                )
    if coco:
        return read_coco(path, coco)
    stems = {picture.stem.lower() for picture in pictures}
    if voc := [
        file for file in found if file.suffix.lower() == ".xml" and file.stem.lower() in stems
    ]:
        return read_voc(path, pictures, voc)
    return read_yolo_folder(path, pictures)


def class_names(dataset: Dataset, samples: Sequence[Sample]) -> tuple[str, ...]:
    """The data set's names, or numbers up to the highest that `samples` use."""
    highest = (max(s.class_ids.max(initial=0), s.picture_class or 0) for s in samples)
    return dataset.names or tuple(map(str, range(1 + max(highest, default=0))))


def match_classes(dataset: Dataset, samples: Sequence[Sample], labels: Sequence[str]) -> list[int]:
    """For each of the data set's classes, the model's, or -1."""
    names = class_names(dataset, samples)
    theirs, ours = ([_plain(name) for name in group] for group in (names, labels))
    numbered = any(group == list(map(str, range(len(group)))) for group in (theirs, ours))
    if numbered and not set(theirs) <= set(ours):
        if len(theirs) > len(ours):
            raise InputError(f"{dataset.path} has {len(theirs)} classes, the model {len(ours)}")
        dataset.notes.append("Classes are matched by number, since one side has no names.")
        return list(range(len(theirs)))
    # The same list under other spellings, as with Darknet's "motorbike" and "sofa".
    respelt = len(theirs) == len(ours) and all(
        a == b or a not in ours for a, b in zip(theirs, ours, strict=True)
    )
    if respelt and 4 * sum(name in ours for name in theirs) >= 3 * len(ours):
        return list(range(len(theirs)))
    matched = [ours.index(name) if name in ours else -1 for name in theirs]
    if max(matched) < 0:
        raise InputError(
            f"{dataset.path}: none of its classes ({', '.join(names[:5])}) is one of the model's "
            f"({', '.join(labels[:5])}); if they are the same under other names, pass --names"
        )
    used = {index for sample in samples for index in sample.class_ids.tolist()}
    if unknown := [names[index] for index in sorted(used) if matched[index] < 0]:
        dataset.notes.append(f"Left out, since the model lacks them: {', '.join(unknown)}.")
    return matched


def _plain(name: str) -> str:
    return re.sub(r"[\s_]", "", name).casefold()
