"""Convolution as an implicit matrix product over NHWC maps, with everything after it fused in."""

import triton
import triton.language as tl


@triton.jit
def _gather_products(
    total: tl.tensor,
    x: tl.tensor,
    weights: tl.tensor,
    image_row: tl.tensor,
    top: tl.tensor,
    left: tl.tensor,
    live: tl.tensor,
    filters: tl.tensor,
    height: tl.int32,
    width: tl.int32,
    CHANNELS: tl.constexpr,
    PITCH: tl.constexpr,
    SIZE: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> tl.tensor:
    """Add the products of one input map. `top` and `left` are each output cell's window corner."""
    lanes = tl.arange(0, BLOCK_K)
    # With few channels a block spans several taps; otherwise it stays within one.
    SPANNING: tl.constexpr = CHANNELS < BLOCK_K
    PER_TAP: tl.constexpr = (CHANNELS + BLOCK_K - 1) // BLOCK_K
    STEPS: tl.constexpr = (
        (SIZE * SIZE * CHANNELS + BLOCK_K - 1) // BLOCK_K if SPANNING else SIZE * SIZE * PER_TAP
    )
    for step in range(STEPS):
        if SPANNING:
            depth = step * BLOCK_K + lanes
            tap, channel = (depth // CHANNELS)[None, :], depth % CHANNELS
            real = depth < SIZE * SIZE * CHANNELS
        else:
            tap, channel = step // PER_TAP, step % PER_TAP * BLOCK_K + lanes
            depth, real = tap * CHANNELS + channel, channel < CHANNELS
        row, column = top[:, None] + tap // SIZE, left[:, None] + tap % SIZE
        wanted = live[:, None] & real[None, :]
        if SIZE > 1:
            wanted &= (row >= 0) & (row < height) & (column >= 0) & (column < width)
        cell = (image_row[:, None] + row) * width + column
        a = tl.load(x + cell * PITCH + channel[None, :], wanted, 0)
        b = tl.load(weights[None, :] + depth[:, None], filters[None, :] & real[:, None], 0)
        total = tl.dot(a.to(b.dtype), b, total, input_precision="ieee", out_dtype=total.dtype)
    return total


@triton.jit
def _activate(y: tl.tensor, slope: tl.float32, ACTIVATION: tl.constexpr) -> tl.tensor:
    if ACTIVATION == "silu_approx":  # One special-function instruction, good to FP16's precision.
        half = 0.5 * y
        y = half + half * tl.inline_asm_elementwise(
            "tanh.approx.f32 $0, $1;", "=f,f", [half], tl.float32, True, 1
        )
    elif ACTIVATION == "silu":
        y = y / (1 + tl.exp(tl.minimum(-y, 80.0)))
    elif ACTIVATION == "leaky":
        y = tl.where(y < 0, y * slope, y)
    elif ACTIVATION == "hardswish":
        y = y * tl.minimum(tl.maximum(y / 6 + 0.5, 0.0), 1.0)
    elif ACTIVATION == "mish":
        power = tl.exp(tl.minimum(y, 20.0))
        grown = power * (power + 2)
        y = y * grown / (grown + 2)
    return y


@triton.jit
def _steps(y: tl.tensor, scale: tl.float32) -> tl.tensor:
    return tl.minimum(tl.maximum(tl.floor(y * (1 / scale) + 0.5), -128.0), 127.0)


@triton.jit
def _store(pointers: tl.tensor, y: tl.tensor, mask: tl.tensor, scale: tl.float32) -> None:
    if pointers.dtype.element_ty == tl.int8:
        y = _steps(y, scale)
    tl.store(pointers, y.to(pointers.dtype.element_ty), mask)


@triton.jit(do_not_specialize=["cells", "height", "width"])
def conv(
    x: tl.tensor,
    coarse: tl.tensor,
    weight: tl.tensor,
    gain: tl.tensor,
    bias: tl.tensor,
    residual: tl.tensor,
    out: tl.tensor,
    out2: tl.tensor,
    cells: tl.int32,
    height: tl.int32,
    width: tl.int32,
    slope: tl.float32,
    branch_scale: tl.float32,
    residual_scale: tl.float32,
    out_scale: tl.float32,
    out2_scale: tl.float32,
    CHANNELS: tl.constexpr,
    COARSE_CHANNELS: tl.constexpr,
    FILTERS: tl.constexpr,
    SPLIT: tl.constexpr,
    PITCH: tl.constexpr,
    COARSE_PITCH: tl.constexpr,
    RESIDUAL_PITCH: tl.constexpr,
    OUT_PITCH: tl.constexpr,
    OUT2_PITCH: tl.constexpr,
    SIZE: tl.constexpr,
    STRIDE: tl.constexpr,
    PAD: tl.constexpr,
    ACTIVATION: tl.constexpr,
    ROUND_BRANCH: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    """`cells`, `height` and `width` are the output's; `weight` is `[filters, y, x, channel]`.

    A pitch is the channels of the whole buffer that a map is part of. Filters from `SPLIT` on go
    to `out2`.
    """
    # Neighbouring programs share their input cells, which then stay in L2.
    ACROSS: tl.constexpr = (FILTERS + BLOCK_N - 1) // BLOCK_N
    m = tl.program_id(0) // ACROSS * BLOCK_M + tl.arange(0, BLOCK_M)
    n = tl.program_id(0) % ACROSS * BLOCK_N + tl.arange(0, BLOCK_N)
    live, filters = m < cells, n < FILTERS
    line, column = m // width, m % width
    weights = weight + n * (SIZE * SIZE * (COARSE_CHANNELS + CHANNELS))
    total = tl.zeros(
        (BLOCK_M, BLOCK_N), tl.int32 if weight.dtype.element_ty == tl.int8 else tl.float32
    )
    if COARSE_CHANNELS > 0:  # An upsampled map, read by index and never written out.
        total = _gather_products(
            total,
            coarse,
            weights,
            line // 2,
            0 * m,
            column // 2,
            live,
            filters,
            height // 2,
            width // 2,
            COARSE_CHANNELS,
            COARSE_PITCH,
            1,
            BLOCK_K,
        )
    row = line % height
    total = _gather_products(
        total,
        x,
        weights + COARSE_CHANNELS,
        (line - row) * STRIDE,
        row * STRIDE - PAD,
        column * STRIDE - PAD,
        live,
        filters,
        height * STRIDE,
        width * STRIDE,
        CHANNELS,
        PITCH,
        SIZE,
        BLOCK_K,
    )

    y = total.to(tl.float32)
    if gain is not None:
        y *= tl.load(gain + n, filters, 0)[None, :]
    y = _activate(y + tl.load(bias + n, filters, 0)[None, :], slope, ACTIVATION)
    first = live[:, None] & (n < SPLIT)[None, :]
    if residual is not None:
        if ROUND_BRANCH:
            y = _steps(y, branch_scale) * branch_scale
        y += (
            tl.load(residual + m[:, None] * RESIDUAL_PITCH + n[None, :], first, 0).to(tl.float32)
            * residual_scale
        )
    _store(out + m[:, None] * OUT_PITCH + n[None, :], y, first, out_scale)
    if out2 is not None:
        second = live[:, None] & ((n >= SPLIT) & filters)[None, :]
        _store(out2 + m[:, None] * OUT2_PITCH + (n - SPLIT)[None, :], y, second, out2_scale)
