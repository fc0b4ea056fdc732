"""The first convolution, recast so that it reads the picture a word at a time, not a byte."""

from dataclasses import replace

import numpy as np

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.geometry import round_up
from yolo_deploy.graph.layers import Conv, Layers
from yolo_deploy.runtimes.fused.arguments import Window

PIXELS = 4
"""The fewest whose colours fill whole words."""
_WORD = 4


def can_widen(layers: Layers, conv: Conv) -> bool:
    """Neighbouring results must be neighbours in memory, and every width a multiple of four."""
    (name, _), *others = conv.outputs
    plain = not others and not conv.residual and name not in layers.homes
    fitting = PIXELS % conv.stride == 0 == max(layers.shrink.values()) % PIXELS
    return conv.source == layers.image and plain and fitting


def widen(conv: Conv) -> tuple[Conv, Window]:
    """Four pixels become one cell, and the results that they lead to become one cell's filters."""
    (filters, colours, size, _), results = conv.weight.shape, PIXELS // conv.stride
    pad, channels = -(-conv.pad // PIXELS), PIXELS * colours
    first = (PIXELS * pad - conv.pad) * colours
    skip = first // _WORD * _WORD
    run = round_up(first - skip + ((results - 1) * conv.stride + size) * colours, 2 * _WORD)
    weight = np.zeros((results, filters, size, run), conv.weight.dtype)
    rows = conv.weight.transpose(0, 2, 3, 1).reshape(filters, size, -1)
    for result in range(results):
        start = first - skip + result * conv.stride * colours
        weight[result, ..., start : start + rows.shape[2]] = rows

    def repeated(values: Array) -> Array:
        return np.tile(values, results)

    wide = replace(
        conv,
        outputs=[(conv.outputs[0][0], results * filters)],
        weight=weight.reshape(results * filters, 1, size, run),
        gain=None if conv.gain is None else repeated(conv.gain),
        bias=repeated(conv.bias),
    )
    across = -(-(skip + run) // channels)
    return wide, Window(
        channels, channels, run, skip, (size, across), (conv.stride, 1), (conv.pad, pad)
    )
