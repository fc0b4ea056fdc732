"""Arithmetic on `[N, 4]` arrays of boxes."""

import numpy as np

from yolo_deploy.core.arrays import Array


def corners(boxes_cxcywh: Array) -> Array:
    centres, halves = boxes_cxcywh[:, :2], boxes_cxcywh[:, 2:4] / 2
    return np.concatenate([centres - halves, centres + halves], axis=1)


def clip(boxes_xyxy: Array, size_wh: tuple[int, int]) -> Array:
    clipped: Array = np.minimum(np.maximum(boxes_xyxy, 0), np.array(size_wh * 2, boxes_xyxy.dtype))
    return clipped


def areas(boxes_xyxy: Array) -> Array:
    area: Array = (boxes_xyxy[:, 2] - boxes_xyxy[:, 0]) * (boxes_xyxy[:, 3] - boxes_xyxy[:, 1])
    return area


def intersections(a_xyxy: Array, b_xyxy: Array) -> Array:
    """The shared area of every pair, `[A, B]`."""
    a, b = a_xyxy.T[:, :, None], np.ascontiguousarray(b_xyxy.T)[:, None]
    sides = np.minimum(a[2:], b[2:])
    sides -= np.maximum(a[:2], b[:2])
    np.maximum(sides, 0, out=sides)
    shared: Array = sides[0] * sides[1]
    return shared


def iou(a_xyxy: Array, b_xyxy: Array) -> Array:
    """Intersection over union of every pair, `[A, B]`."""
    shared = intersections(a_xyxy, b_xyxy)
    union = (areas(a_xyxy) + 1e-9)[:, None] + areas(b_xyxy)
    union -= shared
    shared /= union
    return shared


def centre_distances(a_xyxy: Array, b_xyxy: Array) -> Array:
    """DIoU's penalty: squared centre distance over the enclosing box's squared diagonal."""
    a, b = a_xyxy.T[:, :, None], b_xyxy.T[:, None]
    apart = (a[:2] + a[2:] - b[:2] - b[2:]) / 2
    enclosing = np.maximum(a[2:], b[2:]) - np.minimum(a[:2], b[:2])
    penalty: Array = (apart**2).sum(0) / ((enclosing**2).sum(0) + 1e-9)
    return penalty
