"""3x3 convolutions with a quarter of the multiplications, for ONNX Runtime on a CPU.

Its direct kernels run at the processor's peak already, so only doing less is faster. This is
Winograd's F(4x4, 3x3) (Lavin and Gray, 2016) in standard operators: cut the map into overlapping
6x6 tiles, transform them, multiply 36 matrices, and transform back into 4x4 tiles.
"""

from typing import NamedTuple

import numpy as np
from onnx import NodeProto

from yolo_deploy.graph.editor import Graph, attributes
from yolo_deploy.graph.head import dimension
from yolo_deploy.graph.lowering import conv_parameters

FEWEST_CHANNELS = 64
CHANNELS_PER_STRIDE = 8
"""Below either, the transforms cost more than they save: every layer of yolov5n, none of yolov5s
past its first stage (640x384, two AVX2 cores)."""
MOST_BYTES = 400 * 1024**2
"""Transformed weights are four times the size; the layers that gain most go first."""
_COARSE = 32
_SPATIAL = frozenset(
    {
        "Conv",
        "MaxPool",
        "Resize",
        "Concat",
        "Split",
        "Add",
        "Mul",
        "LeakyRelu",
        "Relu",
        "Cast",
        "Transpose",
    }
)
_INPUT = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ],
    np.float32,
)
_KERNEL = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_OUTPUT = np.array(
    [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]], np.float32
)


class _Tiling(NamedTuple):
    cells: str
    """For each of a tile's 36 places and each tile, the map's flat cell; past the last
    for padding."""
    order: str
    """`[1, H, W]`: where each cell's result is, among 16 places by tiles."""


def use_winograd(graph: Graph) -> None:
    """For FP32 graphs that take one image."""
    strides, budget = _strides(graph), MOST_BYTES
    tilings: dict[float, _Tiling] = {}
    suited = [node for node in graph.nodes() if node.output[0] in strides and _suits(graph, node)]
    for node in sorted(suited, key=lambda node: strides[node.output[0]]):
        if (
            min(graph.constants[node.input[1]].shape[:2])
            < CHANNELS_PER_STRIDE * strides[node.output[0]]
        ):
            continue
        if (budget := budget - 4 * graph.constants[node.input[1]].nbytes) < 0:
            return
        if (stride := strides[node.output[0]]) not in tilings:
            tilings[stride] = _tiling(graph, node.input[0])
        _rewrite(graph, node, tilings[stride], coarse=stride >= _COARSE)


def _suits(graph: Graph, node: NodeProto) -> bool:
    weight = graph.constants.get(node.input[1]) if node.op_type == "Conv" else None
    if weight is None or weight.shape[2:] != (3, 3) or min(weight.shape[:2]) < FEWEST_CHANNELS:
        return False
    plain = {"strides": [1, 1], "dilations": [1, 1], "group": 1}
    settings = plain | attributes(node)
    return settings.get("pads") == [1] * 4 and all(settings[key] == plain[key] for key in plain)


def _strides(graph: Graph) -> dict[str, float]:
    """How many input pixels a cell of each map spans, as far as that can be followed."""
    strides = {graph.inputs[0].name: 1.0}
    for node in graph.nodes():
        known = [strides[name] for name in node.input if name in strides]
        by_channel = node.op_type == "Slice" and graph.constants[node.input[3]].tolist() == [1]
        if not known or not (node.op_type in _SPATIAL or by_channel):
            continue
        step = attributes(node).get("strides", [1])[0]
        if node.op_type == "Resize":
            step = 1 / graph.constants[node.input[2]][2]
        strides.update(dict.fromkeys(node.output, float(known[0] * step)))
    return strides


def _tiling(graph: Graph, like: str) -> _Tiling:
    height, width = dimension(graph, like, 2), dimension(graph, like, 3)
    past = graph.op("Mul", height, width)
    places, quarters, remainders, counts = [], [], [], []
    for side, step, spread in ((height, width, (6, 1, 1, 1)), (width, 1, (1, 6, 1, 1))):
        shape = [-1, 1] if side is height else [-1]
        starts = graph.op("Reshape", graph.op("Range", 0, side, 4), shape)
        at = graph.op("Add", starts, np.arange(-1, 5).reshape(spread))
        outside = graph.op("Or", graph.op("Less", at, 0), graph.op("GreaterOrEqual", at, side))
        places.append(graph.op("Where", outside, past, graph.op("Mul", at, step)))
        cell = graph.op("Reshape", graph.op("Range", 0, side, 1), shape)
        quarters.append(graph.op("Div", cell, 4))
        remainders.append(graph.op("Mod", cell, 4))
        counts.append(graph.op("Div", graph.op("Add", side, 3), 4))
    tiles = graph.op("Mul", *counts)
    by_row = graph.op(
        "Add",
        graph.op("Mul", remainders[0], graph.op("Mul", tiles, 4)),
        graph.op("Mul", quarters[0], counts[1]),
    )
    by_column = graph.op("Add", graph.op("Mul", remainders[1], tiles), quarters[1])
    order = graph.op("Unsqueeze", graph.op("Add", by_row, by_column), [0])
    return _Tiling(graph.op("Min", graph.op("Add", *places), past), order)


def _rewrite(graph: Graph, node: NodeProto, tiling: _Tiling, coarse: bool) -> None:
    weight, bias = conv_parameters(graph, node)
    filters, channels = weight.shape[:2]
    cells = graph.op(
        "Reshape", graph.op("Transpose", node.input[0], perm=[0, 2, 3, 1]), [-1, channels]
    )
    cells = graph.op("Concat", cells, np.zeros((1, channels), np.float32), axis=0)
    tiles = graph.op("Gather", cells, tiling.cells)
    for shape in ([6, -1], [6, 6, -1]):
        tiles = graph.op("MatMul", _INPUT, graph.op("Reshape", tiles, shape))
    tiles = graph.op("Reshape", tiles, [36, -1, channels])
    taps = weight.reshape(filters, channels, 9).transpose((2, 0, 1) if coarse else (2, 1, 0))
    kernels = np.tensordot(np.kron(_KERNEL, _KERNEL).astype(np.float32), taps, 1)
    # The right-hand matrix is repacked on every run, so the smaller one goes there.
    pair = (kernels, graph.op("Transpose", tiles, perm=[0, 2, 1])) if coarse else (tiles, kernels)
    products = graph.op("Reshape", graph.op("MatMul", *pair), [36, -1])
    y = graph.op("MatMul", np.kron(_OUTPUT, _OUTPUT), products)
    if coarse:
        y = graph.op("Transpose", graph.op("Reshape", y, [16, filters, -1]), perm=[0, 2, 1])
    y = graph.op(
        "Gather", graph.op("Add", graph.op("Reshape", y, [-1, filters]), bias), tiling.order
    )
    graph.op("Transpose", y, perm=[0, 3, 1, 2], out=node.output[0])
