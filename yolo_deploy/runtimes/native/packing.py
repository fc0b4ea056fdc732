"""Chooses each convolution's kernel, and lays its weights out in the order that it reads them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.errors import UnavailableError
from yolo_deploy.core.geometry import round_up
from yolo_deploy.graph.layers import Conv
from yolo_deploy.runtimes.native import kernels
from yolo_deploy.runtimes.native.arithmetic import DEPTH_STEP
from yolo_deploy.runtimes.native.compiler import Processor, address_of
from yolo_deploy.runtimes.native.records import LINE, Variant
from yolo_deploy.runtimes.native.storage import Storage
from yolo_deploy.runtimes.native.winograd import Tiling

_BLOCKS = {16: ((6, 4), (8, 3), (12, 2), (5, 5), (12, 1)), 8: ((6, 2), (4, 3), (12, 1))}
"""Rows and vectors that fill the registers, for each number of lanes; the best first."""
_UNSATURATED = 64
"""Without VNNI, pairs of products are added in 16 bits, which larger weights could overflow."""


@dataclass(frozen=True)
class Packed:
    kernel: int
    variant: Variant
    tiling: Tiling | None
    depths: list[int]
    """The bytes that each tap reads."""
    weights: Array
    """`[panels, bytes]`"""
    bias: Array
    gain: Array


def aligned(shape: tuple[int, ...], dtype: Any) -> Array:
    """Zeros that start on a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + LINE, np.uint8)
    return np.ndarray(shape, dtype, memory.data, -memory.ctypes.data % LINE)


def pack_conv(step: Conv, storage: Storage, cpu: Processor, tiling: Tiling | None) -> Packed:
    size, (scale, zero) = storage.size(step.source), storage.grid(step.source)
    if (integer := size == 1) != (step.gain is not None):
        raise UnavailableError(f"this runtime has no kernel for int8 Conv of float {step.source}")
    if integer and not cpu.vnni and np.abs(step.weight.astype(int)).max() > _UNSATURATED:
        raise UnavailableError("without VNNI, the native runtime needs INT8 exported for a CPU")
    taps = _taps(step, storage, cpu.lanes if tiling else DEPTH_STEP // size)
    weight = np.concatenate(taps, 1).astype(np.int8 if integer else np.float32, copy=False)
    gain = np.ones(len(weight)) if step.gain is None else step.gain.astype(np.float64) * scale
    bias = step.bias - gain * zero * weight.sum(1) if zero else step.bias

    pieces, filters = [], 0
    for name, _ in step.outputs:
        pieces.append(filters + storage.places(name))
        filters += storage.width(name)
    weight, bias, gain = (
        _scattered(x, np.hstack(pieces), filters, 0) for x in (weight, bias, gain)
    )
    rows, vectors = next(b for b in _BLOCKS[cpu.lanes] if filters % (b[1] * cpu.lanes) == 0)
    variant = Variant(rows, vectors, step.activation, integer, mixed=bool(storage.layers.scales))
    kernel, settings = (kernels.winograd, [tiling]) if tiling else (kernels.direct, [])
    return Packed(
        kernel=address_of(kernel, cpu, variant, *settings),
        variant=variant,
        tiling=tiling,
        depths=[tap.shape[1] * size for tap in taps],
        weights=_panels(weight, vectors * cpu.lanes, tiling),
        bias=bias.astype(np.float32),
        gain=gain.astype(np.float32),
    )


def _panels(weight: Array, width: int, tiling: Tiling | None) -> Array:
    """For each four bytes of depth, those of all a panel's `width` filters lie side by side."""
    words = np.ascontiguousarray(weight).view(np.int32).reshape(len(weight) // width, width, -1)
    words = words.transpose(0, 2, 1)
    if tiling:
        transform = np.kron(tiling.filters, tiling.filters).astype(np.float32)
        by_tap = words.reshape(len(words), 9, -1).view(np.float32)
        panels = aligned((len(words), len(transform), by_tap.shape[2]), np.float32)
        np.matmul(transform, by_tap, out=panels)
    else:
        panels = aligned(words.shape, np.int32)
        panels[:] = words
    return panels.reshape(len(words), -1).view(np.uint8)


def _taps(step: Conv, storage: Storage, multiple: int) -> list[Array]:
    """`[filters, depth]` for each tap, with zeros against the padding among the channels."""
    layers, weight = storage.layers, step.weight
    if step.source == layers.image:  # A row of the window lies in one piece.
        rows = weight.transpose(2, 0, 3, 1).reshape(weight.shape[2], len(weight), -1)
        parts = [(row, np.arange(row.shape[1])) for row in rows]
    elif coarse := layers.coarse.get(step.source):
        halves = np.split(weight[..., 0, 0], [layers.channels[coarse]], 1)
        parts = [*zip(halves, map(storage.places, (coarse, step.source)), strict=True)]
    else:
        places = storage.places(step.source)
        parts = [(weight[:, :, y, x], places) for y, x in np.ndindex(weight.shape[2:])]
    return [_scattered(part, at, round_up(at[-1] + 1, multiple), 1) for part, at in parts]


def _scattered(values: Array, places: Array, length: int, axis: int) -> Array:
    if len(places) == length:
        return values
    wide = np.zeros((*values.shape[:axis], length, *values.shape[axis + 1 :]), values.dtype)
    wide.swapaxes(0, axis)[places] = values.swapaxes(0, axis)
    return wide
