"""Where each channel of each map lies within a cell, so that kernels only see whole vectors."""

from collections import defaultdict

import numpy as np

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.errors import UnavailableError
from yolo_deploy.core.geometry import round_up
from yolo_deploy.graph.layers import Conv, Layers

_SIGNED_ZERO = 128
"""int8 maps are kept as uint8, shifted by this."""


class Storage:
    """A buffer is cut wherever a map within it starts or ends, and each piece is padded."""

    def __init__(self, layers: Layers, lanes: int) -> None:
        self.layers, self._lanes = layers, lanes
        cuts = defaultdict(set)
        for name, count in layers.channels.items():
            root, start = layers.root(name)
            cuts[root] |= {start, start + count}
        self._places = {}
        for root, edges in cuts.items():
            widths = np.diff(sorted(edges))
            starts = np.cumsum([0, *(round_up(width, lanes) for width in widths)])
            pieces = [
                start + np.arange(width) for start, width in zip(starts, widths, strict=False)
            ]
            self._places[root] = np.concatenate(pieces)
        for step in layers.steps:
            pair = (
                (step.residual, step.outputs[0][0])
                if isinstance(step, Conv)
                else (step.source, step.output)
            )
            if pair[0] and (pair[0] == layers.image or not np.array_equal(*map(self.places, pair))):
                raise UnavailableError(f"this runtime has no kernel for the channels of {pair[1]}")

    def first(self, name: str) -> int:
        """The place of its first channel in its buffer's cell."""
        root, start = self.layers.root(name)
        return int(self._places[root][start])

    def places(self, name: str) -> Array:
        """Those of all its channels, counted from the first."""
        root, start = self.layers.root(name)
        places: Array = self._places[root][start : start + self.layers.channels[name]]
        return places - self.first(name)

    def width(self, name: str) -> int:
        """Its channels, with their padding."""
        return round_up(int(self.places(name)[-1]) + 1, self._lanes)

    def size(self, name: str) -> int:
        """The bytes of a channel."""
        return 1 if self.layers.root(name)[0] in self.layers.scales else 4

    def grid(self, name: str) -> tuple[float, int]:
        """The scale and zero point of a map in 8 bits."""
        scale, zero = self.layers.grid(self.layers.root(name)[0])
        return scale or 1.0, 0 if scale is None else _SIGNED_ZERO if zero is None else zero

    def pitch(self, name: str) -> int:
        """The bytes from one cell to the next."""
        return self.width(self.layers.root(name)[0]) * self.size(name)
