"""What a plan tells the kernels. Maps are NHWC, at byte offsets into one workspace."""

from typing import NamedTuple

from yolo_deploy.graph.layers import Activation
from yolo_deploy.runtimes.native.language import Real, Whole

LINE = 64
"""The bytes of a cache line."""
MOST_ROWS = 12
"""The most cells that a kernel computes at once. Maps and tables have room for it to overshoot."""


class Variant(NamedTuple):
    """What a convolution's kernel is compiled for; all else is an argument."""

    rows: int
    vectors: int
    """`rows` cells by `vectors` vectors of filters are summed in registers: a *block*."""
    activation: Activation
    integer: bool
    """Whether it multiplies uint8 by int8."""
    mixed: bool
    """Whether any map that it writes or adds may be uint8."""


class Map(NamedTuple):
    start: Whole
    pitch: Whole
    """The bytes from one cell to the next. 0 if there is no such map."""
    size: Whole
    """The bytes of a channel: 4, or 1 for `(stored - zero) * scale`."""
    scale: Real
    zero: Real


class Tap(NamedTuple):
    """One place of a window."""

    table: Whole
    """The address of an int32 for each result: the cell that it reads there, or -1 for padding."""
    start: Whole
    pitch: Whole
    depth: Whole
    """The bytes to read from the cell on."""
    lines: Whole = 1
    jump: Whole = 1
    """The stem reads as many again from each further line of the picture, this far apart."""


class Arguments(NamedTuple):
    """A task is `chunk` of the `cells` (or tiles) by `group` of the `panels` of filters."""

    cells: Whole
    chunk: Whole
    panels: Whole
    group: Whole
    taps: Whole
    tap_count: Whole
    columns: Whole
    """The address of a `Map` for each vector of filters, saying where it goes."""
    addend: Whole
    """The address of the residual's `Map`; for a pool, of its source's."""
    padding: Whole = 0
    weights: Whole = 0
    panel_bytes: Whole = 0
    bias: Whole = 0
    gain: Whole = 0
    slope: Real = 0.0
    order: Whole = 0
    """For Winograd, the address of the int32 cell of each result of each tile, or -1."""


class Step(NamedTuple):
    kernel: Whole
    arguments: Whole
    tasks: Whole
