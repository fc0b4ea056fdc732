"""Where a network's maps lie in one block of memory, for one input size."""

import math

import numpy as np

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.geometry import round_up
from yolo_deploy.graph.layers import Conv
from yolo_deploy.runtimes.native.records import LINE, MOST_ROWS, Map
from yolo_deploy.runtimes.native.storage import Storage


class Layout:
    def __init__(self, storage: Storage, height: int, width: int) -> None:
        self._storage, self._size_hw = storage, (height, width)
        self._layers = layers = storage.layers
        stems = (s for s in layers.steps if isinstance(s, Conv) and s.source == layers.image)
        self.border = max(stem.weight.shape[2] for stem in stems)
        """Zeros around the picture, so that a row of the stem's window is always one piece."""
        self._starts, self.bytes = self._allocate()
        self._features = [storage.index(name) for name in layers.features]

    def feed(self, workspace: Array, image: Array) -> None:
        pixels, edge = self._array(workspace, self._layers.image), self.border
        bottom, right = edge + image.shape[0], edge + image.shape[1]
        pixels[:edge] = pixels[bottom:] = pixels[:, :edge] = pixels[:, right:] = 0
        pixels[edge:bottom, edge:right] = image

    def features(self, workspace: Array) -> list[Array]:
        """Each `[1, H, W, C]`. They may be views of the workspace."""
        return [self._array(workspace, root)[None, :, :, at] for root, at in self._features]

    def extent(self, name: str) -> tuple[int, int]:
        shrink = self._layers.shrink[name]
        return self._size_hw[0] // shrink, self._size_hw[1] // shrink

    def shape(self, root: str) -> tuple[int, int, int]:
        height, width = self.extent(root)
        if root == self._layers.image:  # A tap may read a little past the last pixel.
            return height + 2 * self.border + 1, width + 2 * self.border, 3
        return height, width, self._storage.width(root)

    def map(self, name: str, channel: int = 0) -> Map:
        storage, (root, _) = self._storage, self._layers.root(name)
        size = storage.size(name)
        start = self._starts[root] + (storage.first(name) + channel) * size
        return Map(start, self.shape(root)[2] * size, size, *storage.grid(name))

    def _array(self, workspace: Array, root: str) -> Array:
        dtype = np.float32 if self._storage.size(root) == 4 else np.uint8
        return np.ndarray(self.shape(root), dtype, workspace.data, self._starts[root])

    def _allocate(self) -> tuple[dict[str, int], int]:
        """Each buffer takes the lowest gap that fits, from its first use to its last.

        It has spare cells on both sides, for the results that a block or tile has too many.
        """
        layers, last_uses, most = self._layers, self._layers.last_uses(), 0
        starts: dict[str, int] = {}
        live: dict[str, tuple[int, int]] = {}
        for at, step in enumerate(layers.steps):
            for root in (layers.root(name)[0] for name in layers.touched(step)):
                if root in starts:
                    continue
                shape, size = self.shape(root), self._storage.size(root)
                spare = round_up(MOST_ROWS * shape[2] * size, LINE)
                needed, start = round_up(math.prod(shape) * size, LINE) + 2 * spare, 0
                for low, high in sorted(live.values()):
                    start = start if start + needed <= low else high
                starts[root], live[root] = start + spare, (start, start + needed)
                most = max(most, start + needed)
            live = {root: span for root, span in live.items() if last_uses[root] > at}
        return starts, most
