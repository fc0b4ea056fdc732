"""YOLOv4's optional regularisers. They touch only the copy of the network that is trained."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from yolo_deploy.models.network import Network

_BLOCK = 3


def add_dropblock(network: Network, share: float) -> None:
    """Blank squares of the maps that the output layers read (Ghiasi et al., 2018)."""

    def drop(module: nn.Module, _: object, x: Tensor) -> Tensor:
        if not module.training or x.ndim != 4:
            return x
        seeds = (torch.rand_like(x) < share / _BLOCK**2).to(x.dtype)
        kept = 1 - functional.max_pool2d(seeds, _BLOCK, 1, _BLOCK // 2)
        dropped: Tensor = x * kept / kept.mean().clamp(min=0.05)
        return dropped

    for output in network.outputs:
        network.layers[network.inputs[output][0]].register_forward_hook(drop)


class CrossBatchNorm(nn.BatchNorm2d):
    """CmBN: statistics gathered over all the mini-batches of one optimiser step."""

    earlier: list[Tensor]

    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return super().forward(input)
        assert self.running_mean is not None and self.running_var is not None  # noqa: PT018
        x = input.float()
        moments = torch.stack([x.mean((0, 2, 3)), x.square().mean((0, 2, 3))])
        mean, square = torch.stack([*self.earlier, moments]).mean(0)
        self.earlier.append(moments.detach())
        variance = (square - mean.square()).clamp(min=0)
        self.running_mean.lerp_(mean.detach(), self.momentum or 0.1)
        self.running_var.lerp_(variance.detach(), self.momentum or 0.1)
        gain = self.weight * (variance + self.eps).rsqrt()
        y: Tensor = x * gain[:, None, None] + (self.bias - mean * gain)[:, None, None]
        return y.to(input.dtype)


def use_cross_batch_norm(network: Network) -> list[CrossBatchNorm]:
    """Returns the layers, whose `earlier` must be cleared after each optimiser step."""
    norms = []
    for parent in list(network.modules()):
        for name, old in parent.named_children():
            if isinstance(old, nn.BatchNorm2d):
                new = CrossBatchNorm(old.num_features, old.eps, old.momentum)
                new.load_state_dict(old.state_dict(keep_vars=True), assign=True)
                new.earlier = []
                setattr(parent, name, new)
                norms.append(new)
    return norms
