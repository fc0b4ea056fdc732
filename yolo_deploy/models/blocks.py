"""The building blocks of YOLOv5.

Each block is handed its parts instead of making them, so a checkpoint with pruned channels or
mixed activations needs no special case. Constructor arguments are kept as attributes of the same
name, which is what `structure.describe` stores.
"""

import torch
from torch import Tensor, nn


class ConvBlock(nn.Module):
    def __init__(self, conv: nn.Conv2d, norm: nn.Module, act: nn.Module) -> None:
        super().__init__()
        self.conv, self.norm, self.act = conv, norm, act

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.act(self.norm(self.conv(x)))
        return y


class Bottleneck(nn.Module):
    def __init__(self, reduce: ConvBlock, expand: ConvBlock, shortcut: bool) -> None:
        super().__init__()
        self.reduce, self.expand, self.shortcut = reduce, expand, shortcut

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.expand(self.reduce(x))
        return x + y if self.shortcut else y


class C3(nn.Module):
    """A cross-stage partial block (Wang et al., 2020): half the channels skip the bottlenecks."""

    def __init__(
        self, main: ConvBlock, blocks: nn.Sequential, bypass: ConvBlock, merge: ConvBlock
    ) -> None:
        super().__init__()
        self.main, self.blocks, self.bypass, self.merge = main, blocks, bypass, merge

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.merge(torch.cat([self.blocks(self.main(x)), self.bypass(x)], 1))
        return y


class BottleneckCSP(nn.Module):
    """C3's forerunner, up to v3.1: both branches end linear and share one BatchNorm."""

    def __init__(
        self,
        main: ConvBlock,
        blocks: nn.Sequential,
        main_out: nn.Conv2d,
        bypass: nn.Conv2d,
        norm: nn.BatchNorm2d,
        act: nn.Module,
        merge: ConvBlock,
    ) -> None:
        super().__init__()
        self.main, self.blocks, self.main_out, self.bypass = main, blocks, main_out, bypass
        self.norm, self.act, self.merge = norm, act, merge

    def forward(self, x: Tensor) -> Tensor:
        both = torch.cat([self.main_out(self.blocks(self.main(x))), self.bypass(x)], 1)
        y: Tensor = self.merge(self.act(self.norm(both)))
        return y


class Focus(nn.Module):
    """The stem up to v5.0: each 2x2 patch of pixels becomes channels, column by column."""

    def __init__(self, conv: ConvBlock) -> None:
        super().__init__()
        self.conv = conv

    def forward(self, x: Tensor) -> Tensor:
        phases = [x[:, :, row::2, column::2] for column in (0, 1) for row in (0, 1)]
        y: Tensor = self.conv(torch.cat(phases, 1))
        return y


class SPP(nn.Module):
    """Spatial pyramid pooling: max-pools of several sizes, side by side."""

    def __init__(self, reduce: ConvBlock, pools: nn.ModuleList, merge: ConvBlock) -> None:
        super().__init__()
        self.reduce, self.pools, self.merge = reduce, pools, merge

    def forward(self, x: Tensor) -> Tensor:
        x = self.reduce(x)
        y: Tensor = self.merge(torch.cat([x, *(pool(x) for pool in self.pools)], 1))
        return y


class SPPF(nn.Module):
    """SPP's result from one small pool applied three times."""

    def __init__(self, reduce: ConvBlock, pool: nn.MaxPool2d, merge: ConvBlock) -> None:
        super().__init__()
        self.reduce, self.pool, self.merge = reduce, pool, merge

    def forward(self, x: Tensor) -> Tensor:
        scales = [self.reduce(x)]
        for _ in range(3):
            scales.append(self.pool(scales[-1]))
        y: Tensor = self.merge(torch.cat(scales, 1))
        return y


class Concat(nn.Module):
    def __init__(self) -> None:
        super().__init__()

    def forward(self, *maps: Tensor) -> Tensor:
        return torch.cat(maps, 1)
