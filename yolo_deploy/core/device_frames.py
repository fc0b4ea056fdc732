"""Frames that are already in GPU memory."""

from typing import Any

from yolo_deploy.core.errors import InputError
from yolo_deploy.core.images import check_pixels

_DLPACK_CUDA = 2


def on_gpu(frame: Any) -> bool:
    if hasattr(frame, "__dlpack_device__"):
        return bool(frame.__dlpack_device__()[0] == _DLPACK_CUDA)
    return hasattr(frame, "__cuda_array_interface__")


def checked(frame: Any) -> Any:
    shape = tuple(frame.shape)
    if len(shape) != 3 or shape[2] != 3 or "uint8" not in str(frame.dtype):
        raise InputError(
            f"a frame on the GPU must be uint8, height x width x BGR; got {frame.dtype} {shape}"
        )
    check_pixels((shape[1], shape[0]), "GPU frame")
    return frame
