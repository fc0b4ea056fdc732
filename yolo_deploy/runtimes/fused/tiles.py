"""How a convolution is cut into tiles: by rule, or by timings kept for this GPU."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import msgspec

from yolo_deploy.core.files import cache_dir, write_file


class Tile(NamedTuple):
    m: int
    n: int
    k: int
    warps: int
    stages: int


class Problem(NamedTuple):
    cells: int
    filters: int
    channels: int
    size: int
    element_bytes: int


def _power_of_two(count: int, least: int, most: int) -> int:
    return min(most, max(least, 1 << (count - 1).bit_length()))


def _fitted(problem: Problem, m: int, n: int) -> Tile:
    """Within 96 KB of shared memory, which every GPU since Ampere has."""
    least = 32 if problem.element_bytes == 1 else 16
    k = 128 // problem.element_bytes
    while k > 32 and problem.channels % k and (problem.channels > k or problem.size == 1):
        k //= 2
    k = _power_of_two(problem.channels * problem.size**2, least, k)
    steps = -(-problem.channels * problem.size**2 // k)
    stages = max(1, min(4, steps, 98_304 // ((m + n) * k * problem.element_bytes)))
    return Tile(m, n, k, 8 if m * n >= 128 * 128 else 4, stages)


def by_rule(problem: Problem, processors: int) -> Tile:
    """The largest tile that still gives every multiprocessor work."""
    n = _power_of_two(problem.filters, 16, 128)
    if problem.filters % n and n > 32 and -problem.filters % n >= n // 2:
        n //= 2
    for m, width in ((128, n), (64, n), (64, min(n, 64)), (64, min(n, 32))):
        if -(-problem.cells // m) * -(-problem.filters // width) >= processors:
            break
    return _fitted(problem, m, width)


def for_interpreter(problem: Problem) -> Tile:
    """The interpreter pays for each operation and little for its size."""
    k = _power_of_two(problem.channels if problem.channels >= 32 else 128, 32, 128)
    return Tile(
        _power_of_two(problem.cells, 16, 2048), _power_of_two(problem.filters, 16, 256), k, 4, 1
    )


def options(problem: Problem) -> list[Tile]:
    n = _power_of_two(problem.filters, 16, 256)
    shapes = [
        (m, min(n, width))
        for m, width in (
            (256, 64),
            (128, 256),
            (128, 128),
            (128, 64),
            (64, 128),
            (64, 64),
            (64, 32),
            (32, 32),
        )
    ]
    return [
        _fitted(problem, m, width)
        for m, width in dict.fromkeys(shapes)
        if m <= 2 * problem.cells or m == 32
    ]


class Tuner:
    """Keeps the fastest tile for each problem that has been timed on this GPU."""

    def __init__(self, gpu: str) -> None:
        self._path = cache_dir("tiles") / f"{''.join(filter(str.isalnum, gpu))}.json"
        self._known: dict[str, Tile] = {}
        with suppress(OSError, msgspec.DecodeError):
            self._known = msgspec.json.decode(self._path.read_bytes(), type=dict[str, Tile])

    def known(self, problem: Problem) -> Tile | None:
        return self._known.get(str(tuple(problem)))

    def tune(self, problem: Problem, milliseconds: Callable[[Tile], float]) -> Tile:
        best = self._known[str(tuple(problem))] = min(options(problem), key=milliseconds)
        write_file(self._path, msgspec.json.encode(self._known))
        return best
