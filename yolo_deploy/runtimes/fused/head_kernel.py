"""The output convolutions and decoding, with classes only where objectness passes."""

import triton
import triton.language as tl

from yolo_deploy.runtimes.fused.arguments import LevelData
from yolo_deploy.runtimes.fused.common_kernel import await_earlier, below, stages_for


@triton.jit
def _logits(
    cells: tl.tensor,
    live: tl.tensor,
    filters: tl.tensor,
    real: tl.tensor,
    data: LevelData,
    CHANNELS: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> tl.tensor:
    total = tl.zeros((cells.shape[0], filters.shape[0]), tl.float32)
    STAGES: tl.constexpr = stages_for(cells.dtype.element_ty, data.weight.dtype.element_ty)
    for start in tl.range(0, CHANNELS, BLOCK_K, num_stages=STAGES):
        k = start + tl.arange(0, BLOCK_K)
        within = below(k, CHANNELS, BLOCK_K)
        a = tl.load(cells[:, None] + k[None, :], live[:, None] & within[None, :], 0)
        weights = data.weight + filters[None, :] * CHANNELS + k[:, None]
        b = tl.load(weights, real[None, :] & within[:, None], 0)
        total = tl.dot(a.to(b.dtype), b, total, input_precision="ieee")
    return total * data.scale + tl.load(data.bias + filters, real, 0)[None, :]


@triton.jit
def _level(
    data: LevelData,
    threshold: tl.tensor,
    rows: tl.tensor,
    count: tl.tensor,
    m: tl.tensor,
    cells: tl.int32,
    width: tl.int32,
    first_row: tl.int32,
    HEAD: tl.constexpr,
    AT: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    L: tl.constexpr = HEAD.levels[AT]
    COLUMNS: tl.constexpr = HEAD.columns
    live, lanes = m < cells, tl.arange(0, 8 * max(2, triton.next_power_of_2(L.anchors)))
    features = data.x + (tl.program_id(1) * cells + m) * L.pitch
    # Each anchor has eight lanes, of which its box and objectness fill five.
    owner, column = lanes // 8, lanes % 8
    real = (owner < L.anchors) & (column < 5)
    logits = _logits(features, live, owner * COLUMNS + column, real, data, L.channels, BLOCK_K)
    squashed = tl.sigmoid(logits)
    # A little low, and NaN passes: the host applies the exact threshold and notices NaN.
    passes = ~(squashed < 0.99 * tl.load(threshold)) & (real & (column == 4))[None, :]
    anchors_passing = tl.where(live, tl.sum(passes.to(tl.int32) << owner[None, :], 1), 0)
    if tl.max(anchors_passing) > 0:
        cell = tl.where(column == 0, (m % width)[:, None], (m // width)[:, None])
        centre = (squashed * L.scale_xy - (L.scale_xy - 1) / 2 + cell) * L.stride
        size = tl.exp(logits) if HEAD.exponential else 4 * squashed * squashed
        size *= tl.load(data.anchors_wh + 2 * owner + column % 2, real, 0)[None, :]
        decoded = tl.where(column < 2, centre, tl.where(column < 4, size, squashed))
        for anchor in tl.range(L.anchors, disable_licm=True):
            ones = anchors_passing >> anchor & 1
            passing, found = ones > 0, tl.sum(ones)
            if found > 0:
                slots = tl.atomic_add(count, found, sem="relaxed") + tl.cumsum(ones, 0) - 1
                places = rows + slots.to(tl.int64) * (COLUMNS + 1)
                tl.store(places + COLUMNS, (first_row + anchor * cells + m).to(tl.float32), passing)
                own = (real & (owner == anchor))[None, :]
                tl.store(places[:, None] + column, decoded, passing[:, None] & own)
                for start in tl.range(5, COLUMNS, BLOCK_N, disable_licm=True):
                    n = start + tl.arange(0, BLOCK_N)
                    filters, wanted = anchor * COLUMNS + n, n < COLUMNS
                    classes = _logits(features, passing, filters, wanted, data, L.channels, BLOCK_K)
                    tl.store(places[:, None] + n, tl.sigmoid(classes), passing[:, None] & wanted)


@triton.jit(do_not_specialize=["capacity", "height", "width"])
def head(
    data: tl.tuple,
    threshold: tl.tensor,
    rows: tl.tensor,
    counts: tl.tensor,
    capacity: tl.int32,
    height: tl.int32,
    width: tl.int32,
    HEAD: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Appends passing rows to `rows` `[B, capacity, columns + 1]`, in any order.

    The last column is the row's position in the dense output. `capacity` is the number of all
    rows, so nothing can overflow, and only the rows that pass are ever written. `height` and
    `width` are the input's. The grid is each level's blocks of cells in turn, by the images.
    """
    image, block, first_row = tl.program_id(1), tl.program_id(0), 0
    rows += image.to(tl.int64) * capacity * (HEAD.columns + 1)
    await_earlier(OVERLAP)
    for at in tl.static_range(len(HEAD.levels)):
        across = width // HEAD.levels[at].stride
        cells = height // HEAD.levels[at].stride * across
        if (block >= 0) & (block * BLOCK_M < cells):
            _level(
                data[at],
                threshold,
                rows,
                counts + image,
                block * BLOCK_M + tl.arange(0, BLOCK_M),
                cells,
                across,
                first_row,
                HEAD,
                at,
                BLOCK_N,
                BLOCK_K,
            )
        block -= (cells + BLOCK_M - 1) // BLOCK_M
        first_row += HEAD.levels[at].anchors * cells
