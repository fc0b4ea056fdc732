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
        cuts: dict[str, set[int]] = defaultdict(set)
        for name, count in layers.channels.items():
            root, start = layers.root(name)
            cuts[root] |= {start, start + count}
        self._places = {root: _padded(sorted(edges), lanes) for root, edges in cuts.items()}
        for step in layers.steps:
            if not isinstance(step, Conv):
                self._require_alike(step.source, step.output)
            elif step.residual:
                self._require_alike(step.residual, step.outputs[0][0])

    def first(self, name: str) -> int:
        """The place of its first channel in its buffer's cell."""
        root, start = self.layers.root(name)
        return int(self._places[root][start])

    def places(self, name: str) -> Array:
        """Those of all its channels, counted from the first."""
        root, start = self.layers.root(name)
        places: Array = self._places[root][start : start + self.layers.channels[name]]
        return places - self.first(name)

    def index(self, name: str) -> tuple[str, slice | Array]:
        """Its buffer, and what picks its channels from a cell of that."""
        places = self.first(name) + self.places(name)
        whole = places[-1] - places[0] < len(places)
        return self.layers.root(name)[0], slice(places[0], places[-1] + 1) if whole else places

    def width(self, name: str) -> int:
        """Its channels, with their padding."""
        return round_up(int(self.places(name)[-1]) + 1, self._lanes)

    def size(self, name: str) -> int:
        """The bytes of a channel."""
        return 1 if self.layers.root(name)[0] in self.layers.scales else 4

    def grid(self, name: str) -> tuple[float, int]:
        """The scale and zero point of a map in 8 bits."""
        scale, zero = self.layers.grid(self.layers.root(name)[0])
        if scale is None:
            return 1.0, 0
        return scale, _SIGNED_ZERO if zero is None else zero

    def _require_alike(self, read: str, written: str) -> None:
        if read == self.layers.image or not np.array_equal(self.places(read), self.places(written)):
            raise UnavailableError(f"this runtime has no kernel for the channels of {written}")


def _padded(edges: list[int], lanes: int) -> Array:
    pieces, start = [], 0
    for width in np.diff(edges).tolist():
        pieces.append(start + np.arange(width))
        start += round_up(width, lanes)
    return np.concatenate(pieces)
