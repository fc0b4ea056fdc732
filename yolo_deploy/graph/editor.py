"""An ONNX graph in a form that is easy to extend and rewire."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import NodeProto, ValueInfoProto, helper, numpy_helper

from yolo_deploy.core.arrays import Array

OPSET = 17
FLOAT, HALF = onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16
UINT8, INT32, INT64 = onnx.TensorProto.UINT8, onnx.TensorProto.INT32, onnx.TensorProto.INT64

Operand: TypeAlias = str | float | Sequence[int] | Array
"""A tensor's name, or a constant: a float becomes float32 and integers become int64."""
Shape: TypeAlias = Sequence[int | str]


class Graph:
    """Nodes may be added in any order; `to_model` sorts them and drops what is unused."""

    def __init__(self, model: onnx.ModelProto | None = None) -> None:
        source = (model or onnx.ModelProto()).graph
        self.constants = {
            tensor.name: numpy_helper.to_array(tensor) for tensor in source.initializer
        }
        self.inputs = [_copy(value) for value in source.input if value.name not in self.constants]
        self.outputs = [_copy(value) for value in source.output]
        self.opsets = {entry.domain: entry.version for entry in model.opset_import} if model else {}
        self.opsets.setdefault("", self.opsets.pop("ai.onnx", OPSET))
        self.producers: dict[str, NodeProto] = {}
        for node in source.node:
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                self.constants[node.output[0]] = numpy_helper.to_array(node.attribute[0].t)
            elif node.op_type == "Identity" and node.input[0] in self.constants:
                # PyTorch's exporter stores equal tensors once.
                self.constants[node.output[0]] = self.constants[node.input[0]]
            else:
                self.register(_copy(node))
        self._numbers = itertools.count(len(self.producers))

    def copy(self) -> "Graph":
        """Shares the constants' arrays, which are never changed in place."""
        other = Graph()
        other.constants, other.opsets = dict(self.constants), dict(self.opsets)
        other.inputs, other.outputs = [*map(_copy, self.inputs)], [*map(_copy, self.outputs)]
        for node in self.nodes():
            other.register(_copy(node))
        return other

    def op(self, kind: str, *operands: Operand, out: str = "", **attributes: Any) -> str:
        """Add a node with one result, and return that result's name."""
        return self.multi(kind, *operands, outs=[out or self.fresh(kind)], **attributes)[0]

    def multi(self, kind: str, *operands: Operand, outs: list[str], **attributes: Any) -> list[str]:
        names = [value if isinstance(value, str) else self.constant(value) for value in operands]
        self.register(helper.make_node(kind, names, outs, **attributes))
        return outs

    def slice(self, x: str, start: int, stop: int, axis: int = -1) -> str:
        return self.op("Slice", x, [start], [stop], [axis])

    def reduce(self, kind: str, x: str, axis: int, keep: bool = False) -> str:
        if self.opsets[""] >= (13 if kind == "ReduceSum" else 18):
            return self.op(kind, x, [axis], keepdims=int(keep))
        return self.op(kind, x, axes=[axis], keepdims=int(keep))

    def constant(self, value: float | Sequence[int] | Array) -> str:
        if not isinstance(value, np.ndarray):
            value = np.array(value, np.float32 if isinstance(value, float) else np.int64)
        name = self.fresh("constant")
        self.constants[name] = value
        return name

    def fresh(self, stem: str) -> str:
        names = (f"{stem}_{number}" for number in self._numbers)
        return next(n for n in names if n not in self.producers and n not in self.constants)

    def register(self, node: NodeProto) -> None:
        self.producers.update((name, node) for name in node.output if name)

    def rename(self, old: str, new: str) -> str:
        """Rename a node's result without touching its readers, so something can go between."""
        node = self.producers.pop(old)
        node.output[list(node.output).index(old)] = new
        self.register(node)
        return new

    def nodes(self) -> list[NodeProto]:
        """The nodes that the outputs need, each after those it reads."""
        return self.ancestors([value.name for value in self.outputs])

    def ancestors(self, tensors: Sequence[str]) -> list[NodeProto]:
        ordered, seen = [], set()
        stack = [(name, False) for name in reversed(tensors)]
        while stack:
            name, ready = stack.pop()
            node = self.producers.get(name)
            if node is not None and ready:
                ordered.append(node)
            elif node is not None and id(node) not in seen:
                seen.add(id(node))
                stack += [(name, True), *((source, False) for source in [*_reads(node)][::-1])]
        return ordered

    def readers(self) -> dict[str, list[NodeProto]]:
        readers = defaultdict(list)
        for node in self.nodes():
            for name in _reads(node):
                readers[name].append(node)
        return readers

    def to_model(self) -> onnx.ModelProto:
        nodes = self.nodes()
        opsets = [helper.make_opsetid(domain, version) for domain, version in self.opsets.items()]
        model = helper.make_model(
            helper.make_graph(nodes, "detector", self.inputs, self.outputs),
            opset_imports=opsets,
            ir_version=max(7, helper.find_min_ir_version_for(opsets, ignore_unknown=True)),
            producer_name="yolo-deploy",
        )
        for node in model.graph.node:
            node.name = next(name for name in node.output if name)
        for name in dict.fromkeys(name for node in nodes for name in _reads(node)):
            if name in self.constants:
                model.graph.initializer.append(numpy_helper.from_array(self.constants[name], name))
        return model


def value(name: str, element_type: int, shape: Shape | None) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, element_type, shape)


def shape_of(info: ValueInfoProto) -> list[int | str]:
    return [max(d.dim_value, 0) or d.dim_param or "?" for d in info.type.tensor_type.shape.dim]


def attributes(node: NodeProto) -> dict[str, Any]:
    return {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}


def set_attributes(node: NodeProto, **changes: Any) -> None:
    merged = attributes(node) | changes
    del node.attribute[:]
    node.attribute.extend(helper.make_attribute(key, entry) for key, entry in merged.items())


def _reads(node: NodeProto) -> Iterator[str]:
    yield from node.input
    for entry in node.attribute:
        for inner in entry.g.node:
            yield from _reads(inner)


def _copy(message: Any) -> Any:
    """Detached from its model, whose memory it would otherwise keep alive."""
    duplicate = type(message)()
    duplicate.CopyFrom(message)
    return duplicate
