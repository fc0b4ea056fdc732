"""YOLOv1 (Redmon et al., 2016), and YOLOv2 and YOLO9000 (Redmon and Farhadi, 2017).

These follow the released networks where they differ from the papers: YOLOv1 has BatchNorm, a
local layer and three predictors a cell; its tiny model has the paper's 7x7x30 head.
"""

from yolo_deploy.models.darknet.builder import Darknet
from yolo_deploy.models.network import Model

Anchors = tuple[tuple[float, float], ...]

# In cells of the output map.
COCO_ANCHORS: Anchors = (
    *((0.57273, 0.677385), (1.87446, 2.06253), (3.33843, 5.47434)),
    *((7.88282, 3.52778), (9.77052, 9.16828)),
)
VOC_ANCHORS: Anchors = (
    *((1.3221, 1.73145), (3.19275, 4.00944), (5.05587, 8.09892)),
    *((9.47112, 4.84053), (11.2364, 10.0071)),
)
TINY_VOC_ANCHORS: Anchors = (
    (1.08, 1.19),
    (3.42, 4.41),
    (6.63, 11.38),
    (9.42, 5.11),
    (16.62, 10.52),
)
TREE_ANCHORS: Anchors = ((0.77871, 1.14074), (3.00525, 4.31277), (9.22725, 9.61974))


def yolov1() -> Model:
    net = Darknet(448, 448)
    net.conv(64, 7, 2)
    net.maxpool()
    net.conv(192, 3)
    for widths in ((256, 512), (512, 512, 512, 512, 1024), (1024, 1024)):
        net.maxpool()
        for width in widths:
            net.conv(width // 2)
            net.conv(width, 3)
    for stride in (1, 2, 1, 1):
        net.conv(1024, 3, stride)
    net.local(256)
    net.dropout(0.5)
    return _grid(net, predictors=3)


def yolov1_tiny() -> Model:
    net = Darknet(448, 448)
    tiny_backbone(net, last_stride=2)
    net.conv(256, 3)
    return _grid(net, predictors=2)


def yolov2(size: int = 608, classes: int = 80, anchors: Anchors = COCO_ANCHORS) -> Model:
    net = Darknet(size, size)
    fine = _darknet19(net)
    net.conv(1024, 3)
    coarse = net.conv(1024, 3)
    net.route(fine)
    net.conv(64)
    net.route(net.reorg(), coarse)
    net.conv(1024, 3)
    return _region(net, classes, anchors)


def yolov2_tiny(width: int = 512, classes: int = 80, anchors: Anchors = COCO_ANCHORS) -> Model:
    net = Darknet(416, 416)
    tiny_backbone(net, last_stride=1)
    net.conv(width, 3)
    return _region(net, classes, anchors)


def yolo9000(parents: tuple[int, ...]) -> Model:
    net = Darknet(544, 544)
    _darknet19(net)
    return _region(net, len(parents), TREE_ANCHORS, parents)


def tiny_backbone(net: Darknet, last_stride: int) -> int:
    """Seven 3x3 convolutions between pools; returns the map at stride 16."""
    for width in (16, 32, 64, 128, 256):
        fine = net.conv(width, 3)
        net.maxpool()
    net.conv(512, 3)
    net.maxpool(2, last_stride)
    net.conv(1024, 3)
    return fine


def _darknet19(net: Darknet) -> int:
    """Returns the map at stride 16."""
    net.conv(32, 3)
    for width, squeezes in ((64, 0), (128, 1), (256, 1), (512, 2), (1024, 2)):
        fine = net.at
        net.maxpool()
        net.conv(width, 3)
        for _ in range(squeezes):
            net.conv(width // 2)
            net.conv(width, 3)
    return fine


def _grid(net: Darknet, predictors: int, side: int = 7, classes: int = 20) -> Model:
    net.connected(side * side * (5 * predictors + classes))
    net.grid(side, predictors, classes)
    return net.finish("yolov1", classes, {"coding": "direct", "scoring": "direct"})


def _region(net: Darknet, classes: int, anchors: Anchors, parents: tuple[int, ...] = ()) -> Model:
    net.conv(len(anchors) * (5 + classes), activation="linear", norm=False)
    net.output(classes, [(w * net.stride, h * net.stride) for w, h in anchors], ignore_iou=0.6)
    head = {"coding": "exp", "scoring": "tree" if parents else "softmax", "parents": parents}
    return net.finish("yolo9000" if parents else "yolov2", classes, head)
