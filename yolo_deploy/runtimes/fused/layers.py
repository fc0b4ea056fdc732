"""Reads an ONNX graph as a short list of fused layers."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from onnx import NodeProto

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.errors import UnavailableError
from yolo_deploy.graph.editor import Graph, attributes

Activation = Literal["none", "silu", "leaky", "hardswish", "mish"]

_TRANSPARENT = ("Cast", "QuantizeLinear", "DequantizeLinear", "Identity")
_GATED: dict[tuple[str, ...], Activation] = {
    ("Sigmoid",): "silu",
    ("HardSigmoid",): "hardswish",
    ("Softplus", "Tanh"): "mish",
}


@dataclass
class Conv:
    """A convolution with its activation, and the residual that is added afterwards."""

    source: str
    outputs: list[tuple[str, int]]
    """Each result and its channels. Sibling convolutions are merged into one with two."""
    weight: Array
    """`[out, in, k, k]`; int8 if `gain` is set."""
    gain: Array | None
    bias: Array
    stride: int
    pad: int
    activation: Activation = "none"
    slope: float = 0.0
    residual: str | None = None
    branch_scale: float = 0.0
    """INT8 graphs round the branch to this step before the residual joins it."""


@dataclass
class Pool:
    """A max-pool; with a window of one it is a copy, or with `up` an upsampling."""

    source: str
    output: str
    size: int = 1
    stride: int = 1
    pad: int = 0
    up: int = 1


@dataclass
class Layers:
    """Every map is named. A map that is part of another is not copied into it."""

    image: str
    steps: list[Conv | Pool] = field(default_factory=list)
    channels: dict[str, int] = field(default_factory=dict)
    shrink: dict[str, int] = field(default_factory=dict)
    """How many input pixels a cell spans."""
    scales: dict[str, float] = field(default_factory=dict)
    """The step of each map that is stored as int8."""
    homes: dict[str, tuple[str, int]] = field(default_factory=dict)
    """The wider map that holds a map, and its first channel there."""
    coarse: dict[str, str] = field(default_factory=dict)
    """For a joined map whose first part is read by index from a map of half the size, that map."""
    features: list[str] = field(default_factory=list)

    def root(self, name: str) -> tuple[str, int]:
        offset = 0
        while name in self.homes:
            name, start = self.homes[name]
            offset += start
        return name, offset


def refusal(node: NodeProto, detail: str = "") -> UnavailableError:
    return UnavailableError(
        f"the fused runtime has no kernel for {node.op_type}{detail} ({node.output[0]})"
    )


def read_layers(graph: Graph, features: list[str]) -> Layers:
    return _Reader(graph, features).layers


class _Reader:
    def __init__(self, graph: Graph, features: list[str]) -> None:
        self.graph, self.nodes = graph, graph.ancestors(features)
        self.layers = layers = Layers(graph.inputs[0].name)
        layers.channels[layers.image], layers.shrink[layers.image] = 3, 1
        layers.features = [self._base(name) for name in features]
        self.readers: dict[str, list[NodeProto]] = {}
        for node in self.nodes:
            if node.op_type == "QuantizeLinear":
                if len(node.input) < 3 or graph.constants[node.input[2]].dtype != np.int8:
                    raise refusal(node, " to uint8; export with --runtime fused")
                layers.scales[self._base(node.input[0])] = float(
                    graph.constants[node.input[1]].flat[0]
                )
            elif node.op_type not in _TRANSPARENT:
                for name in dict.fromkeys(map(self._base, node.input)):
                    self.readers.setdefault(name, []).append(node)
        self.absorbed: set[str] = set()
        handlers = {"Conv": self._conv, "MaxPool": self._pool, "Resize": self._resize}
        handlers |= {"Concat": self._concat, "Slice": self._slice, "Split": self._split}
        for node in self.nodes:
            if node.output[0] not in self.absorbed and self._base(node.output[0]) == node.output[0]:
                if node.op_type not in handlers:
                    raise refusal(node)
                handlers[node.op_type](node)

    def _base(self, name: str) -> str:
        """Past casts and Q/DQ, and past the input's transposition, since maps stay NHWC."""
        while node := self.graph.producers.get(name):
            nhwc = node.op_type == "Transpose" and self._base(node.input[0]) == self.layers.image
            if node.op_type not in _TRANSPARENT and not nhwc:
                break
            name = node.input[0]
        return name

    def _define(self, name: str, channels: int, shrink: int) -> None:
        self.layers.channels[name], self.layers.shrink[name] = channels, shrink

    def _conv(self, node: NodeProto) -> None:
        settings, constants, layers = attributes(node), self.graph.constants, self.layers
        weight, gain = constants[self._base(node.input[1])], None
        if (
            maker := self.graph.producers.get(node.input[1])
        ) and maker.op_type == "DequantizeLinear":
            gain = constants[maker.input[1]].astype(np.float32).reshape(-1)
            if weight.dtype != np.int8:
                weight = np.rint(weight / gain[:, None, None, None]).astype(np.int8)
        bias = (
            constants[self._base(node.input[2])] if len(node.input) > 2 else np.zeros(len(weight))
        )
        size, stride, pad = _window(node, weight.shape[2:])
        if settings.get("group", 1) != 1:
            raise refusal(node, " with groups")
        if 2 * pad not in (size - stride, size - 1):
            raise refusal(node, " with this padding")
        source = self._base(node.input[0])
        conv = Conv(source, [], weight, gain, bias.astype(np.float32), stride, pad)
        result = self._residual(conv, self._activation(conv, node.output[0]))
        conv.outputs.append((result, len(weight)))
        self._define(result, len(weight), layers.shrink[source] * stride)
        if not any(_merge(step, conv) for step in layers.steps if isinstance(step, Conv)):
            layers.steps.append(conv)

    def _activation(self, conv: Conv, x: str) -> str:
        readers = self.readers.get(x, [])
        if len(readers) == 1 and readers[0].op_type in ("LeakyRelu", "Relu"):
            conv.activation = "leaky"
            conv.slope = (
                attributes(readers[0]).get("alpha", 0.01) if readers[0].op_type != "Relu" else 0.0
            )
            return self._absorb(readers)
        if len(readers) == 2 and readers[1].op_type == "Mul":
            gate = [
                readers[0],
                *(n for n in self.readers.get(readers[0].output[0], []) if n is not readers[1]),
            ]
            kinds = tuple(node.op_type for node in gate)
            if kinds in _GATED and gate[-1].output[0] in readers[1].input:
                conv.activation = _GATED[kinds]
                return self._absorb([*gate, readers[1]])
        return x

    def _residual(self, conv: Conv, x: str) -> str:
        readers = self.readers.get(x, [])
        if len(readers) != 1 or readers[0].op_type != "Add" or x in self.layers.features:
            return x
        other = next((name for name in map(self._base, readers[0].input) if name != x), None)
        if other not in self.layers.channels:  # Not computed yet; its own convolution will add.
            return x
        conv.residual, conv.branch_scale = other, self.layers.scales.get(x, 0.0)
        return self._absorb(readers)

    def _absorb(self, nodes: list[NodeProto]) -> str:
        self.absorbed.update(node.output[0] for node in nodes)
        return str(nodes[-1].output[0])

    def _pool(self, node: NodeProto) -> None:
        size, stride, pad = _window(node, attributes(node)["kernel_shape"])
        if pad + attributes(node).get("pads", [0])[-1] not in (size - stride, size - 1):
            raise refusal(node, " with this padding")
        self._move(node, Pool(self._base(node.input[0]), node.output[0], size, stride, pad))

    def _resize(self, node: NodeProto) -> None:
        factors = self.graph.constants.get(node.input[2], np.zeros(4))
        if attributes(node).get("mode") != b"nearest" or factors.tolist() not in (
            [1, 1, 2, 2],
            [1, 1, 4, 4],
        ):
            raise refusal(node, " other than nearest doubling")
        self._move(node, Pool(self._base(node.input[0]), node.output[0], up=int(factors[2])))

    def _move(self, node: NodeProto, step: Pool) -> None:
        layers = self.layers
        if layers.scales.get(step.source) != layers.scales.get(step.output):
            raise refusal(node, " between different INT8 scales")
        self._define(
            step.output,
            layers.channels[step.source],
            layers.shrink[step.source] * step.stride // step.up,
        )
        layers.steps.append(step)

    def _concat(self, node: NodeProto) -> None:
        layers, joined, parts = (
            self.layers,
            node.output[0],
            [self._base(name) for name in node.input],
        )
        if (
            attributes(node)["axis"] != 1
            or len({layers.scales.get(name) for name in (joined, *parts)}) > 1
        ):
            raise refusal(node, " other than of channels with one scale")
        upsampling = next(
            (s for s in layers.steps if isinstance(s, Pool) and s.output == parts[0]), None
        )
        pointwise = all(
            reader.op_type == "Conv"
            and attributes(reader)["kernel_shape"] == attributes(reader)["strides"] == [1, 1]
            for reader in self.readers.get(joined, [])
        )
        alone = (
            len(self.readers[parts[0]]) == 1 and joined not in layers.features and len(parts) > 1
        )
        if upsampling and upsampling.up == 2 and pointwise and alone:
            layers.steps = [step for step in layers.steps if step is not upsampling]
            layers.coarse[joined], parts = upsampling.source, parts[1:]
        offset = 0
        for part in parts:
            held = part
            if part in layers.homes or part == layers.image:  # It lives elsewhere already.
                held = f"{joined}[{offset}]"
                if part in layers.scales:
                    layers.scales[held] = layers.scales[part]
                self._move(node, Pool(part, held))
            layers.homes[held] = joined, offset
            offset += layers.channels[part]
        self._define(joined, offset, layers.shrink[parts[0]])

    def _slice(self, node: NodeProto) -> None:
        start, stop, axis, *step = (self.graph.constants[name].tolist() for name in node.input[1:])
        if axis != [1] or step not in ([], [[1]]) or min(start + stop) < 0:
            raise refusal(node, " other than of channels")
        self._view(node, node.output[0], start[0], stop[0])

    def _split(self, node: NodeProto) -> None:
        if attributes(node).get("axis") != 1 or len(node.input) != 2:
            raise refusal(node, " other than of channels")
        edges = [0, *np.cumsum(self.graph.constants[node.input[1]]).tolist()]
        for name, start, stop in zip(node.output, edges, edges[1:], strict=False):
            self._view(node, name, start, stop)

    def _view(self, node: NodeProto, name: str, start: int, stop: int) -> None:
        layers, source = self.layers, self._base(node.input[0])
        layers.homes[name] = source, start
        self._define(name, min(stop, layers.channels[source]) - start, layers.shrink[source])


def _window(node: NodeProto, kernel: list[int] | tuple[int, ...]) -> tuple[int, int, int]:
    settings = attributes(node)
    strides, pads = settings.get("strides", [1, 1]), settings.get("pads", [0] * 4)
    if (
        kernel[0] != kernel[1]
        or strides[0] != strides[1]
        or pads[0] != pads[1]
        or max(settings.get("dilations", [1])) > 1
    ):
        raise refusal(node, " with a dilated or oblong window")
    return kernel[0], strides[0], pads[0]


def _merge(first: Conv, second: Conv) -> bool:
    """Let `first` compute `second` too, if they read the same map alike: C3's two branches."""

    def manner(conv: Conv) -> tuple[object, ...]:
        shape = conv.weight.shape[1:], conv.weight.dtype, conv.stride, conv.pad
        return conv.source, shape, conv.activation, conv.slope, conv.residual, len(conv.outputs)

    if manner(first) != manner(second) or first.residual:
        return False
    first.outputs += second.outputs
    first.weight = np.concatenate([first.weight, second.weight])
    first.bias = np.concatenate([first.bias, second.bias])
    if first.gain is not None and second.gain is not None:
        first.gain = np.concatenate([first.gain, second.gain])
    return True
