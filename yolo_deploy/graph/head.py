"""Box decoding as ONNX nodes, always in FP32."""

import numpy as np

from yolo_deploy.core.geometry import next_power_of_two
from yolo_deploy.core.metadata import Head, Level
from yolo_deploy.core.tree import WordTree
from yolo_deploy.graph.editor import FLOAT, Graph

INPUT = "images"
PREDICTIONS = "predictions"
"""Dense decoded rows, `[B, N, 5 + classes]`, in every layout."""


def raw_name(level: int) -> str:
    """The tensor that holds a level's raw map. Runtimes cut the graph there."""
    return f"head{level}"


def dense_rows(graph: Graph, head: Head, classes: int, out: str) -> str:
    """Decode every row of every level, in the reference's order."""
    rows = []
    for index, level in enumerate(head.levels):
        raw, anchors = raw_name(index), len(level.anchors_wh)
        logits = graph.op("Reshape", raw, [0, anchors, 5 + classes, -1])
        logits = graph.op("Transpose", logits, perm=[0, 1, 3, 2])
        count = graph.op("Mul", dimension(graph, raw, 2), dimension(graph, raw, 3))
        cells = cells_xy(graph, graph.op("Range", 0, count, 1), raw)
        decoded = decode(graph, logits, cells, (anchors, 1, 2), level, head, classes)
        rows.append(graph.op("Reshape", decoded, [0, -1, 5 + classes]))
    return graph.op("Concat", *rows, axis=1, out=out)


def dimension(graph: Graph, x: str, axis: int) -> str:
    return graph.op("Gather", graph.op("Shape", x), axis)


def cells_xy(graph: Graph, positions: str, like: str) -> str:
    """Flat positions `[n]` in the map `like`, as float columns and rows `[n, 2]`."""
    width, positions = dimension(graph, like, 3), graph.op("Reshape", positions, [-1, 1])
    y = graph.op("Div", positions, width)
    x = graph.op("Sub", positions, graph.op("Mul", y, width))
    return graph.op("Cast", graph.op("Concat", x, y, axis=1), to=FLOAT)


def decode(
    graph: Graph,
    logits: str,
    cells: str,
    anchor_shape: tuple[int, ...],
    level: Level,
    head: Head,
    classes: int,
) -> str:
    """`[..., 5 + classes]` logits to rows. `cells` and the anchors broadcast against them."""
    anchors = np.array(level.anchors_wh, np.float32).reshape(anchor_shape)
    squashed = logits if head.coding == "direct" else graph.op("Sigmoid", logits)
    xy = graph.op("Mul", graph.slice(squashed, 0, 2), float(level.scale_xy))
    xy = graph.op("Add", xy, graph.op("Sub", cells, (level.scale_xy - 1) / 2))
    if head.coding == "exp":
        wh = graph.op("Exp", graph.slice(logits, 2, 4))
    else:
        root = graph.slice(squashed, 2, 4)
        wh = graph.op("Mul", root, root)
        anchors = anchors * (4 if head.coding == "squared" else 1)
    columns = [graph.op("Mul", xy, float(level.stride)), graph.op("Mul", wh, anchors)]
    if head.scoring in ("sigmoid", "direct"):
        columns.append(graph.slice(squashed, 4, 5 + classes))
    else:
        scores = graph.slice(logits, 5, 5 + classes)
        if head.scoring == "tree":
            scores = _tree_probabilities(graph, scores, WordTree(head.parents))
        else:
            scores = graph.op("Softmax", scores, axis=-1)
        columns += [graph.slice(squashed, 4, 5), scores]
    return graph.op("Concat", *columns, axis=-1)


def corner_boxes(graph: Graph, rows: str) -> str:
    centres, halves = graph.slice(rows, 0, 2), graph.op("Mul", graph.slice(rows, 2, 4), 0.5)
    low, high = graph.op("Sub", centres, halves), graph.op("Add", centres, halves)
    return graph.op("Concat", low, high, axis=-1)


def _tree_probabilities(graph: Graph, logits: str, tree: WordTree) -> str:
    """A softmax within each group of siblings, multiplied along each class's path.

    Groups are padded to a power of two, so a few softmaxes cover thousands of groups.
    """
    classes, shape = len(tree.parents), graph.op("Shape", logits)
    flat = graph.op("Reshape", logits, [-1, classes])
    flat = graph.op("Pad", flat, [0, 0, 0, 1], -1e30)
    widths = np.array([next_power_of_two(len(group)) for group in tree.members])
    parts, layout = [], []
    for width in np.unique(widths):
        groups = (tree.members[index] for index in np.flatnonzero(widths == width))
        table = np.array([[*group, *[classes] * (width - len(group))] for group in groups])
        shares = graph.op("Softmax", graph.op("Gather", flat, table, axis=1), axis=-1)
        parts.append(graph.op("Reshape", shares, [-1, table.size]))
        layout.append(table.ravel())
    order = np.argsort(np.concatenate(layout), kind="stable")[:classes]
    shares = graph.op("Gather", graph.op("Concat", *parts, axis=1), order, axis=1)
    shares = graph.op("Pad", shares, [0, 0, 0, 1], 1.0)
    for jump in tree.jumps():
        shares = graph.op("Mul", shares, graph.op("Gather", shares, jump, axis=1))
    return graph.op("Reshape", graph.slice(shares, 0, classes), shape)
