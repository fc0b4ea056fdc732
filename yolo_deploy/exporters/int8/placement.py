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
from yolo_deploy.core.metadata import ModelInfo
from yolo_deploy.exporters.options import Target
from yolo_deploy.graph.editor import Graph, attributes, set_attributes
from yolo_deploy.graph.lowering import conv_parameters, is_constant_conv
from yolo_deploy.graph.passes import takes_pixels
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
    summands: bool = True
    """Also quantise a branch before its residual is added."""


# Without VNNI, x86 adds pairs of products in 16 bits. Weights within 64 can never saturate that.
SCHEMES: dict[Target, Scheme] = {
    "tensorrt": Scheme(symmetric=True, weight_limit=127),
    "native": Scheme(symmetric=False, weight_limit=63, summands=False),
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

    @property
    def operands(self) -> tuple[Array, Array]:
        return np.array(self.scale, np.float32), np.array(
            self.zero, np.int8 if self.low else np.uint8
        )

    def snap(self, values: Array) -> Array:
        steps = np.clip(np.rint(values / self.scale), self.low - self.zero, self.high - self.zero)
        snapped: Array = steps * self.scale
        return snapped


class Rounded(NamedTuple):
    """A convolution's weights as int8, with one scale for each filter."""

    integers: Array
    scales: Array
    bias: Array

    @staticmethod
    def nearest(weight: Array, bias: Array, limit: int) -> "Rounded":
        # FP16 holds these scales exactly, so TensorRT's graph keeps them.
        scales = (
            np.maximum(np.abs(weight).max((1, 2, 3)) / limit, 1e-7)
            .astype(np.float16)
            .astype(np.float32)
        )
        integers = np.rint(weight / scales[:, None, None, None]).clip(-limit, limit)
        return Rounded(integers.astype(np.int8), scales, bias.astype(np.float32))


def _reads_image(graph: Graph, conv: NodeProto) -> bool:
    kinds = [node.op_type for node in graph.ancestors([conv.input[0]])]
    return kinds == (["Cast", "Transpose"] if takes_pixels(graph) else [])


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
            conv for conv in convs if conv.output[0] in inside and is_constant_conv(graph, conv)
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
                apart = [[name] for name in sources if self.scheme.summands]
                for tied in [sources] if self.scheme.symmetric else apart:
                    tie(*tied)
                tie(*node.output)
            elif node in hidden or (self.scheme.inner and node.op_type == "Conv"):
                tie(sources[0])

        self.domains: list[Domain] = []
        order = {name: at for at, node in enumerate(nodes) for name in node.output}
        for members in {id(group): group for group in groups.values()}.values():
            tensors = tuple(sorted(members, key=order.__getitem__))
            reading = tuple(conv.output[0] for conv in hidden if conv.input[0] in members)
            self.domains.append(
                Domain(reading[0] if reading else f"{tensors[0]} sum", tensors, reading)
            )
        self.domains.sort(key=lambda domain: order[domain.tensors[0]])
        self.hidden = hidden
        self._pixels = Grid(1.0 if takes_pixels(graph) else float(np.float32(1 / 255)), 0, 0, 255)
        self.stems = [conv.output[0] for conv in hidden if _reads_image(graph, conv)]
        if self.stems and not self.scheme.symmetric:  # Signed pixels would lose a bit.
            self.domains.insert(0, Domain(self.stems[0], (), tuple(self.stems)))

    def inner_tensors(self) -> list[str]:
        return [conv.output[0] for conv in self.hidden] if self.scheme.inner else []

    def gate_of(self, tensor: str) -> str | None:
        """The first operator of the activation that follows a convolution's result."""
        return next((n.op_type for n in self._readers[tensor] if n.op_type in _GATES), None)

    def apply(
        self,
        ranges: Ranges,
        floats: Collection[str] = (),
        rounded: Mapping[str, Rounded] | None = None,
    ) -> Graph:
        """A quantised copy. `floats` names the domains to leave out.

        `rounded` has convolutions' weights that were rounded with more care than to the nearest.
        """
        graph, (grids, convs) = self.graph.copy(), self.grids(ranges, floats)
        for name, reads in convs.items():
            conv = graph.producers[name]
            weights = (rounded or {}).get(name) or Rounded.nearest(
                *conv_parameters(graph, conv), self.scheme.weight_limit
            )
            if name in self.stems:
                weights = self._read_pixels(graph, conv, weights, reads)
            zeros = np.zeros(len(weights.scales), np.int8)
            stored: Array | str = weights.integers
            if self.scheme.symmetric:  # NVIDIA's own form, which every TensorRT version takes.
                exact = weights.integers * weights.scales[:, None, None, None]
                stored = graph.op("QuantizeLinear", exact, weights.scales, zeros, axis=0)
            conv.input[1:] = [
                graph.op("DequantizeLinear", stored, weights.scales, zeros, axis=0),
                graph.constant(weights.bias),
            ]
            if self.scheme.inner:
                steps = weights.scales * np.float32(reads.scale)
                whole = np.rint(weights.bias / steps).clip(-(2**30), 2**30).astype(np.int32)
                conv.input[2] = graph.op(
                    "DequantizeLinear", whole, steps, zeros.astype(np.int32), axis=0
                )
        for name, grid in grids.items():
            unrounded = graph.rename(name, f"{name}_float")
            graph.op(
                "DequantizeLinear",
                graph.op("QuantizeLinear", unrounded, *grid.operands),
                *grid.operands,
                out=name,
            )
        return graph

    def grids(
        self, ranges: Ranges, floats: Collection[str] = ()
    ) -> tuple[dict[str, Grid], dict[str, Grid]]:
        """The grid of each quantised tensor, and the grid that each INT8 convolution reads."""
        grids, convs = {}, {}
        for domain in self.domains:
            if domain.name not in floats:
                grid = (
                    Grid.spanning(*ranges[domain.name], self.scheme.symmetric)
                    if domain.tensors
                    else self._pixels
                )
                grids.update(dict.fromkeys(domain.tensors, grid))
                convs.update(dict.fromkeys(domain.convs, grid))
        for name in convs if self.scheme.inner else ():
            grids.setdefault(name, Grid.spanning(*ranges[inner_name(name)], symmetric=False))
            for node in self._readers[name]:
                if node.op_type == "Sigmoid":
                    grids[node.output[0]] = Grid(1 / 255, 0, 0, 255)
        return grids, convs

    def _read_pixels(self, graph: Graph, stem: NodeProto, weights: Rounded, grid: Grid) -> Rounded:
        """Pixels are 8-bit already, so the stem reads them exactly."""
        pixels, settings = graph.inputs[0].name, attributes(stem)
        if not takes_pixels(graph):
            stem.input[0] = graph.op(
                "DequantizeLinear",
                graph.op("QuantizeLinear", pixels, *grid.operands),
                *grid.operands,
            )
            return weights
        window = settings["kernel_shape"], settings["strides"], settings["pads"]
        if self.scheme.inner and window == ([6, 6], [2, 2], [2] * 4):
            # ONNX Runtime's fast integer kernel needs four channels: fold 2x2 pixels into twelve.
            halves = graph.op("Div", graph.slice(graph.op("Shape", pixels), 1, 3), 2)
            rows, columns = graph.slice(halves, 0, 1), graph.slice(halves, 1, 2)
            pairs = graph.op("Reshape", pixels, graph.op("Concat", [-1, 2], columns, [6], axis=0))
            folded = graph.op("Transpose", pairs, perm=[0, 2, 1, 3])
            pixels = graph.op(
                "Reshape", folded, graph.op("Concat", [-1], rows, columns, [12], axis=0)
            )
            by_phase = weights.integers.reshape(-1, 3, 3, 2, 3, 2).transpose(0, 3, 5, 1, 2, 4)
            weights = weights._replace(integers=by_phase.reshape(-1, 12, 3, 3))
            set_attributes(stem, kernel_shape=[3, 3], strides=[1, 1], pads=[1] * 4)
        stem.input[0] = graph.op(
            "DequantizeLinear", graph.op("Transpose", pixels, perm=[0, 3, 1, 2]), *grid.operands
        )
        return weights


def inner_name(conv: str) -> str:
    """The key of the range of a convolution's own result; its bare name is its input domain's."""
    return f"{conv} result"


def trained_ranges(info: ModelInfo, target: Target) -> dict[str, tuple[float, float]]:
    """Those that quantisation-aware training fixed, if it was for this placement."""
    prefix = f"{target}:"
    return {k.removeprefix(prefix): span for k, span in info.ranges.items() if k.startswith(prefix)}
