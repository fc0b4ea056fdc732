"""The three shapes that an exported graph's input and output can take."""

from dataclasses import replace

import numpy as np

from yolo_deploy.core.candidates import BEST_K
from yolo_deploy.core.metadata import Layout, ModelInfo
from yolo_deploy.graph.editor import FLOAT, Graph, value
from yolo_deploy.graph.head import PREDICTIONS, corner_boxes, dense_rows
from yolo_deploy.graph.passes import feed_pixels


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
        rows = _suppress(graph, rows, info.classes, conf, iou, max_det)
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


def _suppress(graph: Graph, rows: str, classes: int, conf: float, iou: float, max_det: int) -> str:
    """Class-aware NMS of each row's best class, padded with zeros to a fixed length."""
    rows, scores = best_rows(graph, rows, best_scores(graph, rows, classes), BEST_K)
    boxes, scores = corner_boxes(graph, rows), graph.op("Reshape", scores, [0, BEST_K, 1])
    class_ids = graph.op("ArgMax", graph.slice(rows, 5, 5 + classes), axis=2, keepdims=1)
    one_hot = graph.op("Cast", graph.op("Equal", class_ids, np.arange(classes)), to=FLOAT)
    by_class = graph.op("Transpose", graph.op("Mul", one_hot, scores), perm=[0, 2, 1])
    limits = np.array([max_det]), np.array([iou], np.float32), np.array([conf], np.float32)
    chosen = graph.op("NonMaxSuppression", boxes, by_class, *limits)
    places = graph.op("Gather", chosen, [0, 2], axis=1)  # Image and row, of image, class and row.
    kept = graph.op("GatherND", scores, places)
    kept = graph.op("ScatterND", graph.op("Mul", scores, 0.0), places, kept)
    table = graph.op("Concat", boxes, kept, graph.op("Cast", class_ids, to=FLOAT), axis=2)
    table, kept = best_rows(graph, table, graph.op("Reshape", kept, [0, -1]), max_det)
    real = graph.op("Cast", graph.op("Greater", kept, 0.0), to=FLOAT)
    return graph.op("Mul", table, graph.op("Reshape", real, [0, max_det, 1]), out="output0")
