"""One level's output convolution and decoding, with classes only where objectness passes."""

import triton
import triton.language as tl


@triton.jit
def _logits(
    cells: tl.tensor,
    live: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    filters: tl.tensor,
    real: tl.tensor,
    scale: tl.float32,
    CHANNELS: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> tl.tensor:
    total = tl.zeros((cells.shape[0], filters.shape[0]), tl.float32)
    for start in range(0, CHANNELS, BLOCK_K):
        k = start + tl.arange(0, BLOCK_K)
        a = tl.load(cells[:, None] + k[None, :], live[:, None] & (k < CHANNELS)[None, :], 0)
        b = tl.load(
            weight + filters[None, :] * CHANNELS + k[:, None],
            real[None, :] & (k < CHANNELS)[:, None],
            0,
        )
        total = tl.dot(a.to(b.dtype), b, total, input_precision="ieee")
    return total * scale + tl.load(bias + filters, real, 0)[None, :]


@triton.jit(do_not_specialize=["cells", "width", "capacity", "first_row"])
def head(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    anchors: tl.tensor,
    threshold: tl.tensor,
    rows: tl.tensor,
    counts: tl.tensor,
    cells: tl.int32,
    width: tl.int32,
    capacity: tl.int32,
    first_row: tl.int32,
    scale: tl.float32,
    stride: tl.float32,
    scale_xy: tl.float32,
    CHANNELS: tl.constexpr,
    PITCH: tl.constexpr,
    ANCHORS: tl.constexpr,
    COLUMNS: tl.constexpr,
    EXPONENTIAL: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    """Appends passing rows to `rows` `[B, capacity, COLUMNS + 1]`, in any order.

    The last column is the row's position in the dense output. `capacity` is the number of all
    rows, so nothing can overflow, and only the rows that pass are ever written.
    """
    image, m = tl.program_id(1), tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    live, lanes = m < cells, tl.arange(0, 16)
    features = x + (image * cells + m) * PITCH
    objectness = _logits(
        features, live, weight, bias, lanes * COLUMNS + 4, lanes < ANCHORS, scale, CHANNELS, BLOCK_K
    )
    # A little low, and NaN passes: the host applies the exact threshold and notices NaN.
    failing = tl.sigmoid(objectness) < 0.99 * tl.load(threshold)
    for anchor in range(ANCHORS):
        passing = live & (tl.sum((failing & (lanes == anchor)[None, :]).to(tl.int32), 1) == 0)
        found = tl.sum(passing.to(tl.int32))
        if found > 0:
            slots = tl.atomic_add(counts + image, found) + tl.cumsum(passing.to(tl.int32), 0) - 1
            places = rows + (image * capacity + slots).to(tl.int64) * (COLUMNS + 1)
            tl.store(places + COLUMNS, (first_row + anchor * cells + m).to(tl.float32), passing)
            for start in range(0, COLUMNS, BLOCK_N):
                n = start + tl.arange(0, BLOCK_N)
                logits = _logits(
                    features,
                    passing,
                    weight,
                    bias,
                    anchor * COLUMNS + n,
                    n < COLUMNS,
                    scale,
                    CHANNELS,
                    BLOCK_K,
                )
                squashed, column = tl.sigmoid(logits), n[None, :]
                cell = tl.where(column == 0, (m % width)[:, None], (m // width)[:, None])
                centre = (squashed * scale_xy - (scale_xy - 1) / 2 + cell) * stride
                size = tl.exp(logits) if EXPONENTIAL else 4 * squashed * squashed
                size *= tl.load(anchors + 2 * anchor + n % 2)[None, :]
                decoded = tl.where(column < 2, centre, tl.where(column < 4, size, squashed))
                tl.store(places[:, None] + column, decoded, passing[:, None] & (column < COLUMNS))
