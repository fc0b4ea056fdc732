"""Tiles chosen by timing, and kept for the GPU."""

import hashlib
import math
from collections.abc import Callable
from contextlib import suppress

import msgspec
import torch
import triton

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

    def tile(self, problem: Problem) -> Tile:
        return self._known.get(repr(problem)) or tiles.by_rule(problem, self.target)

    def untried(self, launch: Launch) -> dict[Tile, Launch]:
        if launch.problem is None or repr(launch.problem) in self._known:
            return {}
        return {tile: launch.tiled(tile) for tile in tiles.options(launch.problem, self.target)}

    def tune(self, launch: Launch) -> None:
        """Keeps the fastest tile whose results are the rule's. The inputs must hold real values."""
        assert launch.problem is not None
        times, wanted = {}, _results(launch.tiled(self.tile(launch.problem)))
        for tile, option in self.untried(launch).items():
            with suppress(triton.OutOfResources):
                if (_results(option) - wanted).norm() <= _MOST_ERROR * wanted.norm():
                    times[tile] = milliseconds(option)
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
