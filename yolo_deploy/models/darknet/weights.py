"""Darknet's `.weights` files: a short header, then every layer's floats in order."""

import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from yolo_deploy.core.errors import InputError
from yolo_deploy.core.files import check_file
from yolo_deploy.models.blocks import ConvBlock
from yolo_deploy.models.darknet.layers import Local
from yolo_deploy.models.network import Model
from yolo_deploy.models.structure import check_finite


@torch.no_grad()
def load_weights(model: Model, path: Path, described_by: object) -> Model:
    """Fill a model that was built on the meta device. The file must fit it to the byte."""
    check_file(path)
    with path.open("rb") as file:
        major, minor, _ = struct.unpack("<3i", file.read(12).ljust(12, b"\0"))
        transposed = major > 1000 or minor > 1000
        header = 20 if major * 10 + minor >= 2 and not transposed else 16
        needed = header + 4 * sum(t.numel() for t in stored_tensors(model.network, transposed))
        if extra := path.stat().st_size - needed:
            problem = (
                f"{extra:,} bytes are left over" if extra > 0 else f"{-extra:,} bytes are missing"
            )
            raise InputError(f"{path}: {problem}; {described_by} describes a file of {needed:,}")
        file.seek(header)
        model.network.to_empty(device="cpu").eval()
        for buffer in model.network.buffers():
            buffer.zero_()
        for tensor in stored_tensors(model.network, transposed):
            values = np.fromfile(file, "<f4", tensor.numel())
            tensor.copy_(torch.from_numpy(values).view(tensor.shape))
    check_finite(model, path)
    return model


def stored_tensors(network: nn.Module, transposed: bool = False) -> Iterator[Tensor]:
    for module in network.modules():
        tensors: tuple[Tensor | None, ...] = ()
        if isinstance(module, ConvBlock):
            conv, norm = module.conv, module.norm
            if isinstance(norm, nn.BatchNorm2d):
                tensors = norm.bias, norm.weight, norm.running_mean, norm.running_var
            tensors += conv.bias, conv.weight
        elif isinstance(module, nn.Linear):
            tensors = module.bias, module.weight.T if transposed else module.weight
        elif isinstance(module, Local):
            tensors = module.bias, module.weight
        yield from (tensor for tensor in tensors if tensor is not None)
