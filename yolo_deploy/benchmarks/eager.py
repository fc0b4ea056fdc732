"""The published method: eager PyTorch with BatchNorm folded; and what a model costs on paper."""

from collections.abc import Callable

import torch
from torch.utils.flop_counter import FlopCounterMode

from yolo_deploy.models.decode import decode
from yolo_deploy.models.fuse import fused
from yolo_deploy.models.network import Model


def eager(model: Model, device: str, batch: int, size: int) -> Callable[[], object]:
    """The network with dense decoding, on a square input: FP32 on a CPU, FP16 on a GPU."""
    dtype = torch.float32 if device == "cpu" else torch.float16
    network = fused(model.network).to(device, dtype)
    images = torch.rand(batch, 3, size, size, device=device, dtype=dtype)

    @torch.inference_mode()
    def run() -> object:
        return decode(network(images), model.head)[0, 0, 0].item()

    return run


def cost(model: Model, size_wh: tuple[int, int] = (640, 640)) -> tuple[int, int]:
    """Parameters with BatchNorm folded, and two operations for each multiply-add of one picture.

    Adding a convolution's bias counts as one, as it does in the published figures.
    """
    network, biased = fused(model.network).to("meta"), []
    for module in network.modules():
        if isinstance(module, torch.nn.Conv2d):
            module.register_forward_hook(lambda _, __, y: biased.append(y.numel()))
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        network(torch.empty(1, 3, *size_wh[::-1], device="meta"))
    parameters = sum(parameter.numel() for parameter in network.parameters())
    return parameters, counter.get_total_flops() + 2 * sum(biased)
