"""Quantisation-aware fine-tuning, with rounding exactly where the exporter will put Q/DQ nodes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx, nn

from yolo_deploy.exporters.int8.calibration import calibrate
from yolo_deploy.exporters.int8.pictures import MOST_CALIBRATING, inputs_for
from yolo_deploy.exporters.int8.placement import Placement, trained_ranges
from yolo_deploy.exporters.options import Target
from yolo_deploy.graph.from_torch import trace
from yolo_deploy.models.fuse import fused
from yolo_deploy.models.network import Model
from yolo_deploy.runtimes.source import Source
from yolo_deploy.training.settings import Hyper

QAT_EPOCHS = 10
QAT_HYPER = Hyper(lr0=0.0002, lrf=0.1, warmup_epochs=0, weight_decay=0)
"""Gentle, because the network has no BatchNorm left to steady it."""


def prepare(model: Model, pictures: Sequence[Path], target: Target) -> Model:
    """Folds BatchNorm, as deployment will, and fixes the ranges for training and export."""
    model = Model(fused(model.network), model.info)
    placement, _ = _placement(model, target)
    chosen = [
        pictures[at]
        for at in np.random.default_rng(0).permutation(len(pictures))[:MOST_CALIBRATING]
    ]
    ranges = calibrate(placement, inputs_for(placement.graph, model.info, chosen))
    return Model(
        model.network, replace(model.info, ranges={f"{target}:{k}": v for k, v in ranges.items()})
    )


def quantised_source(model: Model, target: Target) -> Source:
    placement, ranges = _placement(model, target)
    return Source(
        "the INT8 model", stored=(placement.apply(ranges), replace(model.info, precision="int8"))
    )


def fake_quantise(model: Model, target: Target) -> None:
    """From now on the network's forward pass rounds; gradients pass straight through."""
    placement, ranges = _placement(model, target)
    (grids, convs), limit = placement.grids(ranges), placement.scheme.weight_limit
    steps, _, tensors = trace(model.network)

    class Rounding(fx.Interpreter):
        def run_node(self, n: fx.Node) -> Any:
            y = super().run_node(n)
            if grid := grids.get(tensors.get(n, "")):
                return torch.fake_quantize_per_tensor_affine(
                    y, grid.scale, grid.zero, grid.low, grid.high
                )
            return y

        def call_module(self, target: Any, args: Any, kwargs: Any) -> Any:
            conv = self.fetch_attr(target)
            if target not in convs or not isinstance(conv, nn.Conv2d):
                return super().call_module(target, args, kwargs)
            step = (conv.weight.detach().abs().amax((1, 2, 3), keepdim=True) / limit).clamp(
                min=1e-7
            )
            rounding = ((conv.weight / step).round() * step - conv.weight).detach()
            return conv._conv_forward(args[0], conv.weight + rounding, conv.bias)

    def forward(images: Tensor) -> list[Tensor]:
        return list(Rounding(model.network, graph=steps).run(images))

    model.network.forward = forward  # type: ignore[method-assign]


def _placement(model: Model, target: Target) -> tuple[Placement, dict[str, tuple[float, float]]]:
    ranges = trained_ranges(model.info, target)
    return Placement(Source("the float model", model).graph("fp32")[0], target), ranges
