"""Max-pooling, and with a window of one, copying and upsampling."""

import triton
import triton.language as tl

from yolo_deploy.runtimes.fused.common_kernel import await_earlier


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
    OVERLAP: tl.constexpr,
) -> None:
    """`cells`, `height` and `width` are the output's."""
    m = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    n = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)
    mask = (m < cells)[:, None] & (n < CHANNELS)[None, :]
    in_height, in_width = height * STRIDE // UP, width * STRIDE // UP
    image = m // width // height
    top = m // width % height * STRIDE // UP - PAD
    left = m % width * STRIDE // UP - PAD
    KIND: tl.constexpr = x.dtype.element_ty
    best = tl.full((BLOCK_M, BLOCK_N), -128 if KIND.is_int() else float("-inf"), KIND)
    await_earlier(OVERLAP)
    for dy in tl.range(SIZE, loop_unroll_factor=min(SIZE, 5)):
        # Clamping repeats a cell that is in the window anyway, so padding never wins.
        row = image * in_height + tl.minimum(tl.maximum(top + dy, 0), in_height - 1)
        for dx in tl.static_range(SIZE):
            cell = row * in_width + tl.minimum(tl.maximum(left + dx, 0), in_width - 1)
            best = tl.maximum(best, tl.load(x + cell[:, None] * PITCH + n[None, :], mask, 0))
    tl.store(out + m[:, None] * OUT_PITCH + n[None, :], best, mask)
