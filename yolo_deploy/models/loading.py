"""Opens a reference model from any file or name."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from yolo_deploy.core import catalog
from yolo_deploy.core.errors import InputError
from yolo_deploy.core.files import check_file, read_names
from yolo_deploy.models import yolov5
from yolo_deploy.models.checkpoint import load_checkpoint
from yolo_deploy.models.darknet import early, pyramids
from yolo_deploy.models.darknet.cfg import read_cfg, read_tree
from yolo_deploy.models.darknet.weights import load_weights
from yolo_deploy.models.network import Model
from yolo_deploy.models.upstream import load_upstream

_WORDTREE_CLASSES = 9418
_DARKNET: dict[str, Callable[[], Model]] = {
    "yolov1": early.yolov1,
    "yolov1-tiny": early.yolov1_tiny,
    "yolov2": early.yolov2,
    "yolov2-voc": partial(early.yolov2, 416, 20, early.VOC_ANCHORS),
    "yolov2-tiny": early.yolov2_tiny,
    "yolov2-tiny-voc": partial(early.yolov2_tiny, 1024, 20, early.TINY_VOC_ANCHORS),
    "yolov3": pyramids.yolov3,
    "yolov3-voc": partial(pyramids.yolov3, 416, 20, ignore=0.5),
    "yolov3-spp": partial(pyramids.yolov3, spp=True),
    "yolov3-tiny": pyramids.yolov3_tiny,
    "yolov4": pyramids.yolov4,
    "yolov4-tiny": pyramids.yolov4_tiny,
    "yolov4-csp": pyramids.yolov4_csp,
}


def architecture(name: str, tree: Path | None = None) -> Model:
    """An untrained model, from its name or a cfg file."""
    if not catalog.is_name(name):
        return read_cfg(Path(name))
    name = name.lower()
    if name == "yolo9000":
        # The real WordTree is data that comes with the weights; without it, a tree of its size.
        balanced = tuple(index // 8 - 1 for index in range(_WORDTREE_CLASSES))
        return early.yolo9000(read_tree(tree) if tree else balanced)
    return yolov5.named(name) if name in catalog.YOLOV5_NAMES else _DARKNET[name]()


def load_model(path: Path, cfg: str | None = None) -> Model:
    """`cfg`, for Darknet weights, is a cfg file or the name of a built-in model."""
    suffix = path.suffix.lower()
    if suffix == ".safetensors":
        return load_checkpoint(path)
    return _load_darknet(path, cfg) if suffix == ".weights" else load_upstream(path)


def _load_darknet(path: Path, cfg: str | None) -> Model:
    check_file(path)
    cfg = cfg or str(_beside(path, ".cfg") or "")
    if not cfg and path == catalog.cached_weights(path.stem):
        cfg = path.stem
    if not cfg:
        raise InputError(
            f"{path}: Darknet weights need their cfg. Put {path.stem}.cfg beside them, "
            "or pass --cfg with a file or a model name such as yolov4-tiny"
        )
    with torch.device("meta"):
        model = architecture(cfg, path.with_name("9k.tree"))
    model = load_weights(model, path, cfg)
    if names_file := _beside(path, ".names"):
        names = read_names(names_file)
        if len(names) != model.info.classes:
            raise InputError(f"{names_file}: {len(names)} names for {model.info.classes} classes")
        return Model(model.network, replace(model.info, names=names))
    return model


def _beside(path: Path, suffix: str) -> Path | None:
    """The file of the same stem with this suffix, in any letter case."""
    wanted = (path.stem + suffix).lower()
    return next((other for other in path.parent.iterdir() if other.name.lower() == wanted), None)
