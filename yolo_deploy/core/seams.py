"""Merges the detections of overlapping tiles, so that an object on a seam is found once."""

from collections.abc import Sequence

import numpy as np

from yolo_deploy.core import nms
from yolo_deploy.core.arrays import Array
from yolo_deploy.core.boxes import areas, intersections, iou
from yolo_deploy.core.views import TILE_OVERLAP

_EDGE_SHARE = 0.01
"""A box that ends within this share of a tile's side from its inner edge may be cut off."""
_CONTAINED = 0.5


def merge_tiles(
    found: Sequence[tuple[Array, Array, Array]],
    regions_xyxy: Sequence[tuple[int, int, int, int]],
    same_iou: float,
    agnostic: bool,
) -> tuple[Array, Array, Array]:
    """Boxes, scores and class ids, best first, from those of each region.

    The first region is the whole picture. Whole boxes are suppressed as usual. A cut box gives
    way to a whole box that contains it; cut boxes that agree where their tiles overlap are joined.
    """
    boxes, scores, class_ids = (np.concatenate(column) for column in zip(*found, strict=True))
    regions = np.repeat(np.array(regions_xyxy, np.float32), [len(part[1]) for part in found], 0)
    margin = _EDGE_SHARE * np.tile(regions[:, 2:] - regions[:, :2], 2)
    at_edge = (boxes - regions) * [1, 1, -1, -1] < margin
    cut = (at_edge & (regions != regions_xyxy[0])).any(1)
    groups = np.zeros_like(class_ids) if agnostic else class_ids

    def clash(first: Array, second: Array) -> Array:
        a, b = boxes[first], boxes[second]
        inside = cut[second] & (intersections(a, b) > _CONTAINED * areas(b))
        rivals = (groups[first, None] == groups[second]) & (
            regions[first, None] != regions[second]
        ).any(2)
        clashes: Array = ((iou(a, b) > same_iou) | inside) & rivals
        return clashes

    # Larger pieces first, so that each piece is offered to the one that best covers the object.
    order = np.lexsort((np.where(cut, -areas(boxes), -scores), cut))
    # An object that fits in the overlap was seen whole by some tile, and in far more detail.
    overlap_wh = TILE_OVERLAP * np.subtract(regions_xyxy[1][2:], regions_xyxy[1][:2])
    small = (boxes[:, 2:] - boxes[:, :2] < overlap_wh).all(1)
    order = order[~small[order] | (order >= len(found[0][1]))]
    kept = nms.greedy(order, clash, len(order))
    pieces, absorbed = kept[cut[kept]], np.zeros(len(boxes), bool)
    for at, piece in enumerate(pieces):
        while not absorbed[piece]:
            rest = pieces[at + 1 :]
            rest = rest[~absorbed[rest] & (groups[rest] == groups[piece])]
            rest = rest[_agree(boxes[piece], regions[piece], boxes[rest], regions[rest])]
            if not len(rest):
                break
            for table in (boxes, regions):
                joined = table[[piece, *rest]]
                table[piece] = *joined[:, :2].min(0), *joined[:, 2:].max(0)
            scores[piece], absorbed[rest] = scores[[piece, *rest]].max(), True
    kept = kept[~absorbed[kept]]
    kept = kept[np.argsort(-scores[kept], kind="stable")]
    return boxes[kept], scores[kept], class_ids[kept]


def _agree(box: Array, region: Array, others: Array, other_regions: Array) -> Array:
    """Whether boxes from other tiles look like `box` within the part that both tiles see."""
    low = np.tile(np.maximum(region[:2], other_regions[:, :2]), 2)
    high = np.tile(np.minimum(region[2:], other_regions[:, 2:]), 2)
    mine, theirs = np.clip(box, low, high), np.clip(others, low, high)
    sides = np.minimum(mine[:, 2:], theirs[:, 2:]) - np.maximum(mine[:, :2], theirs[:, :2])
    shared = sides.clip(0).prod(1)
    agree: Array = shared > 0.6 * (areas(mine) + areas(theirs) - shared)
    elsewhere: Array = (other_regions != region).any(1)
    return agree & elsewhere
