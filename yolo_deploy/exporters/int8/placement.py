"""Where Q/DQ nodes go, for each runtime.

Activations are quantised where they pass between layers. Tensors that Concat, MaxPool or Resize
connect form a *domain* with one scale, so that nothing is converted between them. A convolution
is INT8 when the domain that it reads is; the output convolutions and decoding never are.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from onnx import NodeProto

from yolo_deploy.core.arrays import Array
from yolo_deploy.exporters.options import Target
from yolo_deploy.graph.editor import Graph
from yolo_deploy.graph.lowering import conv_parameters
from yolo_deploy.graph.precision import trunk

Ranges: TypeAlias = Mapping[str, tuple[float, float]]

_CARRIERS = ("Concat", "MaxPool", "Resize", "Slice", "Split")
_GATES = ("Sigmoid", "HardSigmoid", "Softplus", "Tanh")


@dataclass(frozen=True)
class Scheme:
    symmetric: bool
    """int8 around zero; otherwise uint8 with a zero point."""
    weight_limit: int
    inner: bool = False
    """Also quantise between a convolution and its activation, which the runtime cannot fuse."""


# Without VNNI, x86 adds pairs of products in 16 bits. Weights within 64 can never saturate that.
SCHEMES: dict[Target, Scheme] = {
    "tensorrt": Scheme(symmetric=True, weight_limit=127),
    "openvino": Scheme(symmetric=False, weight_limit=63),
    "onnxruntime": Scheme(symmetric=False, weight_limit=63, inner=True),
}


class Domain(NamedTuple):
    name: str
    """That of the first convolution that reads it, or of its only tensor."""
    tensors: tuple[str, ...]
    convs: tuple[str, ...]
    """The results of the convolutions that it makes INT8."""


class Grid(NamedTuple):
    """`real = (integer - zero) * scale`."""

    scale: float
    zero: int
    low: int
    high: int

    @staticmethod
    def spanning(low: float, high: float, symmetric: bool) -> "Grid":
        if symmetric:  # The floor keeps the scale a normal number in FP16.
            return Grid(float(np.float16(max(-low, high, 0.01) / 127)), 0, -128, 127)
        scale = max(max(high, 0) - min(low, 0), 1e-6) / 255
        return Grid(float(np.float32(scale)), round(-min(low, 0) / scale), 0, 255)

    def snap(self, values: Array) -> Array:
        steps = np.clip(np.rint(values / self.scale), self.low - self.zero, self.high - self.zero)
        snapped: Array = steps * self.scale
        return snapped


class Placement:
    def __init__(self, graph: Graph, target: Target) -> None:
        self.graph, self.scheme, self._readers = graph, SCHEMES[target], graph.readers()
        nodes = trunk(graph)
        convs = [node for node in nodes if node.op_type == "Conv"]
        inside = {
            name
            for node in graph.ancestors([conv.input[0] for conv in convs])
            for name in node.output
        }
        hidden = [
            conv for conv in convs if conv.output[0] in inside and conv.input[1] in graph.constants
        ]
        maps = {conv.output[0] for conv in convs}
        groups: dict[str, set[str]] = {}

        def tie(*tensors: str) -> None:
            merged = set(tensors).union(*(groups.get(name, ()) for name in tensors))
            groups.update(dict.fromkeys(merged, merged))

        for node in nodes:
            if (
                not (sources := [name for name in node.input if name in maps])
                or node.op_type == "Shape"
            ):
                continue
            maps.update(node.output)
            if node.op_type in _CARRIERS:
                tie(*sources, *node.output)
            elif node.op_type == "Add" and len(sources) == 2:
                for tensors in [sources] if self.scheme.symmetric else [[name] for name in sources]:
                    tie(*tensors)
                tie(*node.output)
            elif node in hidden or (self.scheme.inner and node.op_type == "Conv"):
                tie(sources[0])

        self.domains: list[Domain] = []
        order = {name: at for at, node in enumerate(nodes) for name in node.output}
        for members in {id(group): group for group in groups.values()}.values():
            tensors = tuple(sorted(members, key=order.__getitem__))
            reading = tuple(conv.output[0] for conv in hidden if conv.input[0] in members)
            self.domains.append(Domain(reading[0] if reading else tensors[0], tensors, reading))
        self.domains.sort(key=lambda domain: order[domain.tensors[0]])
        self.stems = [conv for conv in hidden if conv.input[0] not in maps]
        self.hidden = hidden

    def inner_tensors(self) -> list[str]:
        return [conv.output[0] for conv in self.hidden] if self.scheme.inner else []

    def gate_of(self, tensor: str) -> str | None:
        """The first operator of the activation that follows a convolution's result."""
        return next((n.op_type for n in self._readers[tensor] if n.op_type in _GATES), None)

    def apply(
        self,
        ranges: Ranges,
        floats: Collection[str] = (),
        weights: Mapping[str, tuple[Array, Array, Array]] | None = None,
    ) -> Graph:
        """A quantised copy. `floats` names the domains to leave out."""
        graph, grids = self.graph.copy(), {}
        convs = {}
        for domain in self.domains:
            if domain.name not in floats:
                grid = Grid.spanning(*ranges[domain.tensors[0]], self.scheme.symmetric)
                grids.update(dict.fromkeys(domain.tensors, grid))
                convs.update(dict.fromkeys(domain.convs, grid))
        if not self.scheme.symmetric and "stem" not in floats:
            for stem in self.stems:
                source = graph.producers.get(stem.input[0])
                grids[stem.input[0]] = convs[stem.output[0]] = Grid(1.0, 0, 0, 255)
        for name, grid in convs.items():
            self._quantise_weights(graph, graph.producers[name], grid)
        for name in convs if self.scheme.inner else ():
            grids.setdefault(name, Grid.spanning(*ranges[name], False))
            for node in self._readers[name]:
                if node.op_type == "Sigmoid":
                    grids.setdefault(node.output[0], Grid(1 / 255, 0, 0, 255))
        for name, grid in grids.items():
            exact = graph.rename(name, f"{name}_float")
            operands = (
                np.array(grid.scale, np.float32),
                np.array(grid.zero, np.int8 if grid.low else np.uint8),
            )
            graph.op(
                "DequantizeLinear",
                graph.op("QuantizeLinear", exact, *operands),
                *operands,
                out=name,
            )
        return graph

    def _quantise_weights(self, graph: Graph, conv: NodeProto, reads: Grid) -> None:
        weight, bias = conv_parameters(graph, conv)
        scales = weight_scales(weight, self.scheme.weight_limit)
        integers = np.rint(weight / scales[:, None, None, None]).astype(np.int8)
        zeros = np.zeros(len(scales), np.int8)
        conv.input[1] = graph.op("DequantizeLinear", integers, scales, zeros, axis=0)
        if self.scheme.inner:
            steps = scales * np.float32(reads.scale)
            whole = np.rint(bias / steps).clip(-(2**30), 2**30).astype(np.int32)
            conv.input[2:] = [
                graph.op("DequantizeLinear", whole, steps, zeros.astype(np.int32), axis=0)
            ]


def weight_scales(weight: Array, limit: int) -> Array:
    scales: Array = np.maximum(np.abs(weight).max((1, 2, 3)) / limit, 1e-7).astype(np.float32)
    return scales
