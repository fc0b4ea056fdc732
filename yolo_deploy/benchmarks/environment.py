"""The hardware and versions that a figure was measured on."""

import platform
from typing import Any

from yolo_deploy import __version__
from yolo_deploy.core import machine
from yolo_deploy.core.parallel import cores

_PACKAGES = (
    *("numpy", "opencv-python-headless", "opencv-python", "onnxruntime", "onnxruntime-gpu"),
    *("llvmlite", "openvino", "torch", "triton", "tensorrt", "tensorrt-rtx-cu13"),
)


def environment() -> dict[str, Any]:
    versions = {name: found for name in _PACKAGES if (found := machine.version(name))}
    return {
        "hardware": {
            "cpu": machine.cpu(),
            "cores": cores(),
            "gpus": [str(gpu) for gpu in machine.gpus()],
        },
        "versions": {"yolo-deploy": __version__, "python": platform.python_version(), **versions},
    }
