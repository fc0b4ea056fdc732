"""Each YOLO version's own target assignment and loss."""

from yolo_deploy.core.metadata import ModelInfo
from yolo_deploy.training.losses.anchored import AnchorLoss, RegionLoss
from yolo_deploy.training.losses.common import Loss
from yolo_deploy.training.losses.yolov1 import GridLoss
from yolo_deploy.training.losses.yolov5 import Yolov5Loss
from yolo_deploy.training.settings import Hyper

_LOSSES: dict[str, type[Loss]] = {
    "yolov1": GridLoss,
    "yolov2": RegionLoss,
    "yolo9000": RegionLoss,
    "yolov3": AnchorLoss,
    "yolov4": AnchorLoss,
    "yolov5": Yolov5Loss,
}


def loss_for(info: ModelInfo, hyper: Hyper) -> Loss:
    return _LOSSES[info.family](info, hyper)
