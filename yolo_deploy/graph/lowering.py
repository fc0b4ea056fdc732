"""Replaces the stored dense head, at load, by the form that suits a device."""

import math

import numpy as np
from onnx import NodeProto

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.candidates import BEST_K
from yolo_deploy.core.metadata import ModelInfo
from yolo_deploy.graph.editor import FLOAT, INT32, Graph, attributes, value
from yolo_deploy.graph.head import cells_xy, decode, raw_name
from yolo_deploy.graph.layouts import best_rows, best_scores

THRESHOLD, BEST, COUNT = "threshold", "best", "count"


def logit_threshold(conf: float) -> Array:
    """A little below the logit of `conf`, so that rounding cannot lose a row."""
    conf = min(conf, 1 - 1e-4)
    return np.array([math.log(conf / (1 - conf)) - 1e-2 if conf > 0 else -np.inf], np.float32)


def output_convs(graph: Graph, info: ModelInfo) -> list[NodeProto] | None:
    """Each level's last convolution, if all are plain 1x1 ones that a row can be computed from."""
    if info.head is None or info.head.coding == "direct" or info.layout == "boxes":
        return None
    convs = []
    for level in range(len(info.head.levels)):
        node = graph.producers.get(raw_name(level))
        while node is not None and node.op_type == "Cast":
            node = graph.producers.get(node.input[0])
        if node is None or not is_constant_conv(graph, node):
            return None
        settings = attributes(node)
        if (*settings["kernel_shape"], *settings["strides"], settings["group"]) != (1,) * 5:
            return None
        convs.append(node)
    return convs


def is_constant_conv(graph: Graph, node: NodeProto) -> bool:
    return node.op_type == "Conv" and all(
        name in graph.constants for name in node.input[1:] if name
    )


def conv_parameters(graph: Graph, conv: NodeProto) -> tuple[Array, Array]:
    weight = graph.constants[conv.input[1]]
    if any(conv.input[2:]):
        return weight, graph.constants[conv.input[2]]
    return weight, np.zeros(len(weight), weight.dtype)


def objectness_first(graph: Graph, info: ModelInfo) -> bool:
    """For a CPU and one image: compute boxes and classes only where objectness passes.

    A score is objectness times a class probability, so this is exact at any threshold. The graph
    gains the input `threshold` (see `logit_threshold`) and returns rows `[1, n, 5 + classes]`.
    Says whether the head allowed it.
    """
    if info.head is None or (convs := output_convs(graph, info)) is None:
        return False
    rows, width = [], 5 + info.classes
    for conv, level in zip(convs, info.head.levels, strict=True):
        (weight, bias), features = conv_parameters(graph, conv), conv.input[0]
        anchors, channels = len(level.anchors_wh), weight.shape[1]
        objectness = graph.op("Conv", features, weight[4::width].copy(), bias[4::width].copy())
        best = graph.reduce("ReduceMax", graph.op("Reshape", objectness, [anchors, -1]), 0)
        # Not-less rather than greater, so that NaN comes through and is noticed.
        passing = graph.op("NonZero", graph.op("Not", graph.op("Less", best, THRESHOLD)))
        positions = graph.op("Reshape", passing, [-1])
        by_cell = graph.op("Transpose", features, perm=[0, 2, 3, 1])
        picked = graph.op("Gather", graph.op("Reshape", by_cell, [-1, channels]), positions)
        logits = graph.op("Gemm", picked, weight.reshape(-1, channels), bias, transB=1)
        logits = graph.op("Reshape", logits, [-1, anchors, width])
        cells = graph.op("Reshape", cells_xy(graph, positions, objectness), [-1, 1, 2])
        decoded = decode(graph, logits, cells, (anchors, 2), level, info.head, info.classes)
        rows.append(graph.op("Reshape", decoded, [1, -1, width]))
    graph.inputs.append(value(THRESHOLD, FLOAT, [1]))
    graph.outputs = [value(graph.op("Concat", *rows, axis=1), FLOAT, [1, "rows", width])]
    return True


def best_k(graph: Graph, info: ModelInfo) -> bool:
    """For a GPU: a list of fixed length, which a CUDA graph can capture.

    The graph gains the input `threshold` (a score) and returns `best` `[B, K, 5 + classes]`,
    sorted by score, and `count` `[B]`, how many rows passed in all. Says whether the
    layout allowed.
    """
    if info.layout not in ("fast", "yolov5"):
        return False
    dense = graph.op("Cast", graph.outputs[0].name, to=FLOAT)
    scores = best_scores(graph, dense, info.classes)
    failing = graph.op("Less", scores, THRESHOLD)
    count = graph.reduce("ReduceSum", graph.op("Cast", graph.op("Not", failing), to=INT32), 1)
    rows, _ = best_rows(graph, dense, scores, BEST_K)
    graph.inputs.append(value(THRESHOLD, FLOAT, [1]))
    graph.outputs = [
        value(graph.rename(rows, BEST), FLOAT, ["batch", BEST_K, 5 + info.classes]),
        value(graph.rename(count, COUNT), INT32, ["batch"]),
    ]
    return True
