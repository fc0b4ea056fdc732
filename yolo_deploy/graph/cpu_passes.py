"""Rewrites that save a CPU from moving memory. They are applied at load and never stored."""

import numpy as np

from yolo_deploy.graph.editor import (
    FLOAT,
    INT64,
    Graph,
    attributes,
    set_attributes,
    shape_of,
    value,
)
from yolo_deploy.graph.lowering import conv_parameters, is_constant_conv
from yolo_deploy.graph.precision import trunk
from yolo_deploy.graph.session import run_once


def behead(graph: Graph) -> tuple[Graph, list[str]]:
    """What follows the last convolutions as a graph of its own, and the maps that it reads.

    It takes those maps in NHWC, after the inputs of the whole graph.
    """
    inside = {name for node in trunk(graph, ("Conv",)) for name in node.output}
    after = [node for node in graph.nodes() if node.output[0] not in inside]
    read = [*(name for node in after for name in node.input), *(y.name for y in graph.outputs)]
    head, features = graph.copy(), [name for name in dict.fromkeys(read) if name in inside]
    for name in features:
        head.inputs.append(value(cells := f"{name}_nhwc", FLOAT, None))
        head.op("Transpose", cells, perm=[0, 3, 1, 2], out=name)
    return head, features


def resize_by_factors(graph: Graph) -> None:
    """For a fixed input: older exporters give Resize a size, which they compute in the graph."""
    sized = [node for node in graph.nodes() if node.op_type == "Resize" and any(node.input[3:])]
    if not sized:
        return
    probe = graph.copy()
    maps = (name for node in sized for name in (node.input[0], node.output[0]))
    probe.outputs = [value(probe.op("Shape", name), INT64, None) for name in maps]
    pixels = np.zeros([1, *map(int, shape_of(graph.inputs[0])[1:])], np.uint8)
    shapes = run_once(probe, pixels, "the model")
    for node, before, after in zip(sized, shapes[::2], shapes[1::2], strict=True):
        node.input[1:] = ["", graph.constant((after / before).astype(np.float32))]


def interleaved_stem(graph: Graph) -> None:
    """Convolve the pixels as they lie in memory, instead of separating the colours first.

    A BGR picture is also a one-channel picture three times as wide, under a kernel three times
    as wide that moves three times as far.
    """
    for node in graph.nodes():
        source = graph.producers.get(node.input[0])
        if node.op_type != "Conv" or source is None or source.op_type != "Transpose":
            continue
        settings, weight = attributes(node), graph.constants.get(node.input[1])
        plain = settings.get("dilations", [1, 1]) == [1, 1] and {"pads", "strides"} <= set(settings)
        if not plain or weight is None or weight.shape[1] != 3:
            continue
        if attributes(source).get("perm") != [0, 3, 1, 2]:
            continue
        wide = weight.transpose(0, 2, 3, 1).reshape(len(weight), 1, weight.shape[2], -1)
        rows = graph.op("Reshape", source.input[0], [0, 0, 1, -1])
        node.input[0] = graph.op(
            "Reshape", rows, graph.op("Gather", graph.op("Shape", rows), [0, 2, 1, 3])
        )
        node.input[1] = graph.constant(wide)
        set_attributes(
            node,
            kernel_shape=wide.shape[2:],
            strides=np.multiply(settings["strides"], [1, 3]).tolist(),
            pads=np.multiply(settings["pads"], [1, 3, 1, 3]).tolist(),
        )


def convolve_before_upsampling(graph: Graph) -> None:
    """A 1x1 convolution of joined maps is a sum of convolutions of each.

    A part that was upsampled can then be convolved first, on a quarter of the cells.
    """
    channels = _channels(graph)
    for node in graph.nodes():
        joined = graph.producers.get(node.input[0])
        if not is_constant_conv(graph, node) or joined is None or joined.op_type != "Concat":
            continue
        weight, settings = graph.constants[node.input[1]], attributes(node)
        widths = [channels.get(part, 0) for part in joined.input]
        if weight.shape[1:] != (sum(widths), 1, 1) or not all(widths):
            continue
        if settings.get("strides", [1, 1]) != [1, 1] or any(settings.get("pads", ())):
            continue
        if not any(graph.producers[p].op_type == "Resize" for p in joined.input):
            continue
        bias, total = conv_parameters(graph, node)[1], ""
        for part, piece in zip(
            joined.input, np.split(weight, np.cumsum(widths)[:-1], 1), strict=True
        ):
            maker = graph.producers[part]
            nearest = maker.op_type == "Resize" and attributes(maker).get("mode") == b"nearest"
            nearest = nearest and len(maker.input) == 3
            y = graph.op(
                "Conv", maker.input[0] if nearest else part, piece.copy(), bias, **settings
            )
            if nearest:
                y = graph.op("Resize", y, *maker.input[1:], **attributes(maker))
            total, bias = graph.op("Add", y, total) if total else y, np.zeros_like(bias)
        graph.rename(total, node.output[0])


def _channels(graph: Graph) -> dict[str, int]:
    """The channel count of each map that follows from a convolution's."""
    channels = {}
    for node in graph.nodes():
        if node.op_type == "Conv" and node.input[1] in graph.constants:
            channels[node.output[0]] = len(graph.constants[node.input[1]])
        elif node.op_type in ("Mul", "Add", "LeakyRelu", "Relu", "MaxPool", "Resize", "Cast"):
            channels[node.output[0]] = channels.get(node.input[0], 0)
    return channels
