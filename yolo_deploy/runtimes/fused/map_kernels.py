"""Kernels that only move pixels: pooling, copying, upsampling and letterboxing."""

import triton
import triton.language as tl


@triton.jit(do_not_specialize=["cells", "height", "width"])
def pool(
    x: tl.tensor,
    out: tl.tensor,
    cells: tl.int32,
    height: tl.int32,
    width: tl.int32,
    CHANNELS: tl.constexpr,
    PITCH: tl.constexpr,
    OUT_PITCH: tl.constexpr,
    SIZE: tl.constexpr,
    STRIDE: tl.constexpr,
    PAD: tl.constexpr,
    UP: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> None:
    """`cells`, `height` and `width` are the output's."""
    m = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    n = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)
    mask = (m < cells)[:, None] & (n < CHANNELS)[None, :]
    in_height, in_width = height * STRIDE // UP, width * STRIDE // UP
    image = m // width // height
    top = m // width % height * STRIDE // UP - PAD
    left = m % width * STRIDE // UP - PAD
    best = tl.full((BLOCK_M, BLOCK_N), float("-inf"), tl.float32)
    for dy in range(SIZE):
        # Clamping repeats a cell that is in the window anyway, so padding never wins.
        row = image * in_height + tl.minimum(tl.maximum(top + dy, 0), in_height - 1)
        for dx in tl.static_range(SIZE):
            cell = row * in_width + tl.minimum(tl.maximum(left + dx, 0), in_width - 1)
            best = tl.maximum(
                best, tl.load(x + cell[:, None] * PITCH + n[None, :], mask, 0).to(tl.float32)
            )
    tl.store(out + m[:, None] * OUT_PITCH + n[None, :], best.to(out.dtype.element_ty), mask)


@triton.jit
def _between(
    position: tl.tensor, source: tl.int32, resized: tl.int32
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The two source pixels around a resized pixel's centre, and the share of the second."""
    centre = tl.maximum((position + 0.5) * source / resized - 0.5, 0.0)
    first = tl.minimum(centre.to(tl.int32), source - 1)
    return first, tl.minimum(first + 1, source - 1), centre - first


@triton.jit(do_not_specialize=range(2, 13))
def letterbox(
    frame: tl.tensor,
    out: tl.tensor,
    row_step: tl.int32,
    column_step: tl.int32,
    colour_step: tl.int32,
    source_width: tl.int32,
    source_height: tl.int32,
    width: tl.int32,
    height: tl.int32,
    left: tl.int32,
    top: tl.int32,
    padded_width: tl.int32,
    values: tl.int32,
    GREY: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """OpenCV's bilinear resize, to within a grey level, into a padded `[H, W, 3]`."""
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x, y = at // 3 % padded_width - left, at // 3 // padded_width - top
    inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    x0, x1, across = _between(x, source_width, width)
    y0, y1, down = _between(y, source_height, height)
    plane, mixed = frame + at % 3 * colour_step, tl.zeros((BLOCK,), tl.float32)
    for corner in tl.static_range(4):
        row, share = (y1, down) if corner >= 2 else (y0, 1 - down)
        column, part = (x1, across) if corner % 2 == 1 else (x0, 1 - across)
        mixed += (
            share
            * part
            * tl.load(plane + row * row_step + column * column_step, inside, 0).to(tl.float32)
        )
    tl.store(out + at, tl.where(inside, mixed + 0.5, GREY).to(tl.uint8), at < values)
