"""YOLOv3 (Redmon and Farhadi, 2018), YOLOv4 (Bochkovskiy et al., 2020) and Scaled-YOLOv4's CSP.

Layers are made in Darknet's order, which is the order of its weights files.
"""

from collections.abc import Callable, Sequence

from yolo_deploy.models.darknet.builder import Darknet
from yolo_deploy.models.darknet.early import tiny_backbone
from yolo_deploy.models.network import Model
from yolo_deploy.models.yolov5 import P5

_STAGES = ((64, 1), (128, 2), (256, 8), (512, 8), (1024, 4))
_TINY_ANCHORS = ((10, 14), (23, 27), (37, 58), (81, 82), (135, 169), (344, 319))
_V4_ANCHORS = (
    ((12, 16), (19, 36), (40, 28)),
    ((36, 75), (76, 55), (72, 146)),
    ((142, 110), (192, 243), (459, 401)),
)
_COCO = 80


def yolov3(size: int = 608, classes: int = _COCO, spp: bool = False, ignore: float = 0.7) -> Model:
    net = Darknet(size, size)
    net.conv(32, 3)
    stages = []
    for width, repeats in _STAGES:
        net.conv(width, 3, 2)
        stages.append(_residuals(net, width // 2, width, repeats))
    _alternate(net, 512, 3)
    if spp:
        _spp(net)
        net.conv(512)
    net.conv(1024, 3)
    net.conv(512)
    for level in (2, 1):
        _predict(net, 256 << level, P5.anchors[level], classes=classes, ignore=ignore)
        net.conv(64 << level)
        net.route(net.upsample(), stages[level + 1])
        _alternate(net, 64 << level, 5)
    _predict(net, 256, P5.anchors[0], classes=classes, ignore=ignore)
    return net.finish("yolov3", classes, {"coding": "exp"})


def yolov3_tiny() -> Model:
    net = Darknet(416, 416)
    fine = tiny_backbone(net, last_stride=1)
    _tiny_neck(net, fine, _TINY_ANCHORS[:3], scale_xy=1.0)
    return net.finish("yolov3", _COCO, {"coding": "exp"})


def yolov4_tiny() -> Model:
    net = Darknet(416, 416)
    net.conv(32, 3, 2)
    net.conv(64, 3, 2)
    for width in (64, 128, 256):
        whole = net.conv(width, 3)
        net.part(1, 2)
        first = net.conv(width // 2, 3)
        net.route(net.conv(width // 2, 3), first)
        fine = net.conv(width)
        net.route(whole, fine)
        net.maxpool()
    net.conv(512, 3)
    _tiny_neck(net, fine, _TINY_ANCHORS[1:4], scale_xy=1.05)
    return net.finish("yolov4", _COCO, {"coding": "exp"})


def yolov4() -> Model:
    net = Darknet(608, 608, "mish")
    stages = _csp_darknet53(net, split_first=True)
    net.activation = "leaky"
    _alternate(net, 512, 3)
    _spp(net)
    _alternate(net, 512, 3)
    _pan(net, stages, lambda width: _alternate(net, width, 5), (1.2, 1.1, 1.05))
    return net.finish("yolov4", _COCO, {"coding": "exp"})


def yolov4_csp() -> Model:
    net = Darknet(512, 512, "mish")
    stages = _csp_darknet53(net, split_first=False)

    def pooled() -> None:
        for kernel in (1, 3, 1):
            net.conv(512, kernel)
        _spp(net)
        net.conv(512)
        net.conv(512, 3)

    def fuse(width: int) -> int:
        net.conv(width)
        return _cross_stage(net, width, width, lambda: [net.conv(width, k) for k in (1, 3, 1, 3)])

    _cross_stage(net, 512, 512, pooled)
    _pan(net, stages, fuse, (2.0, 2.0, 2.0))
    return net.finish("yolov4", _COCO, {}, resize="letterbox", nms="diou", nms_beta=0.6)


def _residuals(net: Darknet, hidden: int, width: int, repeats: int) -> int:
    for _ in range(repeats):
        start = net.at
        net.conv(hidden)
        net.conv(width, 3)
        net.shortcut(start)
    return net.at


def _alternate(net: Darknet, width: int, count: int) -> int:
    """1x1 convolutions of `width` channels, with 3x3 ones of twice that between them."""
    for step in range(count):
        net.conv(width << step % 2, 1 + 2 * (step % 2))
    return net.at


def _spp(net: Darknet) -> None:
    scales = [net.at]
    for size in (5, 9, 13):
        net.route(scales[0])
        scales.append(net.maxpool(size, 1))
    net.route(*reversed(scales))


def _cross_stage(net: Darknet, bypassed: int, width: int, body: Callable[[], object]) -> int:
    start, bypass = net.at, net.conv(bypassed)
    net.route(start)
    body()
    net.route(net.at, bypass)
    return net.conv(width)


def _csp_darknet53(net: Darknet, split_first: bool) -> list[int]:
    def stage(width: int, repeats: int) -> int:
        net.conv(width, 3, 2)
        if width == 64 and not split_first:
            return _residuals(net, 32, 64, repeats)
        inner = max(64, width // 2)

        def body() -> None:
            net.conv(inner)
            _residuals(net, width // 2, inner, repeats)
            net.conv(inner)

        return _cross_stage(net, inner, width, body)

    net.conv(32, 3)
    return [stage(width, repeats) for width, repeats in _STAGES]


def _pan(
    net: Darknet, stages: list[int], fuse: Callable[[int], int], scales_xy: Sequence[float]
) -> None:
    coarser = []
    for width, stage in ((256, stages[3]), (128, stages[2])):
        coarser.append(net.at)
        net.conv(width)
        above = net.upsample()
        net.route(stage)
        net.route(net.conv(width), above)
        fuse(width)
    for level, scale_xy in enumerate(scales_xy):
        _predict(net, 256 << level, _V4_ANCHORS[level], scale_xy)
        if coarser:
            net.route(net.conv(256 << level, 3, 2), coarser.pop())
            fuse(256 << level)


def _tiny_neck(
    net: Darknet, fine: int, fine_anchors: Sequence[tuple[float, float]], scale_xy: float
) -> None:
    net.conv(256)
    _predict(net, 512, _TINY_ANCHORS[3:], scale_xy)
    net.conv(128)
    net.route(net.upsample(), fine)
    _predict(net, 256, fine_anchors, scale_xy)


def _predict(
    net: Darknet,
    width: int,
    anchors: Sequence[tuple[float, float]],
    scale_xy: float = 1.0,
    classes: int = _COCO,
    ignore: float = 0.7,
) -> None:
    """Branch off one output, and come back."""
    start = net.at
    net.conv(width, 3)
    net.conv(len(anchors) * (5 + classes), activation="linear", norm=False)
    net.output(classes, anchors, scale_xy, ignore)
    net.route(start)
