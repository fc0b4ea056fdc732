"""Builds Darknet networks step by step, for the cfg reader and the built-in models alike."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch import nn

from yolo_deploy.core.geometry import InputSize
from yolo_deploy.core.metadata import Head, Level, ModelInfo
from yolo_deploy.models.blocks import Concat, ConvBlock
from yolo_deploy.models.darknet import layers
from yolo_deploy.models.network import IMAGE, Assembler, Model

# AlexeyAB's value. pjreddie's differs by less than either differs from OpenCV's.
_BATCH_NORM_EPS = 1e-5
ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "linear": nn.Identity,
    "leaky": partial(nn.LeakyReLU, 0.1),
    "mish": nn.Mish,
    "swish": nn.SiLU,
    "relu": nn.ReLU,
    "logistic": nn.Sigmoid,
}


class Darknet:
    """Each step reads the layer `at`, moves `at` to its own result and returns it.

    Steps raise `ValueError` for shapes that do not fit.
    """

    def __init__(self, width: int, height: int, activation: str = "leaky") -> None:
        self.size = InputSize(width, height, exact=True)
        self.activation = activation
        self.net = Assembler()
        self.at = IMAGE
        self.outputs: list[int] = []
        self.levels: list[Level] = []
        self.fixed_size = False

    @property
    def channels(self) -> int:
        return self.net.channels[self.at]

    @property
    def stride(self) -> float:
        return self.net.strides[self.at]

    def conv(
        self,
        filters: int,
        size: int = 1,
        stride: int = 1,
        activation: str | None = None,
        *,
        norm: bool = True,
        groups: int = 1,
    ) -> int:
        conv = nn.Conv2d(self.channels, filters, size, stride, size // 2, 1, groups, not norm)
        normalise = nn.BatchNorm2d(filters, _BATCH_NORM_EPS, 0.03) if norm else nn.Identity()
        act = ACTIVATIONS[activation or self.activation]()
        return self._add(ConvBlock(conv, normalise, act), filters, stride=stride)

    def maxpool(self, size: int = 2, stride: int = 2) -> int:
        return self._add(layers.PaddedMaxPool(size, stride), self.channels, stride=stride)

    def upsample(self, factor: int = 2) -> int:
        return self._add(nn.Upsample(scale_factor=factor), self.channels, stride=1 / factor)

    def reorg(self, stride: int = 2) -> int:
        if self.channels % stride**2:
            raise ValueError(f"{self.channels} channels cannot be reorganised by {stride}")
        reorg = layers.Reorg(self.channels, stride)
        return self._add(reorg, self.channels * stride**2, stride=stride)

    def route(self, *sources: int) -> int:
        self.at = sources[0]
        if len(sources) == 1:
            return self.at
        return self._add(Concat(), sum(self.net.channels[s] for s in sources), *sources[1:])

    def part(self, index: int, parts: int) -> int:
        count = self.channels // parts
        return self._add(layers.ChannelSlice(index * count, (index + 1) * count), count)

    def shortcut(self, earlier: int, activation: str = "linear") -> int:
        return self._pointwise(layers.Shortcut(ACTIVATIONS[activation]()), earlier)

    def attention(self, earlier: int) -> int:
        return self._pointwise(layers.Attention(), earlier)

    def dropout(self, probability: float) -> int:
        return self._add(nn.Dropout(probability), self.channels)

    def local(self, filters: int, activation: str = "leaky") -> int:
        local = layers.Local(self.channels, filters, self._side())
        return self._add(nn.Sequential(local, ACTIVATIONS[activation]()), filters)

    def connected(self, outputs: int, activation: str = "linear") -> int:
        side = self._side()
        linear = nn.Linear(self.channels * side**2, outputs)
        layer = nn.Sequential(nn.Flatten(), linear, ACTIVATIONS[activation]())
        return self._add(layer, outputs, stride=side)

    def grid(self, side: int, predictors: int, classes: int) -> None:
        """End in YOLOv1's head. A box's size is a fraction of the picture, its only anchor."""
        if self.channels != (needed := side**2 * (5 * predictors + classes)):
            raise ValueError(f"it needs {needed} inputs and is given {self.channels}")
        if self.size.width % side:
            raise ValueError(f"the width, {self.size.width}, is not a multiple of side={side}")
        grid = layers.GridOutput(side, predictors, classes)
        self._add(grid, predictors * (5 + classes), stride=1 / side)
        self.output(classes, [(self.size.width, self.size.height)] * predictors, 1.0)

    def output(
        self,
        classes: int,
        anchors_wh: Sequence[tuple[float, float]],
        scale_xy: float = 1.0,
        ignore_iou: float = 0.5,
    ) -> None:
        if self.channels != (needed := len(anchors_wh) * (5 + classes)):
            raise ValueError(
                f"{len(anchors_wh)} anchors and {classes} classes need filters={needed} "
                f"in the layer before, which has {self.channels}"
            )
        self.outputs.append(self.at)
        self.levels.append(Level(round(self.stride), tuple(anchors_wh), scale_xy, ignore_iou))

    def finish(self, family: str, classes: int, head: dict[str, Any], **info: Any) -> Model:
        maps = self.levels if self.fixed_size else ()
        stride = max(level.stride for level in maps) if maps else max(self.net.strides.values())
        self.size.check_stride(round(stride))
        described = ModelInfo(
            classes,
            stride=round(stride),
            size=self.size,
            fixed_size=self.fixed_size,
            head=Head(tuple(self.levels), **head),
            family=family,
            **{"resize": "stretch", **info},
        )
        return Model(self.net.network(self.outputs), described)

    def _add(self, layer: nn.Module, channels: int, *others: int, stride: float = 1) -> int:
        if any(self.net.strides[other] != self.stride for other in others):
            raise ValueError("it joins maps of different sizes")
        self.at = self.net.add(layer, channels, self.at, *others, stride=stride)
        return self.at

    def _pointwise(self, layer: nn.Module, earlier: int) -> int:
        if (channels := self.net.channels[earlier]) != self.channels:
            raise ValueError(f"it joins maps of {self.channels} and {channels} channels")
        return self._add(layer, channels, earlier)

    def _side(self) -> int:
        if self.size.width != self.size.height:
            raise ValueError("local and connected layers need a square input")
        self.fixed_size = True
        return round(self.size.width / self.stride)
