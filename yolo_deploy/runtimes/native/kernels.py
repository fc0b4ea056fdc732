"""The kernels. Each does one task of a step: `kernel(arguments, workspace, scratch, task)`."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from yolo_deploy.core.arrays import Array
from yolo_deploy.runtimes.native import arithmetic
from yolo_deploy.runtimes.native.arithmetic import DEPTH_STEP, Prefetch, accumulate, read, write
from yolo_deploy.runtimes.native.compiler import Processor
from yolo_deploy.runtimes.native.language import I32, I64, WORD, Code, Value, Variables
from yolo_deploy.runtimes.native.records import LINE, Arguments, Map, Tap, Variant
from yolo_deploy.runtimes.native.winograd import Tiling

BLOCK_BYTES = 36 * LINE
"""Scratch starts with this much room for a block or a tile in passing."""


class _Task:
    def __init__(self, cpu: Processor) -> None:
        self.code = code = Code(4, cpu.lanes)
        address, self.workspace, self.scratch, number = code.arguments
        self.given = given = code.record(Arguments, address)
        groups = (given.panels + given.group - 1) // given.group
        cell, panel = number // groups * given.chunk, number % groups * given.group
        self.cells = cell, (cell + given.chunk).at_most(given.cells)
        self.panels = panel, (panel + given.group).at_most(given.panels)

    def look_up(self, table: Value, index: Any) -> Value:
        return self.code.load(table + index * 4, I32).cast("sext", I64)

    def sources(self, tap: Tap, first: Value, count: int) -> list[Value]:
        """Where a tap lies for `count` results."""
        table, start = tap.table + first * 4, self.workspace + tap.start
        cells = [self.look_up(table, row) for row in range(count)]
        return [(cell >= 0).choose(start + cell * tap.pitch, self.given.padding) for cell in cells]

    def list_window(self, result: Value, addresses: Value) -> None:
        """Writes down where every tap lies for one result."""
        for index in self.code.loop(0, self.given.tap_count):
            tap = self.code.record(Tap, self.given.taps, index)
            self.code.store(addresses + index * WORD, self.sources(tap, result, 1)[0])

    def prefetch(self, address: Value, variant: Variant, lines: int) -> Prefetch:
        """It moves on once by as much as the weights, which each block of cells reads anew."""
        blocks = (self.cells[1] - self.cells[0] + variant.rows - 1) // variant.rows
        share = DEPTH_STEP // 4 * variant.vectors * self.code.vector_bytes // lines
        step = ((blocks + (share - 1)) // blocks).at_most(LINE)
        return Prefetch(Variables(self.code, address), step, lines)

    def per_filter(self, numbers: Value, column: Value) -> Value:
        return self.code.load(numbers + column * self.code.vector_bytes, self.code.floats)

    def finish(self, x: Any, column: Value, cells: Sequence[Value], variant: Variant) -> None:
        """Bias, activation, residual and store, for one vector of filters at these cells."""
        code, given = self.code, self.given
        x = x + self.per_filter(given.bias, column)
        results = Variables(code, arithmetic.activate(code, x, variant.activation, given.slope))
        addend, target = code.record(Map, given.addend), code.record(Map, given.columns, column)
        with code.when(addend.pitch > 0):
            start = self.workspace + addend.start + column * code.lanes * addend.size
            places = [start + cell * addend.pitch for cell in cells]
            results.set(results.get() + read(code, addend, places, variant.mixed))
        start = self.workspace + target.start
        places = [start + cell * target.pitch for cell in cells]
        write(code, target, places, results.get(), variant.mixed)


def direct(cpu: Processor, variant: Variant) -> str:
    """A convolution as a matrix product whose rows are found through the taps' tables."""
    task = _Task(cpu)
    code, given, rows, vectors = task.code, task.given, variant.rows, variant.vectors
    kind, size = code.integers if variant.integer else code.floats, code.vector_bytes
    together = rows if rows < 12 else 6
    for panel in code.loop(*task.panels):
        address = given.weights + panel * given.panel_bytes
        ahead = task.prefetch(address + given.panel_bytes, variant, 1)
        for cell in code.loop(*task.cells, rows):
            sums = Variables(code, [[code.constant(kind, 0)] * vectors] * rows)
            weights = Variables(code, address)
            for index in code.loop(0, given.tap_count):
                tap = code.record(Tap, given.taps, index)
                sources = task.sources(tap, cell, rows)
                for line in code.loop(0, tap.lines * tap.jump, tap.jump):
                    accumulate(code, cpu, sums, sources, (line, line + tap.depth), weights, ahead)
            # Out of the registers, which the activation needs.
            for at, total in enumerate(sums.get().T.flat):
                code.store(task.scratch + at * size, total)
            for j in code.loop(0, vectors):
                for row in code.loop(0, rows, together):
                    first, column = task.scratch + (j * rows + row) * size, panel * vectors + j
                    x = np.array([code.load(first + i * size, kind) for i in range(together)])
                    if variant.integer:
                        x = np.array([total.cast("sitofp", code.floats) for total in x])
                        x = x * task.per_filter(given.gain, column)
                    task.finish(x, column, [cell + row + i for i in range(together)], variant)
    return code.finish()


def winograd_scratch(
    cpu: Processor, variant: Variant, tiling: Tiling, depth: int, chunk: int
) -> int:
    """Its planes lie a cache line apart, so that they share no cache set."""
    points, width = tiling.points**2, 4 * cpu.lanes * variant.vectors
    return BLOCK_BYTES + points * (LINE + chunk * depth + LINE) + chunk * (points * width + LINE)


def winograd(cpu: Processor, variant: Variant, tiling: Tiling) -> str:
    """Transforms a chunk of tiles once; then, panel by panel, multiplies and transforms back."""
    task = _Task(cpu)
    code, given, rows, vectors = task.code, task.given, variant.rows, variant.vectors
    (first, stop), side, size = task.cells, tiling.points, code.vector_bytes
    depth, width = code.record(Tap, given.taps).depth, vectors * size
    window = task.scratch + BLOCK_BYTES
    inputs, plane_bytes = window + side**2 * LINE, given.chunk * depth + LINE
    products, tile_bytes = inputs + plane_bytes * side**2, side**2 * width + LINE

    for tile in code.loop(first, stop):
        task.list_window(tile, window)
        for offset in code.loop(0, depth, size):
            cell = lambda place: code.load(window + place * WORD, I64) + offset  # noqa: B023, E731
            for y, line in _both_ways(task, tiling.inputs, cell):
                at = inputs + y * side * plane_bytes + (tile - first) * depth + offset
                for x, value in enumerate(line):
                    code.store(at + plane_bytes * x, value)

    for panel in code.loop(*task.panels):
        for point in code.loop(0, side**2):
            point_bytes = depth * (width // 4)
            address = given.weights + panel * given.panel_bytes + point * point_bytes
            ahead = task.prefetch(address + point_bytes, variant, width // LINE or 1)
            for tile in code.loop(0, stop - first, rows):
                sums = Variables(code, [[code.constant(code.floats, 0)] * vectors] * rows)
                start = inputs + point * plane_bytes + tile * depth
                sources = [start + depth * row for row in range(rows)]
                accumulate(code, cpu, sums, sources, (0, depth), Variables(code, address), ahead)
                at = products + tile * tile_bytes + point * width
                for (row, j), total in np.ndenumerate(sums.get()):
                    code.store(at + (row * tile_bytes + j * size), total)
        for tile in code.loop(first, stop):
            for j in code.loop(0, vectors):
                at = products + (tile - first) * tile_bytes + j * size
                for y, line in _both_ways(task, tiling.outputs, lambda place: at + place * width):  # noqa: B023
                    order = given.order + (tile * len(line) + y) * len(line) * 4
                    cells = [task.look_up(order, x) for x in range(len(line))]
                    task.finish(np.array(line), panel * vectors + j, cells, variant)
    return code.finish()


def _both_ways(
    task: _Task, matrix: Array, address: Callable[[Value], Value]
) -> Iterator[tuple[Value, list[Value]]]:
    """A loop over the rows of `matrix @ tile @ matrix.T`, given the address of a tile's place."""
    code, (lines, side), size = task.code, matrix.shape, task.code.vector_bytes
    for x in code.loop(0, side):
        column = [code.load(address(x + y * side), code.floats) for y in range(side)]
        for y, value in enumerate(arithmetic.product(matrix, column)):
            code.store(task.scratch + x * size + y * side * size, value)
    for line in code.loop(0, lines):
        start = task.scratch + line * (side * size)
        row = [code.load(start + at * size, code.floats) for at in range(side)]
        yield line, arithmetic.product(matrix, row)


def pool(cpu: Processor, mixed: bool) -> str:
    """The largest value over the taps. With one tap it copies, upsamples or dequantises."""
    task = _Task(cpu)
    code, given = task.code, task.given
    source, target = code.record(Map, given.addend), code.record(Map, given.columns)
    for cell in code.loop(*task.cells):
        task.list_window(cell, task.scratch)
        for column in code.loop(*task.panels):
            best = Variables(code, code.constant(code.floats, -np.inf))
            for index in code.loop(0, given.tap_count):
                at = code.load(task.scratch + index * WORD, I64) + column * code.lanes * source.size
                best.set(best.get().at_least(read(code, source, [at], mixed)[0]))
            start = task.workspace + target.start + column * code.lanes * target.size
            write(code, target, [start + cell * target.pitch], np.array([best.get()]), mixed)
    return code.finish()
