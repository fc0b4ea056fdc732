"""A network as the short list of fused layers that our own kernels run."""

from dataclasses import dataclass, field
from typing import Literal

from yolo_deploy.core.arrays import Array

Activation = Literal["none", "silu", "leaky", "hardswish", "mish"]


@dataclass
class Conv:
    """A convolution with its activation, and the residual that is added afterwards."""

    source: str
    outputs: list[tuple[str, int]]
    """Each result and its channels. Sibling convolutions are merged into one with two."""
    weight: Array
    """`[out, in, k, k]`; int8 if `gain` is set."""
    gain: Array | None
    bias: Array
    stride: int
    pad: int
    activation: Activation = "none"
    slope: float = 0.0
    residual: str | None = None
    branch_scale: float = 0.0
    """INT8 graphs round the branch to this step before the residual joins it."""


@dataclass
class Pool:
    """A max-pool; with a window of one it is a copy, or with `up` an upsampling."""

    source: str
    output: str
    size: int = 1
    stride: int = 1
    pad: int = 0
    up: int = 1


@dataclass
class Layers:
    """Every map is named. A map that is part of another is not copied into it."""

    image: str
    steps: list[Conv | Pool] = field(default_factory=list)
    channels: dict[str, int] = field(default_factory=dict)
    shrink: dict[str, int] = field(default_factory=dict)
    """How many input pixels a cell spans."""
    scales: dict[str, float] = field(default_factory=dict)
    """The step of each map that is stored in 8 bits."""
    zeros: dict[str, int] = field(default_factory=dict)
    """The zero point of those that are uint8; the others are int8, around zero."""
    homes: dict[str, tuple[str, int]] = field(default_factory=dict)
    """The wider map that holds a map, and its first channel there."""
    coarse: dict[str, str] = field(default_factory=dict)
    """For a joined map whose first part is read by index from a map of half the size, that map."""
    features: list[str] = field(default_factory=list)

    def root(self, name: str) -> tuple[str, int]:
        offset = 0
        while name in self.homes:
            name, start = self.homes[name]
            offset += start
        return name, offset

    def grid(self, name: str) -> tuple[float | None, int | None]:
        return self.scales.get(name), self.zeros.get(name)

    def read(self, step: Conv | Pool) -> list[str]:
        if isinstance(step, Pool):
            return [step.source]
        return [name for name in (step.source, self.coarse.get(step.source), step.residual) if name]

    def touched(self, step: Conv | Pool) -> list[str]:
        return [
            *self.read(step),
            *([step.output] if isinstance(step, Pool) else dict(step.outputs)),
        ]

    def last_uses(self) -> dict[str, int]:
        """The last step that needs each buffer; past the end for those with a feature."""
        uses = {
            self.root(name)[0]: at
            for at, step in enumerate(self.steps)
            for name in self.touched(step)
        }
        return uses | {self.root(name)[0]: len(self.steps) for name in self.features}
