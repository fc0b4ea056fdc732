"""FP16 in the graph's own types, because TensorRT 11 has no precision flags."""

import numpy as np
from onnx import NodeProto, helper, numpy_helper, shape_inference

from yolo_deploy.core.errors import InputError
from yolo_deploy.core.metadata import Precision
from yolo_deploy.graph.editor import FLOAT, HALF, Graph, attributes, set_attributes

_HEAVY = ("Conv", "Gemm")
_INTEGER_OPS = frozenset(
    {"QLinearConv", "QLinearMatMul", "ConvInteger", "MatMulInteger", "DynamicQuantizeLinear"}
)


def integer_ops(graph: Graph) -> list[str]:
    """The graph's quantised operators that only CPU runtimes have."""
    return sorted(_INTEGER_OPS.intersection(node.op_type for node in graph.producers.values()))


def precision_of(graph: Graph) -> Precision:
    kinds = {node.op_type for node in graph.producers.values()}
    if "QuantizeLinear" in kinds or integer_ops(graph):
        return "int8"
    halves = any(
        array.dtype == np.float16 and array.ndim == 4 for array in graph.constants.values()
    )
    return "fp16" if halves else "fp32"


def trunk(graph: Graph, kinds: tuple[str, ...] = _HEAVY) -> list[NodeProto]:
    """The network proper: everything up to its last convolutions, and none of the decoding."""
    ends = []
    for node in graph.nodes():
        weight = graph.constants.get(node.input[1]) if node.op_type in _HEAVY else None
        # YOLOv8's box decoder takes an expectation by a convolution with the weights 0, 1, 2...
        decoding = weight is not None and np.array_equal(weight.ravel(), range(weight.shape[1]))
        if node.op_type in kinds and not decoding:
            ends.append(node.output[0])
    return graph.ancestors(ends)


def to_half(graph: Graph) -> None:
    """Run the trunk in FP16. Inputs, outputs and decoding keep their types."""
    floats = _floats(graph)
    inside, readers = trunk(graph), graph.readers()
    members, exported = {id(node) for node in inside}, {output.name for output in graph.outputs}
    halves: dict[str, str] = {}
    for node in inside:
        # Resize's scales are FP32 whatever the data is.
        for at, name in enumerate(node.input[:1] if node.op_type == "Resize" else node.input):
            if name in graph.constants and graph.constants[name].dtype == np.float32:
                node.input[at] = _half_constant(graph, name)
            elif name in floats:
                if name not in halves:
                    halves[name] = graph.op("Cast", name, to=HALF)
                node.input[at] = halves[name]
        if node.op_type == "Cast" and attributes(node)["to"] == FLOAT:
            set_attributes(node, to=HALF)
        for name in floats.intersection(() if node.op_type == "ConstantOfShape" else node.output):
            halves[name] = name
            if name in exported or any(id(reader) not in members for reader in readers[name]):
                halves[name] = graph.rename(name, f"{name}_half")
                graph.op("Cast", halves[name], to=FLOAT, out=name)


def _floats(graph: Graph) -> set[str]:
    inferred = shape_inference.infer_shapes(graph.to_model()).graph
    tensors = *inferred.value_info, *inferred.input, *inferred.output
    return {tensor.name for tensor in tensors if tensor.type.tensor_type.elem_type == FLOAT}


def _half_constant(graph: Graph, name: str) -> str:
    array = graph.constants[name]
    if np.abs(array).max(initial=0) > np.finfo(np.float16).max:
        raise InputError(f"a weight of {np.abs(array).max():.3g} does not fit FP16; use fp32")
    return graph.constant(array.astype(np.float16))


def simulate_half(graph: Graph) -> None:
    """Widen an FP16 graph, but round each layer's result as a GPU would, overflow included."""
    widen(graph)
    floats = _floats(graph)
    for node in trunk(graph):
        if node.op_type in (*_HEAVY, "Mul", "Add", "LeakyRelu") and node.output[0] in floats:
            exact = graph.rename(name := node.output[0], graph.fresh(name))
            graph.op("Cast", graph.op("Cast", exact, to=HALF), to=FLOAT, out=name)


def widen(graph: Graph) -> None:
    """Compute an FP16 graph in FP32, as CPUs do anyway, without casts between the layers."""
    for name, array in graph.constants.items():
        if array.dtype == np.float16:
            graph.constants[name] = array.astype(np.float32)
    for node in graph.nodes():
        for entry in node.attribute:
            if node.op_type == "Cast" and entry.name == "to" and entry.i == HALF:
                entry.i = FLOAT
            elif entry.t.data_type == HALF:
                wide = numpy_helper.to_array(entry.t).astype(np.float32)
                entry.CopyFrom(helper.make_attribute(entry.name, numpy_helper.from_array(wide)))
    for tensor in (*graph.inputs, *graph.outputs):
        if tensor.type.tensor_type.elem_type == HALF:
            tensor.type.tensor_type.elem_type = FLOAT
