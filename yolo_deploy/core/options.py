"""Checks a caller's detection options against a model."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias, get_args

import numpy as np

from yolo_deploy.core.errors import InputError
from yolo_deploy.core.files import read_names
from yolo_deploy.core.foreign import UNNAMED_CLASSES
from yolo_deploy.core.geometry import InputSize, SizeLike
from yolo_deploy.core.metadata import ModelInfo, NmsMethod
from yolo_deploy.core.postprocess import MAX_CANDIDATES, Selection
from yolo_deploy.core.tree import WordTree
from yolo_deploy.core.views import Viewer

DEFAULT_CONF = 0.25
MIN_TILE = 64

Conf: TypeAlias = float | Mapping[int | str, float] | Mapping[str, float] | Mapping[int, float]
Names: TypeAlias = Sequence[str] | Mapping[int, str] | str | os.PathLike[str]


def with_names(info: ModelInfo, names: Names | None) -> ModelInfo:
    """`names` are the labels themselves or a file of them, one to a line."""
    if names is None:
        return info
    if isinstance(names, str | os.PathLike):
        names = read_names(Path(names))
    elif isinstance(names, Mapping):
        names = [names[index] for index in sorted(names)]
    if not names:
        raise InputError("the list of class names is empty")
    uncounted = info.family == "foreign" and info.classes == UNNAMED_CLASSES
    classes = len(names) if uncounted else info.classes
    return replace(info, names=tuple(map(str, names)), classes=classes)


def make_viewer(info: ModelInfo, size: SizeLike | None, tta: bool, tile: bool | int) -> Viewer:
    chosen = info.size if size is None else InputSize.parse(size)
    if info.fixed_size:
        fixed = info.size
        same = chosen == fixed or (
            not chosen.exact and chosen.width == max(fixed.width, fixed.height)
        )
        if tta or not same:
            wanted = "test-time augmentation" if tta else f"size {chosen}"
            raise InputError(f"this model is fixed at {fixed}; {wanted} needs a dynamic size")
        chosen = fixed
    else:
        chosen.check_stride(info.stride)
    if tta and info.layout == "boxes":
        raise InputError("test-time augmentation needs a model without built-in suppression")
    if tile and tile is not True and tile < MIN_TILE:
        raise InputError(f"a tile of {tile} pixels is under the limit of {MIN_TILE}")
    tile_wh = (chosen.width, chosen.height) if tile is True else (tile, tile) if tile else None
    return Viewer(chosen, info.stride, info.resize, tta, tile_wh)


def make_selection(
    info: ModelInfo,
    conf: Conf | None,
    iou: float | None,
    classes: Iterable[int | str] | None,
    max_det: int,
    nms: NmsMethod | None,
    agnostic: bool,
    multi_label: bool,
) -> Selection:
    built_conf, built_iou = info.baked_nms or (0.0, 0.45)
    default = built_conf if info.baked_nms else DEFAULT_CONF
    thresholds = np.array(info.thresholds or [default] * info.classes, np.float32)
    if isinstance(conf, Mapping):
        for key, threshold in conf.items():
            thresholds[_class_ids(info, key)] = fraction("conf", threshold)
    elif conf is not None:
        thresholds[:] = fraction("conf", conf)
    iou = built_iou if iou is None else fraction("iou", iou)
    if info.baked_nms and (thresholds.min() < built_conf - 1e-7 or iou != built_iou):
        raise InputError(
            f"this model has conf {built_conf} and iou {built_iou} built in; only a higher conf "
            "can be applied afterwards. Export it again, or in the fast layout"
        )
    if classes is not None:
        wanted = np.zeros(info.classes, bool)
        for key in [classes] if isinstance(classes, str | int) else classes:
            wanted[_class_ids(info, key)] = True
        thresholds[~wanted] = np.inf
    if not 1 <= max_det <= MAX_CANDIDATES:
        raise InputError(f"max_det must be from 1 to {MAX_CANDIDATES:,}, not {max_det}")
    if nms not in (None, *get_args(NmsMethod)):
        raise InputError(f"nms {nms!r} is not one of {', '.join(get_args(NmsMethod))}")
    if info.layout == "boxes" and nms not in (None, "greedy"):
        raise InputError(f"this model returns final boxes, so {nms} suppression cannot be applied")
    tree = WordTree(info.head.parents) if info.head and info.head.parents else None
    method = nms or info.nms
    bounded = info.head is None or info.head.scoring != "direct"
    return Selection(
        thresholds, iou, max_det, method, info.nms_beta, agnostic, multi_label, tree, bounded
    )


def fraction(name: str, number: float) -> float:
    if not 0 <= number <= 1:
        raise InputError(f"{name} must be from 0 to 1, not {number}")
    return float(number)


def _class_ids(info: ModelInfo, key: int | str) -> list[int]:
    if ids := [index for index, label in enumerate(info.labels) if label == key]:
        return ids
    if str(key).isdecimal() and int(key) < info.classes:
        return [int(key)]
    raise InputError(f"the model has no class {key!r}; yolo-deploy info lists its classes")
