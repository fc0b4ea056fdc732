"""The tile for each problem: one that was timed on this GPU, or else the rule's."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress

import msgspec
import torch
import triton

from yolo_deploy.core.errors import UnavailableError
from yolo_deploy.core.files import cache_dir, write_file
from yolo_deploy.runtimes.fused import tiles
from yolo_deploy.runtimes.fused.launch import Launch
from yolo_deploy.runtimes.fused.tiles import Problem, Target, Tile

_MOST_ERROR = 0.01
"""Of the results' norm. Tiles differ only in the order of their sums."""


def milliseconds(launch: Callable[[], object]) -> float:
    return float(triton.testing.do_bench_cudagraph(launch, rep=1, return_mode="median"))


class Tuner:
    def __init__(self, target: Target, kernels: bytes) -> None:
        """`kernels` identifies their code, their compiler and the GPU."""
        self.target = target
        self._path = cache_dir("tiles") / f"{hashlib.sha256(kernels).hexdigest()[:32]}.json"
        self._known = self._stored()
        self._unusable: dict[Problem, set[Tile]] = defaultdict(set)

    def tile(self, problem: Problem) -> Tile:
        known, unusable = self._known.get(repr(problem)), self._unusable.get(problem, ())
        if known and known not in unusable:
            return known
        return tiles.by_rule(problem, self.target, unusable)

    def reject(self, launch: Launch) -> None:
        """Of a launch that did not load."""
        if launch.problem is None or launch.tile is None:
            raise UnavailableError(
                f"Triton {triton.__version__} cannot compile the fused runtime's "
                f"{launch.kernel.__name__} kernel for this GPU; upgrade it"
            )
        self._unusable[launch.problem].add(launch.tile)

    def untried(self, launch: Launch) -> list[Launch]:
        if launch.problem is None or repr(launch.problem) in self._known:
            return []
        return [launch.tiled(tile) for tile in tiles.options(launch.problem, self.target)]

    def tune(self, launch: Launch, options: Iterable[Launch]) -> None:
        """Keeps the fastest option whose results are `launch`'s. Its inputs must be real values."""
        wanted = _results(launch)
        times = {
            option.tile: milliseconds(option)
            for option in options
            if option.tile and (_results(option) - wanted).norm() <= _MOST_ERROR * wanted.norm()
        }
        if times:
            self._known[repr(launch.problem)] = min(times, key=times.__getitem__)
            write_file(self._path, msgspec.json.encode(self._stored() | self._known))

    def _stored(self) -> dict[str, Tile]:
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode(self._path.read_bytes(), type=dict[str, Tile])
        return {}


def _results(launch: Launch) -> torch.Tensor:
    outputs = [tensor for key, tensor in launch.tensors() if key.startswith("out")]
    for output in outputs:  # So that a cell left unwritten shows.
        output.fill_(math.nan if output.is_floating_point() else 127)
    launch()
    return torch.cat([output.flatten().float() for output in outputs])
