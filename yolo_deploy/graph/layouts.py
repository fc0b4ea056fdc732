"""The three shapes that an exported graph's input and output can take."""

from dataclasses import replace

import numpy as np

from yolo_deploy.core.metadata import Layout, ModelInfo
from yolo_deploy.graph.editor import FLOAT, Graph, value
from yolo_deploy.graph.head import PREDICTIONS, corner_boxes, dense_rows
from yolo_deploy.graph.passes import feed_pixels

NMS_ROWS = 10_000
STATIC_NMS_ROWS, STATIC_NMS_ROUNDS = 2048, 16


def finish(
    graph: Graph,
    info: ModelInfo,
    layout: Layout = "fast",
    conf: float = 0.25,
    iou: float = 0.45,
    max_det: int = 300,
) -> ModelInfo:
    """Give a trunk its input and output; return the description of the result."""
    assert info.head is not None
    rows = dense_rows(graph, info.head, info.classes, PREDICTIONS)
    shape: list[int | str] = ["batch", "rows", 5 + info.classes]
    if layout == "fast":
        feed_pixels(graph)
    elif layout == "yolov5":
        rows = graph.rename(rows, "output0")
    else:
        rows = suppress(graph, info.classes, conf, iou, max_det)
        shape = ["batch", max_det, 6]
    graph.outputs = [value(rows, FLOAT, shape)]
    return replace(info, layout=layout, baked_nms=(conf, iou) if layout == "boxes" else None)


def best_rows(graph: Graph, rows: str, scores: str, count: int) -> tuple[str, str]:
    """The `count` rows `[B, count, C]` with the highest `scores` `[B, N]`, and those scores.

    With fewer rows than that, the first is repeated under a score of zero.
    """
    last = graph.op("Sub", graph.slice(graph.op("Shape", scores), 1, 2), 1)
    padded = graph.op("Pad", scores, [0, 0, 0, count])
    outs = [graph.fresh("scores"), graph.fresh("indices")]
    best, indices = graph.multi("TopK", padded, [count], outs=outs, axis=1)
    indices = graph.op("Reshape", graph.op("Min", indices, last), [0, count, 1])
    width = graph.op("Concat", [1, 1], graph.slice(graph.op("Shape", rows), 2, 3), axis=0)
    return graph.op("GatherElements", rows, graph.op("Expand", indices, width), axis=1), best


def best_scores(graph: Graph, rows: str, classes: int) -> str:
    """Each row's objectness times its best class, `[B, N]`."""
    best = graph.reduce("ReduceMax", graph.slice(rows, 5, 5 + classes), 2, keep=True)
    return graph.op("Reshape", graph.op("Mul", best, graph.slice(rows, 4, 5)), [0, -1])


def suppress(
    graph: Graph, classes: int, conf: float, iou: float, max_det: int, static: bool = False
) -> str:
    """Class-aware NMS of each row's best class, padded with zeros to a fixed length.

    `static` avoids the NonMaxSuppression operator, which TensorRT-RTX lacks and which CUDA graphs
    cannot capture.
    """
    count = STATIC_NMS_ROWS if static else NMS_ROWS
    rows, scores = best_rows(graph, PREDICTIONS, best_scores(graph, PREDICTIONS, classes), count)
    boxes, scores = corner_boxes(graph, rows), graph.op("Reshape", scores, [0, count, 1])
    class_ids = graph.op("ArgMax", graph.slice(rows, 5, 5 + classes), axis=2, keepdims=1)
    labels = graph.op("Cast", class_ids, to=FLOAT)
    if static:
        alive = graph.op("Cast", graph.op("Greater", scores, float(conf)), to=FLOAT)
        kept = graph.op("Mul", scores, _survivors(graph, boxes, labels, alive, iou))
    else:
        one_hot = graph.op("Cast", graph.op("Equal", class_ids, np.arange(classes)), to=FLOAT)
        by_class = graph.op("Transpose", graph.op("Mul", one_hot, scores), perm=[0, 2, 1])
        limits = np.array([max_det]), np.array([iou], np.float32), np.array([conf], np.float32)
        chosen = graph.op("NonMaxSuppression", boxes, by_class, *limits)
        places = graph.op("Gather", chosen, [0, 2], axis=1)  # Of image, class and row.
        kept = graph.op(
            "ScatterND", graph.op("Mul", scores, 0.0), places, graph.op("GatherND", scores, places)
        )
    table = graph.op("Concat", boxes, kept, labels, axis=2)
    table, kept = best_rows(graph, table, graph.op("Reshape", kept, [0, -1]), max_det)
    real = graph.op("Cast", graph.op("Greater", kept, 0.0), to=FLOAT)
    return graph.op("Mul", table, graph.op("Reshape", real, [0, max_det, 1]), out="output0")


def _survivors(graph: Graph, boxes: str, labels: str, alive: str, iou: float) -> str:
    """Greedy NMS as the fixed point of matrix products (Cluster-NMS, Zheng et al., 2021).

    Exact unless a chain of boxes, each suppressing the next, is longer than the rounds.
    """

    def across(column: str) -> str:
        return graph.op("Transpose", column, perm=[0, 2, 1])

    shared, sides = [], []
    for axis in (0, 1):
        low, high = graph.slice(boxes, axis, axis + 1), graph.slice(boxes, axis + 2, axis + 3)
        inner = graph.op(
            "Sub", graph.op("Min", high, across(high)), graph.op("Max", low, across(low))
        )
        shared.append(graph.op("Relu", inner))
        sides.append(graph.op("Sub", high, low))
    common, area = graph.op("Mul", *shared), graph.op("Mul", *sides)
    union = graph.op("Sub", graph.op("Add", area, across(area)), common)
    rank = np.arange(STATIC_NMS_ROWS, dtype=np.float32).reshape(1, -1, 1)
    clash = graph.op("Greater", common, graph.op("Mul", union, float(iou)))
    clash = graph.op("And", clash, graph.op("Equal", labels, across(labels)))
    beaten = graph.op("And", clash, graph.op("Greater", rank, rank.reshape(1, 1, -1)))
    beaten, survivors = graph.op("Cast", beaten, to=FLOAT), alive
    for _ in range(STATIC_NMS_ROUNDS):
        free = graph.op("Less", graph.op("MatMul", beaten, survivors), 0.5)
        survivors = graph.op("Mul", alive, graph.op("Cast", free, to=FLOAT))
    return survivors
