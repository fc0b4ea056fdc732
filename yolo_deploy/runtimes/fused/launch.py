"""One kernel with its arguments."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import triton
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

from yolo_deploy.runtimes.fused import machine_code
from yolo_deploy.runtimes.fused.tiles import Problem, Tile

_OPTIONS = {"enable_fp_fusion": True}  # Triton 3.10 stops fusing multiplies and adds unasked.


@dataclass(frozen=True)
class Launch:
    kernel: Any
    grid: tuple[int, ...]
    arguments: dict[str, Any]
    problem: Problem | None = None
    """For convolutions, which need a tile."""
    tile: Tile | None = None

    def ready(self, choose: Callable[[Problem], Tile], overlap: bool = False) -> "Launch":
        """With `overlap`, it may start before the previous launch ends."""
        launch = self.tiled(choose(self.problem)) if self.problem else self
        early = {"OVERLAP": True, "launch_pdl": True} if overlap else {}
        return replace(launch, arguments=launch.arguments | early)

    def tiled(self, tile: Tile) -> "Launch":
        assert self.problem is not None
        settings: dict[str, Any] = {"BLOCK_M": tile.m, "BLOCK_N": tile.n, "BLOCK_K": tile.k}
        settings |= {"num_warps": tile.warps, "num_stages": tile.stages, "maxnreg": tile.registers}
        arguments = self.arguments | settings | self._descriptors(self.problem, tile)
        return replace(self, grid=(self.problem.programs(tile),), arguments=arguments, tile=tile)

    def tensors(self) -> Iterator[tuple[str, Tensor]]:
        """In the order of the kernel's parameters."""
        parts = [part._asdict() for part in self.arguments.get("data", ())]
        plain = {name: self.arguments.get(name) for name in self.kernel.arg_names}
        for fields in (*parts, plain):
            yield from ((key, value) for key, value in fields.items() if isinstance(value, Tensor))

    def cost(self) -> tuple[int, int]:
        """Floating-point operations, and the fewest bytes that it can move."""
        moved = sum(tensor.nbytes for key, tensor in self.tensors() if key != "rows")
        return self.problem.flops if self.problem else 0, moved

    def compile(self) -> Any:
        return self.kernel.warmup(grid=self.grid, **self.arguments, **_OPTIONS)

    def load(self) -> bool:
        """All that a first launch would do but run. False if this kernel must not run."""
        try:
            (kernel := self.compile())[self.grid]
        except triton.OutOfResources:
            return False
        return machine_code.sound(kernel)

    def __call__(self) -> None:
        self.kernel[self.grid](**self.arguments, **_OPTIONS)

    def _descriptors(self, problem: Problem, tile: Tile) -> dict[str, Any]:
        if tile.patch is None:
            return {"patches": None, "weights": None}
        data, window = self.arguments["data"][0], problem.chain.stages[0].window
        assert window is not None
        (images, rows, columns), (down, across) = problem.extent, window.stride
        image, row, cell, _ = data.x.stride()
        patches = TensorDescriptor(
            data.x,
            [images, rows, down, columns, (across - 1) * cell + window.channels],
            [image, down * row, row, across * cell, 1],
            [*tile.patch[:2], 1, tile.patch[2], tile.k],
        )
        weights = TensorDescriptor.from_tensor(data.weight, [tile.n, tile.k])
        return {"patches": patches, "weights": weights}
