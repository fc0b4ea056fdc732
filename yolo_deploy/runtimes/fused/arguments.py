"""What the kernels are given.

Frozen dataclasses are compiled in, so they hold plain fields only: Triton's cache knows them by
their `repr`. Named tuples hold what may differ between launches of one compiled kernel.
"""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple


@dataclass(frozen=True)
class Window:
    """The values of one map that an output cell reads. Pairs are (down, across)."""

    channels: int
    pitch: int
    """The channels of the whole buffer that the map is part of."""
    run: int
    """How many values are read from each of the window's rows."""
    skip: int = 0
    """How many come before those."""
    size: tuple[int, int] = (1, 1)
    stride: tuple[int, int] = (1, 1)
    pad: tuple[int, int] = (0, 0)
    grain: int = field(init=False)
    """The largest power of two, up to 16, that divides every count of values here."""

    def __post_init__(self) -> None:
        grain = math.gcd(16, self.channels, self.pitch, self.run, self.skip)
        object.__setattr__(self, "grain", grain)


@dataclass(frozen=True)
class Stage:
    """One convolution of a launch. Its weights are for `carried`, `coarse`, then `window`."""

    filters: int
    depth: int
    carried: int
    """How many of the previous stage's results are read, straight from its registers."""
    coarse: Window | None
    """Of a map of half the size, upsampled by index."""
    window: Window | None
    activation: str
    round_branch: bool
    round_result: bool
    """Whether the next stage takes its results in INT8's steps."""
    split: int
    """Filters from here on go to the second output."""
    residual_pitch: int
    out_pitch: int
    out2_pitch: int


class StageData(NamedTuple):
    x: Any
    coarse: Any
    weight: Any
    gain: Any
    bias: Any
    residual: Any
    out: Any
    """None if only the next stage reads it."""
    out2: Any
    slope: float
    branch_scale: float
    residual_scale: float
    out_scale: float
    out2_scale: float


@dataclass(frozen=True)
class Chain:
    """Convolutions over the same cells that run as one launch."""

    stages: tuple[Stage, ...]


@dataclass(frozen=True)
class Level:
    channels: int
    pitch: int
    anchors: int
    stride: int
    scale_xy: float


class LevelData(NamedTuple):
    x: Any
    weight: Any
    bias: Any
    anchors_wh: Any
    scale: float


@dataclass(frozen=True)
class Head:
    levels: tuple[Level, ...]
    columns: int
    exponential: bool
