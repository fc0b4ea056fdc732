"""Writes a reference network as ONNX.

`torch.fx` flattens the network, and a table maps each layer to standard operators. This takes
milliseconds and gives the same graph under every PyTorch version, which the later passes, the
quantiser and the fused runtime rely on.
"""

import operator
from typing import Any

import numpy as np
import torch
from torch import fx, nn

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.errors import InputError
from yolo_deploy.graph.editor import FLOAT, Graph, value
from yolo_deploy.graph.head import INPUT, raw_name
from yolo_deploy.graph.passes import chain_pools
from yolo_deploy.models.darknet import layers
from yolo_deploy.models.fuse import fused
from yolo_deploy.models.network import Model, Network

_WHOLE = (layers.ChannelSlice, layers.PaddedMaxPool, layers.Reorg, layers.Local, layers.GridOutput)


class _Tracer(fx.Tracer):
    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return isinstance(m, _WHOLE) or super().is_leaf_module(m, module_qualified_name)


def trunk_graph(model: Model) -> Graph:
    """From float RGB `images` `[B, 3, H, W]` to the raw maps."""
    return trace(fused(model.network))[1]


def trace(network: Network) -> tuple[fx.Graph, Graph, dict[fx.Node, str]]:
    """A network without BatchNorm as PyTorch steps and as ONNX, and each step's tensor.

    A convolution's result is named after its module.
    """
    steps, graph = _Tracer().trace(network), Graph()
    names: dict[fx.Node, str] = {}
    for node in steps.nodes:
        args: Any = fx.node.map_arg(node.args, names.__getitem__)
        if node.op == "placeholder":
            names[node] = INPUT
        elif node.op == "call_module":
            module = network.get_submodule(str(node.target))
            names[node] = _emit(graph, module, args[0], str(node.target))
        elif node.op == "output":
            for level, name in enumerate(args[0]):
                graph.outputs.append(value(graph.rename(name, raw_name(level)), FLOAT, None))
        elif node.target is torch.cat:
            names[node] = graph.op("Concat", *args[0], axis=1)
        else:
            kinds: dict[object, str] = {operator.add: "Add", operator.mul: "Mul"}
            names[node] = graph.op(kinds[node.target], *args)
    graph.inputs.append(value(INPUT, FLOAT, ["batch", 3, "height", "width"]))
    chain_pools(graph)
    return steps, graph, names


def _emit(graph: Graph, module: nn.Module, x: str, name: str) -> str:
    match module:
        case nn.Identity() | nn.Dropout():
            return x
        case nn.Conv2d():
            bias = torch.zeros(module.out_channels) if module.bias is None else module.bias
            return graph.op(
                *("Conv", x, _array(module.weight), _array(bias)),
                out=name,
                kernel_shape=module.kernel_size,
                strides=module.stride,
                pads=tuple(module.padding) * 2,
                dilations=module.dilation,
                group=module.groups,
            )
        case nn.SiLU():
            return graph.op("Mul", x, graph.op("Sigmoid", x))
        case nn.Mish():
            return graph.op("Mul", x, graph.op("Tanh", graph.op("Softplus", x)))
        case nn.Hardswish():
            return graph.op("Mul", x, graph.op("HardSigmoid", x, alpha=1 / 6, beta=0.5))
        case nn.LeakyReLU():
            return graph.op("LeakyRelu", x, alpha=module.negative_slope)
        case nn.ReLU() | nn.Sigmoid() | nn.Flatten():
            return graph.op(type(module).__name__.capitalize(), x)
        case nn.MaxPool2d():
            size, stride, pads = map(_pair, (module.kernel_size, module.stride, module.padding))
            return graph.op("MaxPool", x, kernel_shape=size, strides=stride, pads=pads * 2)
        case layers.PaddedMaxPool():
            size, stride = _pair(module.size), _pair(module.stride)
            # Maps are multiples of the stride, so windows that tile them never reach the padding.
            after = 0 if module.size == module.stride == 2 else module.after
            pads = _pair(module.before) + _pair(after)
            return graph.op("MaxPool", x, kernel_shape=size, strides=stride, pads=pads)
        case nn.Upsample():
            scales = np.array([1, 1, *_pair(module.scale_factor)], np.float32)
            rule = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
            return graph.op("Resize", x, "", scales, out="", mode="nearest", **rule)
        case nn.ZeroPad2d():
            left, right, top, bottom = module.padding
            return graph.op("Pad", x, [0, 0, top, left, 0, 0, bottom, right])
        case nn.Linear():
            return graph.op("Gemm", x, _array(module.weight), _array(module.bias), transB=1)
        case layers.ChannelSlice():
            return graph.slice(x, module.start, module.stop, axis=1)
        case layers.GridOutput():
            return graph.op("Gather", x, _array(module.order()), axis=1)
        case layers.Reorg():
            return _reorg(graph, module, x)
        case layers.Local():
            return _local(graph, module, x)
    raise InputError(f"the layer {type(module).__name__} ({name}) cannot be exported")


def _reorg(graph: Graph, module: layers.Reorg, x: str) -> str:
    step, size_hw = module.stride, graph.slice(graph.op("Shape", x), 2, 4)
    larger = graph.op(
        "Concat", [0, module.channels // step**2], graph.op("Mul", size_hw, step), axis=0
    )
    smaller = graph.op(
        "Concat", [0, module.channels * step**2], graph.op("Div", size_hw, step), axis=0
    )
    folded = graph.op("SpaceToDepth", graph.op("Reshape", x, larger), blocksize=step)
    return graph.op("Reshape", folded, smaller)


def _local(graph: Graph, module: layers.Local, x: str) -> str:
    """Gather each position's 3x3 patch, then one matrix product per position."""
    side = module.side
    padded = graph.op("Reshape", graph.op("Pad", x, [0, 0, 1, 1] * 2), [0, 0, -1])
    cells = np.arange((side + 2) ** 2).reshape(side + 2, side + 2)
    taps = np.lib.stride_tricks.sliding_window_view(cells, (side, side)).ravel()
    patches = graph.op("Reshape", graph.op("Gather", padded, taps, axis=2), [0, -1, side * side])
    by_position = graph.op("Transpose", patches, perm=[2, 0, 1])
    products = graph.op("MatMul", by_position, _array(module.weight.transpose(1, 2)))
    y = graph.op("Reshape", graph.op("Transpose", products, perm=[1, 2, 0]), [0, 0, side, side])
    return graph.op("Add", y, _array(module.bias))


def _array(tensor: torch.Tensor) -> Array:
    return tensor.detach().cpu().contiguous().numpy()


def _pair(number: Any) -> list[Any]:
    return list(number) if isinstance(number, tuple | list) else [number, number]
