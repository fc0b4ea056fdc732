"""The layers that Darknet has and YOLOv5 does not."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class Shortcut(nn.Module):
    def __init__(self, act: nn.Module) -> None:
        super().__init__()
        self.act = act

    def forward(self, x: Tensor, earlier: Tensor) -> Tensor:
        y: Tensor = self.act(x + earlier)
        return y


class Attention(nn.Module):
    """YOLOv4's point-wise spatial attention (SAM)."""

    def __init__(self) -> None:
        super().__init__()

    def forward(self, gate: Tensor, x: Tensor) -> Tensor:
        return gate * x


class ChannelSlice(nn.Module):
    def __init__(self, start: int, stop: int) -> None:
        super().__init__()
        self.start, self.stop = start, stop

    def forward(self, x: Tensor) -> Tensor:
        return x[:, self.start : self.stop]


class PaddedMaxPool(nn.Module):
    """Pads by `size - 1` in all, the odd cell right and below; padded cells never win."""

    def __init__(self, size: int, stride: int) -> None:
        super().__init__()
        self.size, self.stride = size, stride
        self.before, self.after = (size - 1) // 2, size // 2

    def forward(self, x: Tensor) -> Tensor:
        padded = functional.pad(x, (self.before, self.after) * 2, value=-torch.inf)
        return functional.max_pool2d(padded, self.size, self.stride)


class Reorg(nn.Module):
    """YOLOv2's passthrough.

    Darknet reads the map as if it had fewer channels and more rows and columns, does a
    space-to-depth on that, and reads the result back in the expected shape. Trained weights
    depend on this scrambling.
    """

    def __init__(self, channels: int, stride: int) -> None:
        super().__init__()
        self.channels, self.stride = channels, stride

    def forward(self, x: Tensor) -> Tensor:
        (batch, _, height, width), step = x.shape, self.stride
        misread = x.reshape(batch, self.channels // step**2, height, step, width, step)
        return misread.permute(0, 3, 5, 1, 2, 4).reshape(batch, -1, height // step, width // step)


class Local(nn.Module):
    """YOLOv1's 3x3 convolution with separate weights at each position of a square map."""

    def __init__(self, in_channels: int, out_channels: int, side: int) -> None:
        super().__init__()
        self.in_channels, self.out_channels, self.side = in_channels, out_channels, side
        self.bias = nn.Parameter(torch.zeros(out_channels, side, side))
        self.weight = nn.Parameter(torch.empty(side * side, out_channels, in_channels * 9))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=(self.in_channels * 9) ** -0.5)
        nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        patches = functional.unfold(x, 3, padding=1)
        y = torch.einsum("bkp,pok->bop", patches, self.weight)
        return y.unflatten(2, (self.side, self.side)) + self.bias  # type: ignore[no-any-return]


class GridOutput(nn.Module):
    """Rearranges YOLOv1's flat output as an ordinary output map.

    The flat vector holds each cell's classes, then each predictor's confidence, then each
    predictor's box. The predictors of a cell share its classes.
    """

    def __init__(self, side: int, predictors: int, classes: int) -> None:
        super().__init__()
        self.side, self.predictors, self.classes = side, predictors, classes

    def order(self, device: torch.device | None = None) -> Tensor:
        """The flat position of each value of the `[predictors * (5 + classes), side, side]` map."""
        cells, count = self.side**2, self.predictors
        sizes = [cells * self.classes, cells * count, cells * count * 4]
        classes, confidences, boxes = torch.arange(sum(sizes), device=device).split(sizes)
        shared = classes.view(cells, 1, -1).expand(-1, count, -1)
        rows = torch.cat(
            [boxes.view(cells, count, 4), confidences.view(cells, count, 1), shared], 2
        )
        return rows.permute(1, 2, 0).reshape(-1, self.side, self.side)

    def forward(self, x: Tensor) -> Tensor:
        return x[:, self.order(x.device)]
