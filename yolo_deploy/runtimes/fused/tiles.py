"""The ways to cut a chain of convolutions into tiles, and the choice of one by rule."""

import math
from collections.abc import Container
from typing import NamedTuple

from yolo_deploy.core.errors import UnavailableError
from yolo_deploy.core.geometry import next_power_of_two
from yolo_deploy.runtimes.fused.arguments import Chain

HOPPER = 90
_SHARED_BYTES = 96 * 1024
"""Every GPU since Ampere has it, and on Hopper two such programs share a multiprocessor."""
_SHAPES = (
    (128, 256),
    (256, 128),
    (128, 128),
    (128, 64),
    (64, 128),
    (64, 64),
    (128, 32),
    (64, 32),
)


class Target(NamedTuple):
    sm: int
    processors: int


class Tile(NamedTuple):
    m: int
    n: int
    k: int
    warps: int
    stages: int
    patch: tuple[int, int, int] | None = None
    """The images, rows and columns that make up `m`, if the copy engine (TMA) reads them."""
    registers: int | None = None
    """The most that a thread may use."""


class Problem(NamedTuple):
    chain: Chain
    extent: tuple[int, int, int]
    """The output's images, rows and columns."""
    element_bytes: int
    aligned: bool
    """Whether the first input starts on 16 bytes and has the weights' type, as TMA needs."""

    @property
    def cells(self) -> int:
        return math.prod(self.extent)

    @property
    def flops(self) -> int:
        return 2 * self.cells * sum(stage.filters * stage.depth for stage in self.chain.stages)

    def programs(self, tile: Tile) -> int:
        blocks = _patches(self.extent, tile.patch) if tile.patch else -(-self.cells // tile.m)
        return blocks * -(-self.chain.stages[0].filters // tile.n)

    def __str__(self) -> str:
        stages = (f"{stage.depth} to {stage.filters}" for stage in self.chain.stages)
        return f"{'x'.join(map(str, self.extent))}, {', '.join(stages)}"


def overlaps(target: Target, images: int) -> bool:
    """Whether a launch starts before the previous one ends. Only short launches gain by it."""
    return target.sm >= HOPPER and images <= 4


def by_rule(problem: Problem, target: Target, unusable: Container[Tile] = ()) -> Tile:
    """Reading from L2 bounds these kernels, so: the least for the busiest multiprocessor to read.

    Only timing can show that the copy engine is faster, so it comes last.
    """

    def rank(tile: Tile) -> tuple[bool, int]:
        waves = -(-problem.programs(tile) // target.processors)
        return bool(tile.patch), waves * (tile.m + tile.n)

    if usable := [tile for tile in options(problem, target) if tile not in unusable]:
        return min(usable, key=rank)
    raise UnavailableError(f"the fused runtime has no tile that this Triton compiles for {problem}")


def options(problem: Problem, target: Target) -> list[Tile]:
    """Largest first."""
    first, *followers = problem.chain.stages
    whole = _power_of_two(first.filters, 32, 256)
    widest = max(_power_of_two(stage.filters, 32, 256) for stage in (first, *followers))
    # Larger tiles leave room for one program only, which pays when products are most of its work.
    long = target.sm == HOPPER and first.depth >= 1024 and not followers
    most = (2 if long else 1) * 128 * 128 // (4 if problem.element_bytes == 4 else 1)
    shapes = dict.fromkeys((m, whole if followers else min(n, whole)) for m, n in _SHAPES)
    found = []
    for m, n in shapes:
        results = m * (widest if followers else n)
        if results <= most and (m <= 128 or results > 128 * 128):
            found.append(tile := _fitted(problem, target, m, n, results))
            if target.sm >= HOPPER and (patched := with_patch(problem, tile)):
                found.append(patched)
            if tile.stages > 1 and first.window and first.window.size > (1, 1) and n <= 64:
                found.append(tile._replace(stages=1))  # Unpipelined, a window's taps meet in L1.
    return found


def with_patch(problem: Problem, tile: Tile) -> Tile | None:
    """The tile as the patch that overhangs the maps least, if the copy engine can read them."""
    first = problem.chain.stages[0]
    assert first.window is not None
    k = math.gcd(tile.k, first.window.channels)
    rows_aligned = first.window.pitch * problem.element_bytes % 16 == 0
    if first.coarse or not (problem.aligned and rows_aligned) or k < 32 or tile.n < 64:
        return None
    sides = [1 << power for power in range(tile.m.bit_length())]
    shapes = [
        (images, rows, tile.m // (images * rows))
        for images in sides
        for rows in sides
        if images * rows <= tile.m
    ]
    return tile._replace(k=k, patch=min(shapes, key=lambda s: _patches(problem.extent, s)))


def for_interpreter(problem: Problem) -> Tile:
    """The interpreter pays for each operation and little for its size."""
    first = problem.chain.stages[0]
    return Tile(
        _power_of_two(problem.cells, 16, 2048), _power_of_two(first.filters, 32, 256), 256, 4, 1
    )


def _fitted(problem: Problem, target: Target, m: int, n: int, results: int) -> Tile:
    depth, large = problem.chain.stages[0].depth, results > 128 * 128
    full = results >= (64 * 64 if problem.element_bytes == 4 else 128 * 128)
    tile = Tile(m, n, 128 // problem.element_bytes, 8 if full else 4, 1)
    if target.sm == HOPPER and results == 128 * 128:
        # These would take about 130, and then a multiprocessor holds one program, not two.
        tile = tile._replace(registers=128)
    if problem.programs(tile) <= target.processors and m + n <= 128 and depth >= 8 * tile.k:
        tile = tile._replace(k=2 * tile.k)  # A lone program waits for each step, so takes fewer.
    k = _power_of_two(depth, 32, tile.k)
    room = (2 if large else 1) * _SHARED_BYTES // ((m + n) * k * problem.element_bytes)
    steps = -(-depth // k)
    return tile._replace(k=k, stages=min(4 if steps > 9 else 3, steps, room))


def _patches(extent: tuple[int, ...], patch: tuple[int, ...]) -> int:
    return math.prod(-(-side // part) for side, part in zip(extent, patch, strict=True))


def _power_of_two(count: int, least: int, most: int) -> int:
    return min(most, max(least, next_power_of_two(count)))
