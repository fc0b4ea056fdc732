"""Verified exports and fast inference for YOLO detectors."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from yolo_deploy.core.errors import CheckError, InputError, YoloDeployError

if TYPE_CHECKING:
    from yolo_deploy.core.detections import Detections
    from yolo_deploy.core.images import decode_picture
    from yolo_deploy.detector import Detector

__version__ = "0.1.0"
__all__ = [
    "CheckError",
    "Detections",
    "Detector",
    "InputError",
    "YoloDeployError",
    "decode_picture",
]

# Imported on first use, so that `yolo-deploy --help` loads neither NumPy nor OpenCV.
_HOMES = {
    "Detections": "yolo_deploy.core.detections",
    "Detector": "yolo_deploy.detector",
    "decode_picture": "yolo_deploy.core.images",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
