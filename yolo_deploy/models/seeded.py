"""Random weights that behave like trained ones, for timing a model that has no weights."""

from dataclasses import replace

import numpy as np
import torch
from torch import nn

from yolo_deploy.data.scenes import scene
from yolo_deploy.models.decode import by_anchor, to_input
from yolo_deploy.models.network import Model

# Trained yolov5n on COCO pictures has roughly these shares of rows above 0.25 and above 0.001.
_CONFIDENT_SHARE = 0.0015
_FAINT_SHARE = 0.08


@torch.no_grad()
def seed_weights(model: Model, seed: int = 0) -> Model:
    """Give activations a steady scale, and the head a realistic number of candidates."""
    generator, network, info = torch.Generator().manual_seed(seed), model.network, model.info
    for parameter in network.parameters():
        spread = parameter[0].numel() ** -0.5 if parameter.ndim > 1 else 0.1
        parameter.normal_(0, spread, generator=generator)
    norms = [module for module in network.modules() if isinstance(module, nn.BatchNorm2d)]
    momenta = [norm.momentum for norm in norms]
    for norm in norms:
        # In the activation's straighter part, or rounding errors would grow with every layer.
        norm.weight.fill_(0.4)
        norm.bias.add_(1.0)
        norm.momentum = 1.0
    size_wh = info.size.largest_wh(info.stride) if info.fixed_size else (8 * info.stride,) * 2
    pictures = np.stack([scene(seed + index, size_wh).image for index in range(2)])
    network.eval()
    for norm in norms:
        norm.train()
    raw_maps = network(to_input(torch.from_numpy(pictures)))
    for norm, momentum in zip(norms, momenta, strict=True):
        norm.momentum = momentum
    network.eval()
    if model.head.coding != "direct":
        for index, raw, level in zip(network.outputs, raw_maps, model.head.levels, strict=True):
            _shape_output(output_conv(network.layers[index]), by_anchor(raw, level))
    return Model(network, replace(info, seeded=True))


def output_conv(layer: nn.Module) -> nn.Conv2d:
    return next(module for module in layer.modules() if isinstance(module, nn.Conv2d))


def _shape_output(conv: nn.Conv2d, logits: torch.Tensor) -> None:
    """Rescale each output channel so that its logits have a trained head's mean and spread."""
    mean, spread = torch.zeros(logits.shape[-1]), torch.full((logits.shape[-1],), 0.5)
    mean[5:], spread[5:] = (-4.0, 2.5) if logits.shape[-1] > 15 else (0.0, 2.5)
    seen = logits.transpose(0, 1).flatten(1, 3)
    seen_mean, seen_spread = seen.mean(1), seen.std(1) + 1e-6
    scores = (seen[..., 4] - seen_mean[:, 4:5]) / seen_spread[:, 4:5]
    faint, confident = scores.quantile(torch.tensor([1 - _FAINT_SHARE, 1 - _CONFIDENT_SHARE]))
    faint_logit, confident_logit = torch.tensor([0.001, 0.25]).logit()
    spread[4] = ((confident_logit - faint_logit) / (confident - faint)).clamp(max=5)
    mean[4] = confident_logit - confident * spread[4]
    gain = spread / seen_spread
    assert conv.bias is not None
    conv.weight.mul_(gain.view(-1, 1, 1, 1))
    conv.bias.mul_(gain.flatten()).add_((mean - seen_mean * gain).flatten())
