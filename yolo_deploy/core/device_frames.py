"""Frames that are already in GPU memory, whichever library made them."""

import ctypes
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.errors import InputError
from yolo_deploy.core.geometry import Placement
from yolo_deploy.core.images import check_pixels

DEFAULT_STREAM = 1
"""CUDA's legacy default stream, as the driver and both protocols number it."""
_DLPACK_CUDA = (2, 13)  # Plain and managed memory.
_DLPACK_KINDS = {0: "int", 1: "uint", 2: "float"}
_capsule_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _DlTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("kind", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


@dataclass(frozen=True, eq=False)
class DeviceFrame:
    """uint8 BGR `[H, W, 3]`, ready once `stream` has done what it has been given."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    stream: int
    owner: Any
    """Keeps the memory alive."""

    def __post_init__(self) -> None:
        check_pixels((self.shape[1], self.shape[0]), "GPU frame")

    def span(self) -> tuple[int, int]:
        """The lowest address, and the bytes from there to the highest."""
        reaches = [(side - 1) * step for side, step in zip(self.shape, self.strides, strict=True)]
        return self.address + sum(min(0, r) for r in reaches), sum(map(abs, reaches)) + 1

    def copied_to(self, start: int, owner: Any) -> "DeviceFrame":
        """The same frame, in a copy of its span."""
        return replace(self, address=start + self.address - self.span()[0], owner=owner)


def recognised(image: Any) -> Any:
    """A `DeviceFrame` for an array on a GPU; anything else as it is.

    Call it in the thread that made the array: libraries keep their current stream by thread.
    """
    if isinstance(image, np.ndarray):
        return image
    if hasattr(image, "__dlpack_device__"):
        if image.__dlpack_device__()[0] not in _DLPACK_CUDA:
            return image
        try:
            return _from_dlpack(image.__dlpack__(stream=DEFAULT_STREAM))
        except BufferError:  # PyTorch exports only from its current GPU.
            if not hasattr(image, "__cuda_array_interface__"):
                raise
    if (interface := getattr(image, "__cuda_array_interface__", None)) is None:
        return image
    layout = np.dtype(interface["typestr"]).name, interface["shape"], interface.get("strides")
    return _frame(interface["data"][0], *layout, interface.get("stream") or DEFAULT_STREAM, image)


def letterbox_table(frames: Sequence[DeviceFrame], placements: Sequence[Placement]) -> Array:
    """For the resizing kernel, a row of ten int64 for each frame."""
    rows = [
        (frame.address, *frame.strides, *place.source_wh, *place.resized_wh, *place.offset_xy)
        for frame, place in zip(frames, placements, strict=True)
    ]
    return np.array(rows, np.int64)


def _from_dlpack(capsule: Any) -> DeviceFrame:
    """The capsule is only read, so it frees its tensor when the frame lets go of it."""
    tensor = _DlTensor.from_address(_capsule_address(capsule, b"dltensor"))
    kind = _DLPACK_KINDS.get(tensor.kind, "bits")
    dtype = f"{kind}{tensor.bits}" + f"x{tensor.lanes}" * (tensor.lanes != 1)
    shape, strides = (
        side[: tensor.ndim] if side else () for side in (tensor.shape, tensor.strides)
    )
    address = (tensor.data or 0) + tensor.byte_offset
    return _frame(address, dtype, shape, strides, DEFAULT_STREAM, capsule)


def _frame(
    address: int, dtype: str, shape: Any, strides: Any, stream: int, owner: Any
) -> DeviceFrame:
    shape = tuple(map(int, shape))
    if dtype != "uint8" or len(shape) != 3 or shape[2] != 3:
        raise InputError(
            f"a frame on the GPU must be uint8, height x width x BGR; got {dtype} {shape}"
        )
    steps = tuple(map(int, strides or (math.prod(shape[1:]), 3, 1)))
    return DeviceFrame(int(address), shape, steps, int(stream), owner)
