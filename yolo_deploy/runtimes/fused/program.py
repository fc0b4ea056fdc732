"""Turns fused layers into kernel launches for one input shape."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from yolo_deploy.core.errors import UnavailableError
from yolo_deploy.core.metadata import ModelInfo
from yolo_deploy.graph.editor import Graph
from yolo_deploy.graph.layer_reader import read_layers, refusal
from yolo_deploy.graph.layers import Pool
from yolo_deploy.graph.lowering import conv_parameters, output_convs
from yolo_deploy.graph.passes import feed_pixels
from yolo_deploy.runtimes.fused import chains, conv_kernel, head_kernel, pool_kernel
from yolo_deploy.runtimes.fused.arguments import Chain, Head, Level, LevelData
from yolo_deploy.runtimes.fused.launch import Launch
from yolo_deploy.runtimes.fused.stages import LoadedStage, to_device
from yolo_deploy.runtimes.fused.tiles import Problem

_MOST_ANCHORS = 16


class Program:
    def __init__(self, graph: Graph, info: ModelInfo, device: torch.device, native: bool) -> None:
        """`native` is false under the interpreter, which has no PTX and prefers large blocks."""
        feed_pixels(graph)
        heads = output_convs(graph, info)
        if nms := [node for node in graph.nodes() if node.op_type == "NonMaxSuppression"]:
            raise refusal(nms[0], ", which the fast layout leaves out")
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
        self.layers = layers = read_layers(graph, [node.input[0] for node in heads])
        if layers.zeros:
            raise UnavailableError(
                "the fused runtime has no kernel for QuantizeLinear to uint8; export with "
                "--runtime fused"
            )
        approximate = native and self.dtype == torch.float16
        self.steps = [
            step
            if isinstance(step, Pool)
            else [
                LoadedStage(layers, link, link is step[-1], self.dtype, device, approximate)
                for link in step
            ]
            for step in chains.group(layers, chains.MOST_FILTERS * 2 // self.dtype.itemsize)
        ]
        self._levels = []
        for node, level in zip(heads, info.head.levels, strict=True):
            weight, bias = conv_parameters(graph, node)
            floats = (to_device(values, device) for values in (bias, np.array(level.anchors_wh)))
            self._levels.append((to_device(weight, device, self.dtype), *floats))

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
                shrink = layers.shrink[root]
                shape = batch, height // shrink, width // shrink, layers.channels[root]
                dtype = torch.int8 if root in layers.scales else self.dtype
                buffers[root] = torch.empty(shape, dtype=dtype, device=self.device)
            return buffers[root][..., offset : offset + layers.channels[name]]

        last_use, done = layers.last_uses(), 0
        for step in self.steps:
            if isinstance(step, Pool):
                yield self._pool(step, view)
            else:
                yield _chain(step, step[0].extent(batch, height, width), view)
            done += 1 if isinstance(step, Pool) else len(step)
            for root in [root for root in buffers if last_use[root] < done]:
                del buffers[root]
        outputs = {"threshold": threshold, "rows": rows, "counts": counts}
        sizes = {"capacity": rows.shape[1], "height": height, "width": width}
        yield self._head([view(name) for name in layers.features], outputs | sizes)

    def _head(self, maps: list[Tensor], arguments: dict[str, Any]) -> Launch:
        scales = [self.layers.scales.get(name, 1.0) for name in self.layers.features]
        data = tuple(
            LevelData._make((x, *constants, scale))
            for x, constants, scale in zip(maps, self._levels, scales, strict=True)
        )
        levels = tuple(
            Level(x.shape[3], x.stride(2), len(v.anchors_wh), v.stride, float(v.scale_xy))
            for x, v in zip(maps, self.head.levels, strict=True)
        )
        head = Head(levels, 5 + self.info.classes, self.head.coding == "exp")
        block = 64 if self.native else 1024
        sizes = {"BLOCK_M": block, "BLOCK_N": 64, "BLOCK_K": 128 // self.dtype.itemsize}
        grid = sum(-(-x.shape[1] * x.shape[2] // block) for x in maps), len(maps[0])
        fixed = {"data": data, "HEAD": head, "OVERLAP": False}
        return Launch(head_kernel.head, grid, arguments | sizes | fixed)

    def _pool(self, step: Pool, view: Callable[[str], Tensor]) -> Launch:
        x, out, block = view(step.source), view(step.output), 16 if self.native else 1024
        arguments: dict[str, Any] = {
            "x": x,
            "out": out,
            "cells": out.shape[:3].numel(),
            "height": out.shape[1],
            "width": out.shape[2],
            "CHANNELS": x.shape[3],
            "PITCH": x.stride(2),
            "OUT_PITCH": out.stride(2),
            "SIZE": step.size,
            "STRIDE": step.stride,
            "PAD": step.pad,
            "UP": step.up,
            "BLOCK_M": block,
            "BLOCK_N": 64,
            "OVERLAP": False,
        }
        return Launch(
            pool_kernel.pool, (-(-arguments["cells"] // block), -(-x.shape[3] // 64)), arguments
        )


def _chain(
    stages: list[LoadedStage], extent: tuple[int, int, int], view: Callable[[str], Tensor]
) -> Launch:
    data = tuple(stage.data(view) for stage in stages)
    chain, x = Chain(tuple(loaded.stage for loaded in stages)), data[0].x
    aligned = x.storage_offset() * x.element_size() % 16 == 0 and x.dtype == data[0].weight.dtype
    arguments: dict[str, Any] = dict(zip(("images", "height", "width"), extent, strict=True))
    arguments |= {"data": data, "CHAIN": chain, "OVERLAP": False}
    problem = Problem(chain, extent, data[0].weight.element_size(), aligned)
    return Launch(conv_kernel.conv, (), arguments, problem)
