"""Cuts a convolution into tasks that fit a core's cache and keep every thread busy.

The sizes are the best of a sweep on yolov5n, s and m, on two Zen 5 cores.
"""

import math

from yolo_deploy.core.geometry import round_up
from yolo_deploy.runtimes.native.packing import Packed

TASKS_PER_THREAD = 4
_SOURCE_BYTES = 144 * 1024
"""What a task reads of its source, or of its transformed tiles."""
_HEAVY_BYTES = 128 * 1024
"""Larger weights do not stay in cache from task to task, so a task should use them many times."""
_FEWEST_CELLS, _FEWEST_TILES = 240, 48


def share_out(packed: Packed, cells: int, stride: int, threads: int) -> tuple[int, int]:
    """The cells (or tiles) and the panels of a task."""
    rows, panels, tiling = packed.variant.rows, len(packed.weights), packed.tiling
    heavy, depth = packed.weights.nbytes > _HEAVY_BYTES, packed.depths[0]
    each = depth * tiling.points**2 if tiling else min(sum(packed.depths), depth * stride**2)
    fewest = (_FEWEST_TILES if tiling else _FEWEST_CELLS) if heavy else 1
    chunks = parts(cells, round_up(max(_SOURCE_BYTES // each, fewest), rows))
    if not heavy:
        chunks = round_up(max(chunks, TASKS_PER_THREAD * threads), threads)
    elif chunks * panels < threads or panels == 1:
        chunks = round_up(chunks, parts(threads, panels))
    chunk = round_up(parts(cells, chunks), rows)
    chunks = parts(cells, chunk)
    if not heavy:
        groups = 1
    elif tiling:  # Each group transforms the tiles anew, so there are only enough to even out.
        groups = 1 if chunks > TASKS_PER_THREAD * threads else math.lcm(chunks, threads) // chunks
    else:
        groups = parts(4 * TASKS_PER_THREAD * threads, chunks)
    return chunk, parts(panels, groups)


def parts(whole: int, part: int) -> int:
    return -(-whole // part)
