"""Reads an ONNX graph as fused layers, and refuses by operator whatever does not fit them."""

import numpy as np
from onnx import NodeProto

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.errors import UnavailableError
from yolo_deploy.graph.editor import FLOAT, HALF, Graph, attributes
from yolo_deploy.graph.layers import Activation, Conv, Layers, Pool

_TRANSPARENT = ("Cast", "QuantizeLinear", "DequantizeLinear", "Identity")
_GATED: dict[tuple[str, ...], Activation] = {
    ("Sigmoid",): "silu",
    ("HardSigmoid",): "hardswish",
    ("Softplus", "Tanh"): "mish",
}


def refusal(node: NodeProto, detail: str = "") -> UnavailableError:
    return UnavailableError(
        f"this runtime has no kernel for {node.op_type}{detail} ({node.output[0]})"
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
                self._quantise(node)
            elif node.op_type == "Cast" and attributes(node)["to"] not in (FLOAT, HALF):
                raise refusal(node, " to integers")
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
                if self._base(node.input[0]) not in layers.channels:
                    raise refusal(node, " of anything but a map")
                handlers[node.op_type](node)
        if not layers.steps or layers.image in layers.features:
            raise UnavailableError("this runtime has no kernel for a head that reads the picture")
        for name in layers.features:
            if name not in layers.channels:
                raise refusal(graph.producers[name], " whose result is needed unfused")

    def _base(self, name: str) -> str:
        """Past casts and Q/DQ, and past the input's transposition, since maps stay NHWC."""
        while node := self.graph.producers.get(name):
            nhwc = node.op_type == "Transpose" and self._base(node.input[0]) == self.layers.image
            nhwc = nhwc and attributes(node).get("perm") == [0, 3, 1, 2]
            if node.op_type not in _TRANSPARENT and not nhwc:
                break
            name = node.input[0]
        return name

    def _constant(self, node: NodeProto, at: int) -> Array:
        name = self._base(node.input[at]) if at < len(node.input) else ""
        if name not in self.graph.constants:
            raise refusal(node, " without constant settings")
        return self.graph.constants[name]

    def _quantise(self, node: NodeProto) -> None:
        if (name := self._base(node.input[0])) in self.graph.constants:
            return
        scale, zero = self._constant(node, 1), self._constant(node, 2)
        if scale.size > 1 or (zero.dtype != np.uint8 and zero.any()):
            raise refusal(node, " by channel or to shifted int8")
        self.layers.scales[name] = float(scale.item())
        if zero.dtype == np.uint8:
            self.layers.zeros[name] = int(zero.item())

    def _parameter(self, node: NodeProto, at: int) -> tuple[Array, Array | None]:
        """Floats; or integers, and the step of each filter's."""
        stored, maker = self._constant(node, at), self.graph.producers.get(node.input[at])
        if maker is None or maker.op_type != "DequantizeLinear":
            return stored, None
        steps = self._constant(maker, 1).astype(np.float32)
        if steps.shape != (len(stored),) or self._constant(maker, 2).any():
            raise refusal(maker, " other than around zero and by filter")
        return np.rint(stored.T / steps).T if stored.dtype.kind == "f" else stored, steps

    def _define(self, name: str, channels: int, shrink: int) -> None:
        self.layers.channels[name], self.layers.shrink[name] = channels, shrink

    def _conv(self, node: NodeProto) -> None:
        settings, layers = attributes(node), self.layers
        weight, gain = self._parameter(node, 1)
        weight = weight if gain is None else weight.astype(np.int8)
        bias, steps = (
            self._parameter(node, 2) if any(node.input[2:]) else (np.zeros(len(weight)), None)
        )
        bias = bias if steps is None else bias * steps
        _, stride, pad = _window(node, weight.shape[2:])
        if settings.get("group", 1) != 1:
            raise refusal(node, " with groups")
        source = self._base(node.input[0])
        depth = layers.channels[source] + layers.channels.get(layers.coarse.get(source, ""), 0)
        if (weight.shape[1], bias.shape) != (depth, weight.shape[:1]) or not weight.size:
            raise refusal(node, " whose weights do not fit")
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
            usual = kinds != ("HardSigmoid",) or np.allclose(
                [attributes(gate[0]).get("alpha", 0.2), attributes(gate[0]).get("beta", 0.5)],
                [1 / 6, 0.5],
                atol=1e-4,
            )
            if (
                kinds in _GATED
                and usual
                and gate[-1].output[0] in map(self._base, readers[1].input)
            ):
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
        shrink = self.layers.shrink[conv.source] * conv.stride
        if (self.layers.channels[other], self.layers.shrink[other]) != (len(conv.weight), shrink):
            raise refusal(readers[0], " of maps of different shapes")
        conv.residual, conv.branch_scale = other, self.layers.scales.get(x, 0.0)
        return self._absorb(readers)

    def _absorb(self, nodes: list[NodeProto]) -> str:
        self.absorbed.update(node.output[0] for node in nodes)
        return str(nodes[-1].output[0])

    def _pool(self, node: NodeProto) -> None:
        size, stride, pad = _window(node, attributes(node)["kernel_shape"])
        self._move(node, Pool(self._base(node.input[0]), node.output[0], size, stride, pad))

    def _resize(self, node: NodeProto) -> None:
        factors, settings = self._constant(node, 2), attributes(node)
        rule = [
            settings.get(key) for key in ("mode", "coordinate_transformation_mode", "nearest_mode")
        ]
        doubling = factors.tolist() in ([1, 1, 2, 2], [1, 1, 4, 4])
        if rule != [b"nearest", b"asymmetric", b"floor"] or not doubling:
            raise refusal(node, " other than nearest doubling")
        self._move(node, Pool(self._base(node.input[0]), node.output[0], up=int(factors[2])))

    def _move(self, node: NodeProto, step: Pool) -> None:
        layers = self.layers
        if layers.grid(step.source) != layers.grid(step.output):
            raise refusal(node, " between different INT8 scales")
        if layers.shrink[step.source] * step.stride % step.up:
            raise refusal(node, " past the input's size")
        self._define(
            step.output,
            layers.channels[step.source],
            layers.shrink[step.source] * step.stride // step.up,
        )
        layers.steps.append(step)

    def _concat(self, node: NodeProto) -> None:
        layers = self.layers
        joined = node.output[0]
        parts = [self._base(name) for name in node.input]
        if (
            attributes(node)["axis"] != 1
            or not set(parts) <= set(layers.channels)
            or len({layers.grid(name) for name in (joined, *parts)}) > 1
            or len({layers.shrink[name] for name in parts}) > 1
        ):
            raise refusal(node, " other than of channels with one scale")
        upsampling = next(
            (s for s in layers.steps if isinstance(s, Pool) and s.output == parts[0]), None
        )
        pointwise = all(
            reader.op_type == "Conv"
            and attributes(reader).get("kernel_shape")
            == attributes(reader).get("strides")
            == [1, 1]
            for reader in self.readers.get(joined, [])
        )
        alone = (
            len(self.readers[parts[0]]) == 1
            and not {joined, parts[0]} & set(layers.features)
            and len(set(parts)) == len(parts) > 1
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
                if part in layers.zeros:
                    layers.zeros[held] = layers.zeros[part]
                self._move(node, Pool(part, held))
            layers.homes[held] = joined, offset
            offset += layers.channels[part]
        self._define(joined, offset, layers.shrink[parts[0]])

    def _slice(self, node: NodeProto) -> None:
        start, stop, axis, *step = (
            self._constant(node, at).tolist() for at in range(1, max(4, len(node.input)))
        )
        if axis != [1] or step not in ([], [[1]]) or min(start + stop) < 0:
            raise refusal(node, " other than of channels")
        self._view(node, node.output[0], start[0], stop[0])

    def _split(self, node: NodeProto) -> None:
        if attributes(node).get("axis") != 1:
            raise refusal(node, " other than of channels")
        sizes = attributes(node).get("split") or self._constant(node, 1)
        edges = [0, *np.cumsum(sizes).tolist()]
        for name, start, stop in zip(node.output, edges, edges[1:], strict=False):
            self._view(node, name, start, stop)

    def _view(self, node: NodeProto, name: str, start: int, stop: int) -> None:
        layers, source = self.layers, self._base(node.input[0])
        stop = min(stop, layers.channels[source])
        if source == layers.image or not 0 <= start < stop:
            raise refusal(node, " of the picture's colours, or of nothing")
        layers.homes[name] = source, start
        self._define(name, stop - start, layers.shrink[source])


def _window(node: NodeProto, kernel: list[int] | tuple[int, ...]) -> tuple[int, int, int]:
    settings = attributes(node)
    strides, pads = settings.get("strides", [1, 1]), settings.get("pads", [0] * 4)
    if (
        len(kernel) != 2
        or min(*kernel, *strides) < 1
        or min(pads) < 0
        or kernel[0] != kernel[1]
        or strides[0] != strides[1]
        or (pads[0], pads[2]) != (pads[1], pads[3])
        or settings.get("auto_pad", b"NOTSET") != b"NOTSET"
        or max(settings.get("dilations", [1])) > 1
    ):
        raise refusal(node, " with a dilated or oblong window")
    # Only then is the result's size the source's divided by the stride.
    if not kernel[0] - strides[0] <= pads[0] + pads[2] <= kernel[0] - 1 or (
        settings.get("ceil_mode") and pads[0] + pads[2] != kernel[0] - strides[0]
    ):
        raise refusal(node, " with this padding")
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
