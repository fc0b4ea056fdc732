"""Pascal VOC data sets: an XML file for each picture."""

from functools import partial
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from yolo_deploy.core.errors import InputError
from yolo_deploy.core.files import read_names, read_text
from yolo_deploy.core.images import find_files, picture_wh
from yolo_deploy.data.samples import Dataset, Faults, Label, Sample, by_split, check_box, check_size


class _Annotation(NamedTuple):
    path: Path
    stated_wh: tuple[float, float]
    objects: list[tuple[str, tuple[float, ...], bool]]


def read_voc(folder: Path, pictures: list[Path], files: list[Path]) -> Dataset:
    """Classes are numbered in the alphabetical order of their names."""
    beside = {(file.parent, file.stem.lower()): file for file in files}
    anywhere = {file.stem.lower(): file for file in files}
    if standard := [p for p in pictures if p.parent.name.lower() == "jpegimages"]:
        pictures = standard  # Not the segmentation masks, which share their names.
    paired = {
        p: beside.get((p.parent, p.stem.lower())) or anywhere.get(p.stem.lower()) for p in pictures
    }
    faults = Faults()
    parsed = {a.path: a for a in faults.each(_parse, filter(None, dict.fromkeys(paired.values())))}
    faults.raise_any()
    names = sorted({name for annotation in parsed.values() for name, _, _ in annotation.objects})

    def read(picture: Path) -> Sample:
        size_wh, file, labels = picture_wh(picture), paired[picture], []
        if file:
            check_size(file, parsed[file].stated_wh, picture, size_wh)
        for number, (name, box, difficult) in enumerate(parsed[file].objects if file else (), 1):
            check_box(f"{file}: object {number}", box, size_wh)
            labels.append(Label(names.index(name), box, difficult))
        return Sample.of(picture, size_wh, labels)

    def read_all(members: list[Path]) -> list[Sample]:
        samples = faults.each(read, members)
        faults.raise_any()
        return samples

    groups = _listed_splits(folder, pictures) or by_split(pictures, folder)
    return Dataset(
        folder, tuple(names), {s: partial(read_all, group) for s, group in groups.items()}
    )


def _listed_splits(folder: Path, pictures: list[Path]) -> dict[str, list[Path]]:
    by_name = {name.lower(): p for p in pictures for name in (p.stem, p.name)}
    groups = {}
    for listing in find_files(folder, frozenset({".txt"})):
        if listing.parent.name.lower() == "main" and listing.stem.lower() in ("train", "val"):
            entries = read_names(listing)
            if missing := [entry for entry in entries if entry.lower() not in by_name]:
                raise InputError(
                    f"{listing}: {len(missing)} pictures are missing, such as {missing[0]}"
                )
            groups[listing.stem.lower()] = list(dict.fromkeys(by_name[e.lower()] for e in entries))
    return groups


def _parse(path: Path) -> _Annotation:
    text = read_text(path)
    skipped = text[: len(text) - len(text.lstrip())].count("\n")
    try:
        root = ElementTree.fromstring(text.lstrip())
    except ElementTree.ParseError as error:
        raise InputError(f"{path}:{error.position[0] + skipped}: not well-formed XML") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if root.tag != "annotation":
        raise InputError(f"{path}: expected a VOC <annotation>, found <{root.tag}>")

    def number(parent: ElementTree.Element, tag: str, where: str, default: str = "") -> float:
        found = (parent.findtext(tag) or "").strip() or default
        try:
            return float(found)
        except ValueError:
            raise InputError(
                f"{path}: {where}: <{tag}> should be a number, not {found!r}"
            ) from None

    objects = []
    for count, item in enumerate(root.findall("object"), 1):
        if not (name := (item.findtext("name") or "").strip()):
            raise InputError(f"{path}: object {count} has no <name>")
        sides = ("xmin", "ymin", "xmax", "ymax")
        box = tuple(number(item, f"bndbox/{side}", f"object {count}") for side in sides)
        objects.append(
            (name, box, (item.findtext("difficult") or "").strip().lower() in ("1", "true"))
        )
    width, height = (number(root, f"size/{side}", "size", "0") for side in ("width", "height"))
    return _Annotation(path, (width, height), objects)
