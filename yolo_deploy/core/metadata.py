"""What a model says about itself, in checkpoints, ONNX files and beside engines."""

from dataclasses import dataclass, field
from typing import Annotated, Literal, TypeAlias

import msgspec

from yolo_deploy.core.errors import InputError
from yolo_deploy.core.geometry import InputSize, Resize

FORMAT_VERSION = 1
METADATA_KEY = "yolo_deploy"

Precision: TypeAlias = Literal["fp32", "fp16", "int8"]
Layout: TypeAlias = Literal["fast", "yolov5", "boxes", "yolov8"]
NmsMethod: TypeAlias = Literal["greedy", "diou", "soft"]
Positive: TypeAlias = Annotated[int, msgspec.Meta(gt=0)]


@dataclass(frozen=True)
class Level:
    """One output map, `[B, anchors * (5 + classes), H, W]`."""

    stride: Positive
    anchors_wh: tuple[tuple[float, float], ...]
    """In input pixels."""
    scale_xy: float = 2.0
    """A centre is `cell + scale_xy * sigmoid(t) - (scale_xy - 1) / 2`."""
    ignore_iou: float = 0.5
    """Darknet's losses do not count a box that overlaps an object this much as background."""


@dataclass(frozen=True)
class Head:
    """How raw output maps become boxes and probabilities."""

    levels: tuple[Level, ...]
    coding: Literal["squared", "exp", "direct"] = "squared"
    """Size is anchor times `(2 sigmoid(t))^2`, `exp(t)`, or, with no sigmoid anywhere, `t^2`."""
    scoring: Literal["sigmoid", "softmax", "tree", "direct"] = "sigmoid"
    parents: tuple[int, ...] = ()
    """For `tree`: each class's parent, or -1. Siblings share a softmax."""


@dataclass(frozen=True)
class Probe:
    """What a quantised model gave for a small stored picture where it was measured."""

    picture_png: bytes
    """A generated scene: users' pictures never travel with a model."""
    boxes_xyxy: tuple[tuple[float, float, float, float], ...]
    scores: tuple[float, ...]
    target: str
    """The runtime that it was made for."""


@dataclass(frozen=True)
class EngineInfo:
    """What a TensorRT plan was built by and for."""

    flavour: str
    version: str
    gpu: str
    sha256: str
    verified: bool


@dataclass(frozen=True)
class ModelInfo:
    classes: Positive
    names: tuple[str, ...] = ()
    """Empty when the model has none."""
    stride: Positive = 32
    size: InputSize = InputSize(640, 640)
    """The default input size; the only one if `fixed_size`."""
    fixed_size: bool = False
    fixed_batch: Positive | None = None
    resize: Resize = "letterbox"
    layout: Layout = "fast"
    precision: Precision = "fp32"
    head: Head | None = None
    """None for graphs from other exporters."""
    family: str = "yolov5"
    nms: NmsMethod = "greedy"
    nms_beta: float = 1.0
    """The exponent of DIoU-NMS's distance term."""
    thresholds: tuple[float, ...] = ()
    """Per-class score thresholds chosen by `val`."""
    baked_nms: tuple[float, float] | None = None
    """The conf and IoU thresholds built into a `boxes` graph."""
    seeded: bool = False
    """Random weights: good for timing, useless for detecting."""
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The activation ranges that quantisation-aware training used, by tensor."""
    probe: Probe | None = None
    engine: EngineInfo | None = None
    format_version: int = FORMAT_VERSION

    def __post_init__(self) -> None:
        for what, values in (("class names", self.names), ("thresholds", self.thresholds)):
            if values and len(values) != self.classes:
                raise InputError(f"{len(values)} {what} for a model with {self.classes} classes")

    @property
    def labels(self) -> tuple[str, ...]:
        return self.names or tuple(str(index) for index in range(self.classes))

    def to_json(self) -> str:
        return msgspec.json.encode(self).decode()

    @staticmethod
    def from_json(text: str, source: object) -> "ModelInfo":
        try:
            version = msgspec.json.decode(text, type=_Versioned).format_version
            if version > FORMAT_VERSION:
                raise InputError(
                    f"{source}: format version {version} is newer than this release's "
                    f"{FORMAT_VERSION}; upgrade yolo-deploy"
                )
            return msgspec.json.decode(text, type=ModelInfo)
        except msgspec.DecodeError as error:
            raise InputError(f"{source}: damaged model metadata: {error}") from None


@dataclass
class _Versioned:
    format_version: int
