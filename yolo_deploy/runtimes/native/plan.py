"""A program's steps for one input size: where its maps lie, and how the work is shared out."""

import numpy as np

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.geometry import round_up
from yolo_deploy.graph.layers import Conv, Pool
from yolo_deploy.runtimes.native import kernels
from yolo_deploy.runtimes.native.compiler import address_of
from yolo_deploy.runtimes.native.language import WORD, pack
from yolo_deploy.runtimes.native.packing import Packed
from yolo_deploy.runtimes.native.program import Program
from yolo_deploy.runtimes.native.records import LINE, MOST_ROWS, Arguments, Map, Step, Tap
from yolo_deploy.runtimes.native.sharing import TASKS_PER_THREAD, share_out


class Plan:
    """It never changes, and holds no map itself, so any number of runs may share it."""

    def __init__(self, program: Program, height: int, width: int, threads: int) -> None:
        self._program, self._layers, self._storage = program, program.layers, program.storage
        self._size_hw, self._threads, self._kept = (height, width), threads, list[Array]()
        stems = [s for s in self._layers.steps if s.source == self._layers.image]
        self._border = max(s.weight.shape[2] for s in stems if isinstance(s, Conv))
        self._starts, self.workspace_bytes = self._allocate()
        self.scratch_bytes, self._tables = kernels.BLOCK_BYTES, dict[object, Array]()
        self.steps = pack(
            [
                self._conv(step, program.packed[at]) if isinstance(step, Conv) else self._pool(step)
                for at, step in enumerate(self._layers.steps)
            ]
        )

    def feed(self, workspace: Array, image: Array) -> None:
        """Inside a border of zeros, so that a row of the stem's window is always one piece."""
        pixels, edge = self._array(workspace, self._layers.image), self._border
        pixels[:edge] = pixels[edge + image.shape[0] :] = 0
        pixels[:, :edge] = pixels[:, edge + image.shape[1] :] = 0
        pixels[edge : edge + image.shape[0], edge : edge + image.shape[1]] = image

    def feature(self, workspace: Array, name: str) -> Array:
        """`[1, H, W, C]`, which may be a view of the workspace."""
        places = self._storage.first(name) + self._storage.places(name)
        cells = self._array(workspace, self._layers.root(name)[0])[None]
        return cells if len(places) == cells.shape[3] else cells.take(places, 3)

    def _extent(self, name: str) -> tuple[int, int]:
        return self._size_hw[0] // self._layers.shrink[name], self._size_hw[
            1
        ] // self._layers.shrink[name]

    def _shape(self, root: str) -> tuple[int, int, int]:
        height, width = self._extent(root)
        if root == self._layers.image:  # A tap may read a little past its last pixel.
            return height + 2 * self._border + 1, width + 2 * self._border, 3
        return height, width, self._storage.width(root)

    def _array(self, workspace: Array, root: str) -> Array:
        dtype = np.float32 if self._storage.size(root) == 4 else np.uint8
        return np.ndarray(self._shape(root), dtype, workspace.data, self._starts[root])

    def _allocate(self) -> tuple[dict[str, int], int]:
        """The lowest gap that fits, from a buffer's first use to its last.

        Each has spare cells on both sides, for the results that a block or tile has too many.
        """
        layers, last_uses = self._layers, self._layers.last_uses()
        starts, live, most = {}, dict[str, tuple[int, int]](), 0
        for at, step in enumerate(layers.steps):
            for root in (layers.root(name)[0] for name in layers.touched(step)):
                if root not in starts:
                    height, width, channels = self._shape(root)
                    spare = round_up(MOST_ROWS * channels * self._storage.size(root), LINE)
                    size = (
                        round_up(height * width * channels * self._storage.size(root), LINE)
                        + 2 * spare
                    )
                    start = 0
                    for low, high in sorted(live.values()):
                        start = start if start + size <= low else high
                    starts[root], live[root] = start + spare, (start, start + size)
                    most = max(most, start + size)
            live = {root: span for root, span in live.items() if last_uses[root] > at}
        return starts, most

    def _keep(self, array: Array) -> int:
        self._kept.append(array)
        return array.ctypes.data

    def _map(self, name: str, channel: int = 0) -> Map:
        storage, start = self._storage, self._starts[self._layers.root(name)[0]]
        start += (storage.first(name) + channel) * storage.size(name)
        return Map(start, storage.pitch(name), storage.size(name), *storage.grid(name))

    def _windows(
        self, extent: tuple[int, int], size: int, stride: int, pad: int, up: int = 1
    ) -> Array:
        if (key := (extent, size, stride, pad, up)) not in self._tables:
            self._tables[key] = _windows(*key)
        return self._tables[key]

    def _taps(self, name: str, depth: int, *window: int) -> list[Tap]:
        source = self._map(name)
        table = self._windows(self._extent(name), *window)
        return [Tap(row.ctypes.data, source.start, source.pitch, depth) for row in table]

    def _stem_taps(self, step: Conv, depths: list[int]) -> list[Tap]:
        (height, width), row = self._size_hw, self._shape(step.source)[1]
        corner, pitch = self._border - step.pad, 3 * self._storage.size(step.source)
        ys, xs = (np.arange(0, side, step.stride, np.int32) + corner for side in (height, width))
        table = self._keep(np.pad((ys[:, None] * row + xs).ravel(), (0, MOST_ROWS), "edge"))
        start = self._starts[step.source]
        return [Tap(table, start + y * row * pitch, pitch, depth) for y, depth in enumerate(depths)]

    def _conv(self, step: Conv, packed: Packed) -> Step:
        extent, depth, tiling = self._extent(step.outputs[0][0]), packed.depths[-1], packed.tiling
        cells, order = extent[0] * extent[1], 0
        if step.source == self._layers.image:
            taps = self._stem_taps(step, packed.depths)
        elif tiling:
            taps = self._taps(step.source, depth, tiling.points, tiling.side * step.stride, 1)
            results = self._windows(extent, tiling.side, tiling.side, 0)
            cells, order = results.shape[1] - MOST_ROWS, self._keep(results.T.copy())
        else:
            taps = self._taps(step.source, depth, step.weight.shape[2], step.stride, step.pad)
        if coarse := self._layers.coarse.get(step.source):
            taps = self._taps(coarse, packed.depths[0], 1, 1, 0, 2) + taps
        columns = [
            self._map(name, channel)
            for name, _ in step.outputs
            for channel in range(0, self._storage.width(name), self._program.cpu.lanes)
        ]
        chunk, group = share_out(packed, cells, step.stride, self._threads)
        if tiling:
            needed = kernels.winograd_scratch(
                self._program.cpu, packed.variant, tiling, depth, chunk
            )
            self.scratch_bytes = max(self.scratch_bytes, needed)
        return self._step(
            packed.kernel,
            Arguments(
                *(cells, chunk, len(packed.weights), group),
                *(self._keep(pack(taps)), len(taps), self._keep(pack(columns))),
                self._keep(
                    pack([self._map(step.residual) if step.residual else Map(0, 0, 4, 1, 0)])
                ),
                padding=self._padding(max(packed.depths), self._storage.grid(step.source)[1]),
                weights=packed.weights.ctypes.data,
                panel_bytes=packed.weights.shape[1],
                bias=packed.bias.ctypes.data,
                gain=packed.gain.ctypes.data,
                slope=step.slope,
                order=order,
            ),
        )

    def _pool(self, step: Pool) -> Step:
        cpu, source, (height, width) = (
            self._program.cpu,
            self._map(step.source),
            self._extent(step.output),
        )
        taps = self._taps(step.source, 0, step.size, step.stride, step.pad, step.up)
        channels, chunk = (
            self._storage.width(step.source),
            -(-height * width // (TASKS_PER_THREAD * self._threads)),
        )
        lowest = (
            np.full(channels, -np.inf, np.float32)
            if source.size == 4
            else np.zeros(channels, np.uint8)
        )
        self.scratch_bytes = max(self.scratch_bytes, len(taps) * WORD)
        return self._step(
            address_of(kernels.pool, cpu, bool(self._layers.scales)),
            Arguments(
                *(height * width, chunk, channels // cpu.lanes, channels // cpu.lanes),
                *(self._keep(pack(taps)), len(taps), self._keep(pack([self._map(step.output)]))),
                self._keep(pack([source])),
                padding=self._keep(lowest),
            ),
        )

    def _padding(self, depth: int, zero: int) -> int:
        return self._keep(np.full(depth, zero, np.uint8))

    def _step(self, kernel: int, given: Arguments) -> Step:
        tasks = -(-given.cells // given.chunk) * -(-given.panels // given.group)
        return Step(kernel, self._keep(pack([given])), tasks)


def _windows(extent: tuple[int, int], size: int, stride: int, pad: int, up: int) -> Array:
    """`[size * size, windows + MOST_ROWS]`: the cell under each place of each window, or -1."""
    lines = []
    for side in extent:
        at = np.arange(size)[:, None] + np.arange(0, side * up, stride) - pad
        lines.append(np.where((at >= 0) & (at < side * up), at // up, -(2**30)))
    ys = np.where(lines[0] < 0, lines[0], lines[0] * extent[1]).astype(np.int32)
    cells = np.maximum(ys[:, None, :, None] + lines[1].astype(np.int32)[:, None], -1)
    return np.pad(cells.reshape(size**2, -1), ((0, 0), (0, MOST_ROWS)), constant_values=-1)
