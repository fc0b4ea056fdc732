"""A program's steps for one input size, as the records that the kernels read."""

from functools import cache

import numpy as np

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.geometry import round_up
from yolo_deploy.graph.layers import Conv, Pool
from yolo_deploy.runtimes.native import kernels
from yolo_deploy.runtimes.native.compiler import address_of
from yolo_deploy.runtimes.native.language import pack
from yolo_deploy.runtimes.native.packing import Packed
from yolo_deploy.runtimes.native.program import Program
from yolo_deploy.runtimes.native.records import LINE, MOST_ROWS, Arguments, Map, Step, Tap
from yolo_deploy.runtimes.native.sharing import TASKS_PER_THREAD, parts, share_out
from yolo_deploy.runtimes.native.workspace import Layout

_NO_MAP = Map(start=0, pitch=0, size=4, scale=1, zero=0)
_OUTSIDE = -(2**30)


class Plan:
    """It never changes, and holds no map itself, so any number of runs may share it."""

    def __init__(self, program: Program, height: int, width: int, threads: int) -> None:
        self._cpu, self._layers, self._storage = program.cpu, program.layers, program.storage
        self.layout, self.threads = Layout(program.storage, height, width), threads
        self.scratch_bytes = kernels.BLOCK_BYTES
        self._table = cache(_windows)  # Layers share the tables, which this also keeps alive.
        self._kept: list[Array] = []
        steps = [
            self._conv(step, program.packed[at]) if isinstance(step, Conv) else self._pool(step)
            for at, step in enumerate(self._layers.steps)
        ]
        self.steps = pack(steps)
        self.bytes = self.layout.bytes + threads * self.scratch_bytes
        """Of a workspace: the maps, and then each thread's scratch."""

    def _conv(self, step: Conv, packed: Packed) -> Step:
        layout, tiling, depth = self.layout, packed.tiling, packed.depths[-1]
        extent = layout.extent(step.outputs[0][0])
        cells, order = extent[0] * extent[1], 0
        if step.source == self._layers.image:
            taps = [self._stem_tap(step, depth)]
        elif tiling:
            taps = self._taps(step.source, depth, tiling.points, tiling.side * step.stride, 1)
            results = self._table(extent, tiling.side, tiling.side, 0, 1)[:, :-MOST_ROWS].T.copy()
            cells, order = len(results), self._keep(results)
        else:
            taps = self._taps(step.source, depth, step.weight.shape[2], step.stride, step.pad)
        if coarse := self._layers.coarse.get(step.source):
            taps = self._taps(coarse, packed.depths[0], 1, 1, 0, up=2) + taps
        columns = [
            layout.map(name, channel)
            for name, _ in step.outputs
            for channel in range(0, self._storage.width(name), self._cpu.lanes)
        ]
        chunk, group = share_out(packed, cells, step.stride, self.threads)
        if tiling:
            needed = kernels.winograd_scratch(self._cpu, packed.variant, tiling, depth, chunk)
            self.scratch_bytes = max(self.scratch_bytes, round_up(needed, LINE))
        zeros = np.full(max(packed.depths), self._storage.grid(step.source)[1], np.uint8)
        arguments = Arguments(
            cells=cells,
            chunk=chunk,
            panels=len(packed.weights),
            group=group,
            taps=self._keep(pack(taps)),
            tap_count=len(taps),
            columns=self._keep(pack(columns)),
            addend=self._keep(pack([layout.map(step.residual) if step.residual else _NO_MAP])),
            padding=self._keep(zeros),
            weights=self._keep(packed.weights),
            panel_bytes=packed.weights.shape[1],
            bias=self._keep(packed.bias),
            gain=self._keep(packed.gain),
            slope=step.slope,
            order=order,
        )
        return self._step(packed.kernel, arguments)

    def _pool(self, step: Pool) -> Step:
        source, (height, width) = self.layout.map(step.source), self.layout.extent(step.output)
        taps = self._taps(step.source, 0, step.size, step.stride, step.pad, step.up)
        channels = self._storage.width(step.source)
        lowest = np.float32(-np.inf) if source.size == 4 else np.uint8(0)
        self.scratch_bytes = max(self.scratch_bytes, len(taps) * LINE)
        arguments = Arguments(
            cells=height * width,
            chunk=parts(height * width, TASKS_PER_THREAD * self.threads),
            panels=channels // self._cpu.lanes,
            group=channels // self._cpu.lanes,
            taps=self._keep(pack(taps)),
            tap_count=len(taps),
            columns=self._keep(pack([self.layout.map(step.output)])),
            addend=self._keep(pack([source])),
            padding=self._keep(np.full(channels, lowest)),
        )
        return self._step(address_of(kernels.pool, self._cpu, bool(self._layers.scales)), arguments)

    def _taps(
        self, name: str, depth: int, size: int, stride: int, pad: int, up: int = 1
    ) -> list[Tap]:
        table = self._table(self.layout.extent(name), size, stride, pad, up)
        source = self.layout.map(name)
        rows = range(table.ctypes.data, table.ctypes.data + table.nbytes, table.strides[0])
        return [Tap(row, source.start, source.pitch, depth) for row in rows]

    def _stem_tap(self, step: Conv, depth: int) -> Tap:
        """One for the whole window, since the picture has a border."""
        layout, corner = self.layout, self.layout.border - step.pad
        (start, pitch, *_), row = layout.map(step.source), layout.shape(step.source)[1]
        ys, xs = (np.arange(0, n, step.stride) + corner for n in layout.extent(step.source))
        table = self._keep(np.pad((ys[:, None] * row + xs).ravel(), (0, MOST_ROWS)).astype("i4"))
        return Tap(table, start, pitch, depth, lines=step.weight.shape[2], jump=row * pitch)

    def _step(self, kernel: int, given: Arguments) -> Step:
        tasks = parts(given.cells, given.chunk) * parts(given.panels, given.group)
        return Step(kernel, self._keep(pack([given])), tasks)

    def _keep(self, array: Array) -> int:
        """Its address, which is good for as long as the plan lives."""
        self._kept.append(array)
        return array.ctypes.data


def _windows(extent: tuple[int, int], size: int, stride: int, pad: int, up: int) -> Array:
    """`[size * size, windows + MOST_ROWS]`: the cell under each place of each window, or -1."""
    lines = []
    for side, pitch in zip(extent, (extent[1], 1), strict=True):
        at = np.arange(size)[:, None] + np.arange(0, side * up, stride) - pad
        inside = (at >= 0) & (at < side * up)
        lines.append(np.where(inside, at // up * pitch, _OUTSIDE).astype(np.int32))
    cells = np.maximum(lines[0][:, None, :, None] + lines[1][:, None], -1).reshape(size**2, -1)
    table = np.full((size**2, cells.shape[1] + MOST_ROWS), -1, np.int32)
    table[:, :-MOST_ROWS] = cells
    return table
