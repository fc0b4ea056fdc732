"""Rewrites that keep a graph's meaning."""

import numpy as np

from yolo_deploy.graph.editor import (
    FLOAT,
    UINT8,
    Graph,
    attributes,
    set_attributes,
    shape_of,
    value,
)


def chain_pools(graph: Graph) -> None:
    """SPP to SPPF: a large max-pool is a small one applied to a medium one's result."""
    for readers in graph.readers().values():
        pools = {}
        for node in readers:
            settings = attributes(node)
            if node.op_type == "MaxPool" and settings["strides"] == [1, 1]:
                size = settings["kernel_shape"][0]
                if (
                    settings["kernel_shape"] == [size] * 2
                    and settings["pads"] == [size / 2 - 0.5] * 4
                ):
                    pools[size] = node
        sizes = sorted(pools)
        for smaller, larger in zip(sizes, sizes[1:], strict=False):  # noqa: RUF007
            step = larger - smaller + 1
            pools[larger].input[0] = pools[smaller].output[0]
            set_attributes(pools[larger], kernel_shape=[step] * 2, pads=[step // 2] * 4)


def takes_pixels(graph: Graph) -> bool:
    return bool(graph.inputs[0].type.tensor_type.elem_type == UINT8)


def feed_pixels(graph: Graph) -> None:
    """Take uint8 BGR `[B, H, W, 3]` instead of float RGB `[B, 3, H, W]` from 0 to 1.

    Where only convolutions read the input, the scale and the channel order go into their weights.
    """
    if takes_pixels(graph):
        return
    name, (batch, _, height, width) = graph.inputs[0].name, shape_of(graph.inputs[0])
    element_type, readers = graph.inputs[0].type.tensor_type.elem_type, graph.readers()
    # TensorRT accepts uint8 only where it is cast first.
    x = graph.op("Transpose", graph.op("Cast", name, to=FLOAT), perm=[0, 3, 1, 2])
    first = readers[name]
    if len(first) == 1 and first[0].op_type == "Cast":
        name, element_type = first[0].output[0], attributes(first[0])["to"]
    if all(
        node.op_type == "Conv"
        and node.input[1] in graph.constants
        and attributes(node).get("group", 1) == 1
        for node in readers[name]
    ):
        for node in readers[name]:
            weight = graph.constants[node.input[1]]
            folded = weight[:, ::-1].astype(np.float32) / 255
            node.input[1] = graph.constant(folded.astype(weight.dtype))
    else:
        x = graph.op("Div", graph.op("Gather", x, [2, 1, 0], axis=1), 255.0)
    if element_type != FLOAT:
        x = graph.op("Cast", x, to=element_type)
    for node in readers[name]:
        node.input[:] = [x if source == name else source for source in node.input]
    graph.inputs[0] = value(graph.inputs[0].name, UINT8, [batch, height, width, 3])


def fix_shape(graph: Graph, batch: int | None, size_wh: tuple[int, int] | None) -> None:
    dims = graph.inputs[0].type.tensor_type.shape.dim
    if batch:
        for tensor in (graph.inputs[0], *graph.outputs):
            for leading in tensor.type.tensor_type.shape.dim[:1]:
                leading.dim_value = batch
    if size_wh:
        height = 1 if takes_pixels(graph) else 2
        dims[height + 1].dim_value, dims[height].dim_value = size_wh
