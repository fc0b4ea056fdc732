"""Turns fused layers into kernel launches for one input shape."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.errors import UnavailableError
from yolo_deploy.core.metadata import ModelInfo
from yolo_deploy.graph.editor import Graph
from yolo_deploy.graph.layer_reader import read_layers, refusal
from yolo_deploy.graph.layers import Conv, Pool
from yolo_deploy.graph.lowering import conv_parameters, output_convs
from yolo_deploy.graph.passes import feed_pixels
from yolo_deploy.runtimes.fused import conv_kernel, head_kernel, map_kernels
from yolo_deploy.runtimes.fused.tiles import Problem, Tile

_MOST_ANCHORS = 16


@dataclass(frozen=True)
class Launch:
    kernel: Any
    grid: tuple[int, ...]
    arguments: dict[str, Any]
    problem: Problem | None = None
    """For a convolution, which still needs its tile."""

    def tiled(self, tiles: Mapping[Problem, Tile]) -> "Launch":
        if self.problem is None:
            return self
        tile = tiles[self.problem]
        grid = (-(-self.problem.cells // tile.m) * -(-self.problem.filters // tile.n),)
        sizes = {"BLOCK_M": tile.m, "BLOCK_N": tile.n, "BLOCK_K": tile.k}
        return replace(
            self,
            grid=grid,
            arguments=self.arguments | sizes | {"num_warps": tile.warps, "num_stages": tile.stages},
        )

    def compile(self) -> Any:
        return self.kernel.warmup(grid=self.grid, **self.arguments)

    def __call__(self) -> None:
        self.kernel[self.grid](**self.arguments)


class Program:
    def __init__(self, graph: Graph, info: ModelInfo, device: torch.device, native: bool) -> None:
        """`native` is false under the interpreter, which has no PTX and prefers large blocks."""
        feed_pixels(graph)
        heads = output_convs(graph, info)
        if heads is None or info.head is None:
            raise UnavailableError(
                "the fused runtime needs yolo-deploy's fast or yolov5 layout, with a "
                "convolutional head"
            )
        if (
            info.head.scoring != "sigmoid"
            or max(len(level.anchors_wh) for level in info.head.levels) > _MOST_ANCHORS
        ):
            kinds = (node for node in graph.nodes() if node.op_type == "Softmax")
            raise refusal(next(kinds, heads[0]), " in the head")
        self.info, self.head, self.device, self.native = info, info.head, device, native
        self.dtype = torch.float32 if info.precision == "fp32" else torch.float16
        self.layers = read_layers(graph, [node.input[0] for node in heads])
        if self.layers.zeros:
            raise UnavailableError(
                "the fused runtime has no kernel for QuantizeLinear to uint8; export with "
                "--runtime fused"
            )
        self._constants = [
            self._load(step) if isinstance(step, Conv) else {} for step in self.layers.steps
        ]
        self._heads = []
        for node, level in zip(heads, info.head.levels, strict=True):
            weight, bias = conv_parameters(graph, node)
            tensors = {"weight": self._tensor(weight, self.dtype), "bias": self._tensor(bias)}
            self._heads.append(tensors | {"anchors": self._tensor(np.array(level.anchors_wh))})

    def rows_in(self, height: int, width: int) -> int:
        return sum(
            len(v.anchors_wh) * (height // v.stride) * (width // v.stride) for v in self.head.levels
        )

    def values_per_pixel(self) -> float:
        """Of the largest buffer."""
        return max(
            count / self.layers.shrink[name] ** 2 for name, count in self.layers.channels.items()
        )

    def launches(
        self, images: Tensor, threshold: Tensor, rows: Tensor, counts: Tensor
    ) -> Iterator[Launch]:
        """Each buffer is allocated at its first use and let go after its last."""
        layers, (batch, height, width, _) = self.layers, images.shape
        buffers = {layers.image: images}

        def view(name: str) -> Tensor:
            root, offset = layers.root(name)
            if root not in buffers:
                shape = (
                    batch,
                    height // layers.shrink[root],
                    width // layers.shrink[root],
                    layers.channels[root],
                )
                dtype = torch.int8 if root in layers.scales else self.dtype
                buffers[root] = torch.empty(shape, dtype=dtype, device=self.device)
            return buffers[root][..., offset : offset + layers.channels[name]]

        last_use = layers.last_uses()
        for at, (step, constants) in enumerate(zip(layers.steps, self._constants, strict=True)):
            yield (
                self._conv(step, constants, view)
                if isinstance(step, Conv)
                else self._pool(step, view)
            )
            for root in [root for root in buffers if last_use[root] == at]:
                del buffers[root]
        first_row, block = 0, 64 if self.native else 1024
        for name, level, tensors in zip(
            layers.features, self.head.levels, self._heads, strict=True
        ):
            x = view(name)
            cells = x.shape[1] * x.shape[2]
            arguments: dict[str, Any] = dict(
                tensors,
                x=x,
                threshold=threshold,
                rows=rows,
                counts=counts,
                cells=cells,
                width=x.shape[2],
                capacity=rows.shape[1],
                first_row=first_row,
                scale=layers.scales.get(name, 1.0),
                stride=float(level.stride),
                scale_xy=float(level.scale_xy),
                CHANNELS=x.shape[3],
                PITCH=x.stride(2),
                ANCHORS=len(level.anchors_wh),
                COLUMNS=5 + self.info.classes,
                EXPONENTIAL=self.head.coding == "exp",
                BLOCK_M=block,
                BLOCK_N=32 if self.native else 128,
                BLOCK_K=64,
            )
            yield Launch(head_kernel.head, (-(-cells // block), batch), arguments)
            first_row += len(level.anchors_wh) * cells

    def _tensor(self, array: Array, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.tensor(np.ascontiguousarray(array), dtype=dtype, device=self.device)

    def _load(self, step: Conv) -> dict[str, Tensor | None]:
        scale, gain = self.layers.scales.get(step.source), step.gain
        if gain is not None and scale is None:
            raise UnavailableError(
                f"the fused runtime has no kernel for Conv of int8 weights on float {step.source}"
            )
        if scale is not None:
            gain = scale * (np.ones(len(step.weight)) if gain is None else gain)
        weight = self._tensor(
            step.weight.transpose(0, 2, 3, 1), self.dtype if step.gain is None else torch.int8
        )
        return {
            "weight": weight,
            "gain": None if gain is None else self._tensor(gain),
            "bias": self._tensor(step.bias),
        }

    def _conv(self, step: Conv, constants: dict[str, Any], view: Callable[[str], Tensor]) -> Launch:
        scales, names = self.layers.scales, [name for name, _ in step.outputs]
        maps = {
            "x": step.source,
            "coarse": self.layers.coarse.get(step.source),
            "residual": step.residual,
        }
        maps |= {"out": names[0], "out2": names[1] if len(names) > 1 else None}
        arguments: dict[str, Any] = dict(constants)
        for key, name in maps.items():
            arguments[key] = tensor = view(name) if name else None
            arguments["PITCH" if key == "x" else f"{key.upper()}_PITCH"] = (
                0 if tensor is None else tensor.stride(2)
            )
            if key not in ("x", "coarse"):
                arguments[f"{key}_scale"] = scales.get(name or "", 1.0)
        (filters, depth, size, _), channels = step.weight.shape, arguments["x"].shape[3]
        approximate = step.activation == "silu" and self.native and self.dtype == torch.float16
        arguments |= _extent(arguments["out"]) | {
            "slope": float(step.slope),
            "branch_scale": step.branch_scale or 1.0,
            "ROUND_BRANCH": step.branch_scale > 0,
            "CHANNELS": channels,
            "COARSE_CHANNELS": depth - channels,
            "FILTERS": filters,
            "SPLIT": step.outputs[0][1],
            "SIZE": size,
            "STRIDE": step.stride,
            "PAD": step.pad,
            "ACTIVATION": "silu_approx" if approximate else step.activation,
        }
        problem = Problem(
            arguments["cells"], filters, channels, size, constants["weight"].element_size()
        )
        return Launch(conv_kernel.conv, (), arguments, problem)

    def _pool(self, step: Pool, view: Callable[[str], Tensor]) -> Launch:
        x, out, block = view(step.source), view(step.output), 16 if self.native else 1024
        arguments: dict[str, Any] = _extent(out) | {
            "x": x,
            "out": out,
            "CHANNELS": x.shape[3],
            "PITCH": x.stride(2),
            "OUT_PITCH": out.stride(2),
            "SIZE": step.size,
            "STRIDE": step.stride,
            "PAD": step.pad,
            "UP": step.up,
            "BLOCK_M": block,
            "BLOCK_N": 64,
        }
        return Launch(
            map_kernels.pool, (-(-arguments["cells"] // block), -(-x.shape[3] // 64)), arguments
        )


def _extent(out: Tensor) -> dict[str, Any]:
    return {"cells": out.shape[:3].numel(), "height": out.shape[1], "width": out.shape[2]}
