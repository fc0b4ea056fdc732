"""Letterboxing for frames that are already on a GPU.

The `tensorrt` runtime has no Triton, so it carries this kernel compiled; after a change here, run
`python -m yolo_deploy.runtimes.fused.precompile`.
"""

import triton
import triton.language as tl

from yolo_deploy.core.geometry import PAD_GREY

_GREY = tl.constexpr(PAD_GREY)


@triton.jit
def _between(
    position: tl.tensor, source: tl.int32, resized: tl.int32
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The two source pixels around a resized pixel's centre, and the share of the second."""
    centre = tl.maximum((position + 0.5) * source / resized - 0.5, 0.0)
    first = tl.minimum(centre.to(tl.int32), source - 1)
    return first, tl.minimum(first + 1, source - 1), centre - first


@triton.jit(do_not_specialize=["table", "out", "padded_width", "pixels", "value_bytes"])
def letterbox(
    table: tl.tensor,
    out: tl.tensor,
    padded_width: tl.int32,
    pixels: tl.int32,
    value_bytes: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    """OpenCV's bilinear resize, to within a grey level, of each frame of a `letterbox_table`.

    The grid is blocks of pixels, by frames. With `value_bytes` of 1, `out` is BGR `[B, H, W, 3]`;
    with 2 or 4 it is floats from 0 to 1, RGB `[B, 3, H, W]`.
    """
    facts, at = table + 10 * tl.program_id(1), tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    frame = tl.load(facts).to(tl.pointer_type(tl.uint8))
    row_step, column_step, colour_step = tl.load(facts + 1), tl.load(facts + 2), tl.load(facts + 3)
    width, height = tl.load(facts + 6).to(tl.int32), tl.load(facts + 7).to(tl.int32)
    x = at % padded_width - tl.load(facts + 8).to(tl.int32)
    y = at // padded_width - tl.load(facts + 9).to(tl.int32)
    inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    left, right, across = _between(x, tl.load(facts + 4).to(tl.int32), width)
    top, bottom, down = _between(y, tl.load(facts + 5).to(tl.int32), height)
    out += tl.program_id(1).to(tl.int64) * pixels * 3 * value_bytes
    for colour in range(3):
        mixed = tl.full((BLOCK,), 0.5, tl.float32)
        for corner in tl.static_range(4):
            row, share = (bottom, down) if corner >= 2 else (top, 1 - down)
            column, part = (right, across) if corner % 2 == 1 else (left, 1 - across)
            place = frame + row * row_step + column * column_step + colour * colour_step
            mixed += share * part * tl.load(place, inside, 0).to(tl.float32)
        level, planar = tl.where(inside, mixed.to(tl.int32), _GREY), (2 - colour) * pixels + at
        if value_bytes == 1:
            tl.store(out + 3 * at + colour, level.to(tl.uint8), at < pixels)
        elif value_bytes == 2:
            tl.store(out.to(tl.pointer_type(tl.float16)) + planar, level / 255, at < pixels)
        else:
            tl.store(out.to(tl.pointer_type(tl.float32)) + planar, level / 255, at < pixels)
