"""YOLOv5 v6.0 and later: a CSP-Darknet backbone, SPPF, a CSP-PAN neck and one output a level.

YOLOv5 has no paper; the sizes follow its published models, which these match in parameter count.
"""

import math
from dataclasses import dataclass

from torch import nn

from yolo_deploy.core.geometry import InputSize
from yolo_deploy.core.metadata import Head, Level, ModelInfo
from yolo_deploy.models.blocks import C3, SPPF, Bottleneck, Concat, ConvBlock
from yolo_deploy.models.network import Assembler, Model

Anchors = tuple[tuple[tuple[float, float], ...], ...]


@dataclass(frozen=True)
class Scale:
    depth: float
    width: float

    def repeats(self, base: int) -> int:
        return max(1, round(base * self.depth))

    def channels(self, base: int) -> int:
        return 8 * math.ceil(base * self.width / 8)


@dataclass(frozen=True)
class Pyramid:
    stages: tuple[tuple[int, int], ...]
    """Channels and bottlenecks at strides 4, 8, 16 and on. All but the first feed the neck."""
    anchors: Anchors
    size: int


SCALES = {
    "n": Scale(0.33, 0.25),
    "s": Scale(0.33, 0.50),
    "m": Scale(0.67, 0.75),
    "l": Scale(1.00, 1.00),
    "x": Scale(1.33, 1.25),
}
P5 = Pyramid(
    stages=((128, 3), (256, 6), (512, 9), (1024, 3)),
    anchors=(
        ((10, 13), (16, 30), (33, 23)),
        ((30, 61), (62, 45), (59, 119)),
        ((116, 90), (156, 198), (373, 326)),
    ),
    size=640,
)
P6 = Pyramid(
    stages=((128, 3), (256, 6), (512, 9), (768, 3), (1024, 3)),
    anchors=(
        ((19, 27), (44, 40), (38, 94)),
        ((96, 68), (86, 152), (180, 137)),
        ((140, 301), (303, 264), (238, 542)),
        ((436, 615), (739, 380), (925, 792)),
    ),
    size=1280,
)


def conv(c_in: int, c_out: int, kernel: int = 1, stride: int = 1) -> ConvBlock:
    return ConvBlock(
        nn.Conv2d(c_in, c_out, kernel, stride, (kernel - 1) // 2, bias=False),
        nn.BatchNorm2d(c_out, eps=1e-3, momentum=0.03),
        nn.SiLU(inplace=True),
    )


def c3(c_in: int, c_out: int, repeats: int, shortcut: bool) -> C3:
    half = c_out // 2
    blocks = (Bottleneck(conv(half, half), conv(half, half, 3), shortcut) for _ in range(repeats))
    return C3(conv(c_in, half), nn.Sequential(*blocks), conv(c_in, half), conv(2 * half, c_out))


def sppf(channels: int) -> SPPF:
    half = channels // 2
    return SPPF(conv(channels, half), nn.MaxPool2d(5, 1, 2), conv(4 * half, channels))


def named(name: str, classes: int = 80) -> Model:
    """An untrained `yolov5n` to `yolov5x6`."""
    return yolov5(SCALES[name[len("yolov5")]], P6 if name.endswith("6") else P5, classes)


def yolov5(scale: Scale, pyramid: Pyramid = P5, classes: int = 80) -> Model:
    net = Assembler()

    def convolve(channels: int, kernel: int, stride: int) -> int:
        block = conv(net.channels[net.last], channels, kernel, stride)
        return net.add(block, channels, stride=stride)

    def merge(other: int, channels: int) -> int:
        joined = net.channels[net.last] + net.channels[other]
        net.add(Concat(), joined, net.last, other)
        return net.add(c3(joined, channels, scale.repeats(3), shortcut=False), channels)

    # Backbone: each stage halves the map.
    convolve(scale.channels(64), 6, 2)
    stages = []
    for base, repeats in pyramid.stages:
        channels = scale.channels(base)
        convolve(channels, 3, 2)
        stages.append(net.add(c3(channels, channels, scale.repeats(repeats), True), channels))
    net.add(sppf(channels), channels)

    # Top-down: carry meaning from the coarsest map to the finest.
    laterals = []
    for finer in reversed(stages[1:-1]):
        laterals.append(convolve(net.channels[finer], 1, 1))
        net.upsample()
        merge(finer, net.channels[finer])

    # Bottom-up: carry position back again.
    features = [net.last]
    for lateral, stage in zip(reversed(laterals), stages[2:], strict=True):
        convolve(net.channels[net.last], 3, 2)
        features.append(merge(lateral, net.channels[stage]))

    outputs, levels = [], []
    for feature, anchors in zip(features, pyramid.anchors, strict=True):
        channels = len(anchors) * (5 + classes)
        outputs.append(net.add(nn.Conv2d(net.channels[feature], channels, 1), channels, feature))
        levels.append(Level(int(net.strides[feature]), anchors))
    size = InputSize(pyramid.size, pyramid.size)
    info = ModelInfo(classes, stride=levels[-1].stride, size=size, head=Head(tuple(levels)))
    return Model(net.network(outputs), info)
