"""Everything that decides what a training run does."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from yolo_deploy.core.errors import InputError
from yolo_deploy.core.files import read_yaml

Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
Amount = Annotated[float, msgspec.Meta(ge=0, le=1e6)]
Count = Annotated[int, msgspec.Meta(ge=0)]
Positive = Annotated[int, msgspec.Meta(ge=1)]
BoxLoss = Literal["iou", "giou", "diou", "ciou"]


@dataclass(frozen=True)
class Hyper:
    """Named as in YOLOv5's hyperparameter files, which can be passed as they are."""

    lr0: Amount = 0.01
    lrf: Share = 0.01
    momentum: Annotated[float, msgspec.Meta(gt=0, lt=1)] = 0.937
    weight_decay: Share = 0.0005
    warmup_epochs: Amount = 3.0
    warmup_momentum: Annotated[float, msgspec.Meta(gt=0, lt=1)] = 0.8
    warmup_bias_lr: Share = 0.1
    box: Amount = 0.05
    cls: Amount = 0.5
    cls_pw: Amount = 1.0
    obj: Amount = 1.0
    obj_pw: Amount = 1.0
    iou_t: Share = 0.2
    """YOLOv4 also assigns every anchor whose shape overlaps an object's this much."""
    anchor_t: Annotated[float, msgspec.Meta(gt=1)] = 4.0
    fl_gamma: Amount = 0.0
    label_smoothing: Share = 0.0
    box_loss: BoxLoss = "ciou"
    hsv_h: Share = 0.015
    hsv_s: Share = 0.7
    hsv_v: Share = 0.4
    degrees: Amount = 0.0
    translate: Share = 0.1
    scale: Annotated[float, msgspec.Meta(ge=0, lt=1)] = 0.5
    shear: Annotated[float, msgspec.Meta(ge=0, lt=90)] = 0.0
    perspective: Annotated[float, msgspec.Meta(ge=0, le=0.001)] = 0.0
    flipud: Share = 0.0
    fliplr: Share = 0.5
    mosaic: Share = 1.0
    close_mosaic: Share = 0.0
    """The share of epochs, at the end, in which pictures are shown whole."""
    mixup: Share = 0.0
    copy_paste: Share = 0.0
    cutmix: Share = 0.0
    albumentations: Share = 0.0
    """The chance of each of blur, median blur, CLAHE and JPEG compression."""
    dropblock: Annotated[float, msgspec.Meta(ge=0, lt=1)] = 0.0
    adversarial: Share = 0.0
    """The share of steps with self-adversarial training."""
    cmbn: bool = False


_MEDIUM = Hyper(lrf=0.1, cls=0.3, obj=0.7, scale=0.9, mixup=0.1)
PRESETS = {
    "scratch-low": Hyper(),
    "scratch-med": _MEDIUM,
    "scratch-high": replace(_MEDIUM, copy_paste=0.1),
}


@dataclass(frozen=True)
class Settings:
    model: str
    data: str
    epochs: Positive = 100
    size: str | None = None
    batch: Annotated[int, msgspec.Meta(ge=1, le=4096)] = 16
    """Over all processes."""
    accumulate: Positive | None = None
    scratch: bool = False
    cfg: str | None = None
    freeze: Count = 0
    multi_scale: bool = False
    autoanchor: bool = True
    patience: Count = 100
    amp: bool = True
    qat: Literal["native", "onnxruntime", "openvino", "tensorrt"] | None = None
    seed: Count = 0
    hyper: Hyper = field(default_factory=Hyper)

    def __post_init__(self) -> None:
        if self.qat and self.scratch:
            raise InputError("--qat fine-tunes trained weights; it cannot go with --scratch")


def make_settings(**values: object) -> Settings:
    try:
        return msgspec.convert(msgspec.to_builtins(values), Settings)
    except msgspec.ValidationError as error:
        raise InputError(f"bad training option: {error}") from None


def read_hyper(base: Hyper | str, overrides: list[str]) -> Hyper:
    """A preset or a yaml file, then `name=value` overrides."""
    preset = base if isinstance(base, Hyper) else PRESETS.get(base)
    values = msgspec.to_builtins(preset) if preset else read_yaml(Path(str(base)))
    for override in overrides:
        name, _, value = override.partition("=")
        values[name.strip().lower()] = value.strip()
    if unknown := values.keys() - Hyper.__dataclass_fields__.keys():
        raise InputError(f"unknown hyperparameters: {', '.join(sorted(unknown))}")
    try:
        return msgspec.convert(values, Hyper, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"bad hyperparameter: {error}") from None
