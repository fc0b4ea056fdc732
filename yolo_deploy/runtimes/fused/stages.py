"""A convolution as the kernel takes it: its constants on the device, and where its maps lie."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.errors import UnavailableError
from yolo_deploy.graph.layers import Layers
from yolo_deploy.runtimes.fused import stem
from yolo_deploy.runtimes.fused.arguments import Stage, StageData, Window
from yolo_deploy.runtimes.fused.chains import Link

_WIDEST_WINDOW = 15


def to_device(array: Array, device: torch.device, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.tensor(np.ascontiguousarray(array), dtype=dtype, device=device)


class LoadedStage:
    def __init__(
        self,
        layers: Layers,
        link: Link,
        last: bool,
        dtype: torch.dtype,
        device: torch.device,
        approximate: bool,
    ) -> None:
        conv, self._link, self._layers = link.conv, link, layers
        (filters, depth, size, _), scale = conv.weight.shape, layers.scales.get(conv.source)
        if size > _WIDEST_WINDOW or (conv.gain is not None and scale is None):
            reason = f"a {size}x{size} window" if size > _WIDEST_WINDOW else "int8 weights on float"
            raise UnavailableError(
                f"the fused runtime has no kernel for Conv of {reason} ({conv.source})"
            )
        self._coarse = layers.coarse.get(conv.source)
        channels = layers.channels[conv.source] - link.carried
        square = [(side, side) for side in (size, conv.stride, conv.pad)]
        window = Window(channels, self._pitch(conv.source), size * channels, 0, *square)
        self._results_per_cell = 1
        if stem.can_widen(layers, conv):
            conv, window = stem.widen(conv)
            self._results_per_cell = len(conv.weight) // filters
        gain = conv.gain
        if scale is not None:
            gain = scale * (np.ones(len(conv.weight)) if gain is None else gain)
        weight = conv.weight.transpose(0, 2, 3, 1).reshape(len(conv.weight), -1)
        self.weight = to_device(weight, device, dtype if conv.gain is None else torch.int8)
        self.gain = None if gain is None else to_device(gain, device)
        self.bias = to_device(conv.bias, device)
        self._outputs = [*(name for name, _ in conv.outputs), None][:2]
        upsampled = depth - channels - link.carried
        self.stage = Stage(
            *weight.shape,
            carried=link.carried,
            coarse=Window(upsampled, self._pitch(self._coarse), upsampled) if upsampled else None,
            window=window if channels else None,
            activation="silu_approx"
            if approximate and conv.activation == "silu"
            else conv.activation,
            round_branch=conv.branch_scale > 0,
            round_result=not last and self._outputs[0] in layers.scales,
            split=conv.outputs[0][1],
            residual_pitch=self._pitch(conv.residual),
            out_pitch=self._pitch(self._outputs[0]) * self._results_per_cell * link.stored,
            out2_pitch=self._pitch(self._outputs[1]),
        )

    def extent(self, images: int, height: int, width: int) -> tuple[int, int, int]:
        """The kernel's output cells, for an input of this size."""
        shrink = self._layers.shrink[self._link.conv.outputs[0][0]]
        return images, height // shrink, width // shrink // self._results_per_cell

    def data(self, view: Callable[[str], Tensor]) -> StageData:
        (conv, carried, stored), (out, out2) = self._link, self._outputs
        names = self._coarse, conv.residual, out if stored else None, out2
        coarse, *maps = (view(name) if name else None for name in names)
        scales = (self._layers.scales.get(name or "", 1.0) for name in (conv.residual, out, out2))
        return StageData._make(
            (
                view(conv.source)[..., carried:] if self.stage.window else None,
                *(coarse, self.weight, self.gain, self.bias, *maps),
                *(float(conv.slope), conv.branch_scale, *scales),
            )
        )

    def _pitch(self, name: str | None) -> int:
        return self._layers.channels[self._layers.root(name)[0]] if name else 0
