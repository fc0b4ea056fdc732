"""Convolutions as implicit matrix products over NHWC maps, with everything after them fused in."""

import triton
import triton.language as tl

from yolo_deploy.runtimes.fused.arguments import StageData
from yolo_deploy.runtimes.fused.common_kernel import await_earlier, below, stages_for


@triton.jit
def _product(total: tl.tensor, a: tl.tensor, b: tl.tensor) -> tl.tensor:
    if a.dtype == tl.uint8 and b.dtype == tl.float16:
        # A byte under 1024's exponent is 1024 more than itself; a true conversion is far slower.
        a = (a.to(tl.uint16) | 0x6400).to(tl.float16, bitcast=True) - 1024
    return tl.dot(a.to(b.dtype), b, total, input_precision="ieee", out_dtype=total.dtype)


@triton.jit
def _gathered(
    total: tl.tensor,
    x: tl.tensor,
    corner: tl.tensor,
    outside: tl.tensor,
    width: tl.int32,
    weights: tl.tensor,
    filters: tl.tensor,
    W: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> tl.tensor:
    """Add the products of one map, `width` cells wide, whose windows begin at the cells `corner`.

    `outside` has a bit for each row of a window that is off the map, and from bit 16 each column.
    """
    DEPTH: tl.constexpr = W.size[0] * W.run
    corners = x + corner[:, None] * W.pitch
    STAGES: tl.constexpr = stages_for(x.dtype.element_ty, weights.dtype.element_ty)
    for start in tl.range(0, DEPTH, BLOCK_K, num_stages=STAGES):
        depth = start + tl.arange(0, BLOCK_K)
        real = below(depth, DEPTH, BLOCK_K)
        if W.size[0] * W.size[1] == 1:
            offset, tap = depth, tl.full((BLOCK_K,), 1, tl.int32)
        else:
            down, along = depth // W.run, depth % W.run + W.skip
            across = along // W.channels
            offset = (down * width + across) * W.pitch + along % W.channels
            tap = (1 << down) | (0x10000 << across)
            # Triton cannot see that runs of values stay in one cell, and would load them singly.
            RUN: tl.constexpr = min(BLOCK_K, W.grain)
            offset = tl.max_contiguous(tl.multiple_of(offset, RUN), RUN)
            tap = tl.max_constancy(tap, RUN)
        a = tl.load(corners + offset[None, :], ((outside[:, None] & tap) == 0) & real[None, :], 0)
        b = tl.load(weights[None, :] + depth[:, None], filters[None, :] & real[:, None], 0)
        total = _product(total, a, b)
    return total


@triton.jit
def _off_map(first: tl.tensor, length: tl.int32, SIZE: tl.constexpr) -> tl.tensor:
    """A bit for each of the `SIZE` positions from `first` that is below 0 or from `length` on."""
    before, room = tl.maximum(-first, 0), tl.minimum(length - first, SIZE)
    return (1 << SIZE) - (1 << room) + (1 << before) - 1


@triton.jit
def _read_maps(
    total: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    live: tl.tensor,
    height: tl.int32,
    width: tl.int32,
    data: StageData,
    S: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> tl.tensor:
    weights, filters = data.weight + n * S.depth + S.carried, below(n, S.filters, n.shape[0])
    line = (m.to(tl.uint32) // width.to(tl.uint32)).to(tl.int32)
    column, outside = m - line * width, tl.where(live, 0, -1)
    if S.coarse is not None:
        COARSE: tl.constexpr = S.coarse
        halved = (line >> 1) * (width >> 1) + (column >> 1)
        total = _gathered(total, data.coarse, halved, outside, 0, weights, filters, COARSE, BLOCK_K)
        weights += S.coarse.run
    W: tl.constexpr = S.window
    corner = m
    if W.size[0] * W.size[1] * W.stride[0] * W.stride[1] > 1:
        row = (line.to(tl.uint32) % height.to(tl.uint32)).to(tl.int32)
        height, width = height * W.stride[0], width * W.stride[1]
        top, left = row * W.stride[0] - W.pad[0], column * W.stride[1] - W.pad[1]
        outside |= _off_map(top, height, W.size[0]) | _off_map(left, width, W.size[1]) << 16
        corner = (line * W.stride[0] - W.pad[0]) * width + left
    STEP: tl.constexpr = min(BLOCK_K, max(32, triton.next_power_of_2(W.size[0] * W.run)))
    return _gathered(total, data.x, corner, outside, width, weights, filters, W, STEP)


@triton.jit
def _read_patches(
    total: tl.tensor,
    patches: tl.tensor_descriptor,
    weights: tl.tensor_descriptor,
    image: tl.int32,
    top: tl.int32,
    left: tl.int32,
    first_filter: tl.int32,
    S: tl.constexpr,
) -> tl.tensor:
    """`_read_maps` by Hopper's copy engine (TMA), which reads zeros off the map.

    `patches` sees a map as `[images, rows / stride, stride, columns / stride, stride * pitch]`.
    The product is transposed, as only its second operand is sure to stay in shared memory.
    """
    W: tl.constexpr = S.window
    BLOCK_K: tl.constexpr = weights.block_shape[1]
    total = total.T
    for depth in range(0, W.size[0] * W.run, BLOCK_K):
        # Shifted by whole strides, to divide no negative number.
        down = depth // W.run + W.pad[0] * (W.stride[0] - 1)
        across = depth % W.run // W.channels + W.pad[1] * (W.stride[1] - 1)
        row, column = top + down // W.stride[0] - W.pad[0], left + across // W.stride[1] - W.pad[1]
        channel = across % W.stride[1] * W.pitch + depth % W.channels
        a = patches.load([image, row, down % W.stride[0], column, channel])
        b = weights.load([first_filter, depth])
        total = _product(total, b, a.reshape(total.shape[1], BLOCK_K).T)
    return total.T


@triton.jit
def _activated(y: tl.tensor, slope: tl.float32, S: tl.constexpr) -> tl.tensor:
    KIND: tl.constexpr = S.activation
    if KIND == "silu_approx":  # One special-function instruction, good to FP16's precision.
        half = 0.5 * y
        y = half + half * tl.inline_asm_elementwise(
            "tanh.approx.f32 $0, $1;", "=f,f", [half], tl.float32, True, 1
        )
    elif KIND == "silu":
        y = y / (1 + tl.exp(tl.minimum(-y, 80.0)))
    elif KIND == "leaky":
        y = tl.where(y < 0, y * slope, y)
    elif KIND == "hardswish":
        y = y * tl.minimum(tl.maximum(y / 6 + 0.5, 0.0), 1.0)
    elif KIND == "mish":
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


@triton.jit
def _finish(
    total: tl.tensor, m: tl.tensor, n: tl.tensor, live: tl.tensor, data: StageData, S: tl.constexpr
) -> tl.tensor:
    """Stores what later launches read, and returns what the next stage does."""
    y, filters = total.to(tl.float32), below(n, S.filters, n.shape[0])
    if data.gain is not None:
        y = y * tl.load(data.gain + n, filters, 0) + tl.load(data.bias + n, filters, 0)
    y = _activated(y, data.slope, S)
    first = live[:, None] & (filters if S.split == S.filters else n < S.split)[None, :]
    if data.residual is not None:
        if S.round_branch:
            y = _steps(y, data.branch_scale) * data.branch_scale
        residual = tl.load(data.residual + m[:, None] * S.residual_pitch + n[None, :], first, 0)
        y += residual.to(tl.float32) * (data.residual_scale if residual.dtype == tl.int8 else 1)
    if data.out is not None:
        _store(data.out + m[:, None] * S.out_pitch + n[None, :], y, first, data.out_scale)
    if data.out2 is not None:
        second = live[:, None] & ((n >= S.split) & filters)[None, :]
        places = data.out2 + m[:, None] * S.out2_pitch + (n - S.split)[None, :]
        _store(places, y, second, data.out2_scale)
    return _steps(y, data.out_scale) if S.round_result else y


@triton.jit
def _start(ROWS: tl.constexpr, n: tl.tensor, data: StageData, S: tl.constexpr) -> tl.tensor:
    """Sums that need no scaling start from their bias, which then takes no registers at the end."""
    INTEGER: tl.constexpr = data.weight.dtype.element_ty == tl.int8
    total = tl.zeros((ROWS, n.shape[0]), tl.int32 if INTEGER else tl.float32)
    if data.gain is None:
        total += tl.load(data.bias + n, below(n, S.filters, n.shape[0]), 0)
    return total


@triton.jit
def _follow(
    y: tl.tensor,
    m: tl.tensor,
    live: tl.tensor,
    height: tl.int32,
    width: tl.int32,
    data: StageData,
    CHAIN: tl.constexpr,
    AT: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> tl.tensor:
    """A 1x1 convolution of the previous stage's results, and of any map joined to them."""
    S: tl.constexpr = CHAIN.stages[AT]
    n, k = tl.arange(0, max(32, triton.next_power_of_2(S.filters))), tl.arange(0, y.shape[1])
    wanted = below(n, S.filters, n.shape[0])[None, :] & below(k, S.carried, k.shape[0])[:, None]
    b = tl.load(data.weight + n[None, :] * S.depth + k[:, None], wanted, 0)
    total = _product(_start(m.shape[0], n, data, S), y, b)
    if S.window is not None:
        total = _read_maps(total, m, n, live, height, width, data, S, BLOCK_K)
    return _finish(total, m, n, live, data, S)


@triton.jit(do_not_specialize=["images", "height", "width"])
def conv(
    data: tl.tuple,
    patches: tl.tensor_descriptor,
    weights: tl.tensor_descriptor,
    images: tl.int32,
    height: tl.int32,
    width: tl.int32,
    CHAIN: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """`height` and `width` are the output's. In a chain, `BLOCK_N` spans all the first filters.

    A program takes consecutive cells, or with the two descriptors a patch of several images.
    """
    S: tl.constexpr = CHAIN.stages[0]
    # Neighbouring programs share their input cells, which then stay in L2.
    ACROSS: tl.constexpr = (S.filters + BLOCK_N - 1) // BLOCK_N
    block, first_filter = tl.program_id(0) // ACROSS, tl.program_id(0) % ACROSS * BLOCK_N
    lanes, n = tl.arange(0, BLOCK_M), first_filter + tl.arange(0, BLOCK_N)
    await_earlier(OVERLAP)
    total = _start(BLOCK_M, n, data[0], S)
    if patches is None:
        m = block * BLOCK_M + lanes
        live = m < images * height * width
        total = _read_maps(total, m, n, live, height, width, data[0], S, BLOCK_K)
    else:
        ROWS: tl.constexpr = patches.block_shape[1]
        COLUMNS: tl.constexpr = patches.block_shape[3]
        wide, high = (width + COLUMNS - 1) // COLUMNS, (height + ROWS - 1) // ROWS
        image = block // wide // high * patches.block_shape[0]
        top, left = block // wide % high * ROWS, block % wide * COLUMNS
        total = _read_patches(total, patches, weights, image, top, left, first_filter, S)
        at, row = image + lanes // (ROWS * COLUMNS), top + lanes // COLUMNS % ROWS
        column = left + lanes % COLUMNS
        m = (at * height + row) * width + column
        live = (at < images) & (row < height) & (column < width)
    y = _finish(total, m, n, live, data[0], S)
    for stage in tl.static_range(1, len(CHAIN.stages)):
        y = _follow(y, m, live, height, width, data[stage], CHAIN, stage, BLOCK_K)
