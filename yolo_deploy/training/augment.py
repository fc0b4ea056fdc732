"""Augmentations. Each draws only on the generator that it is given, so a run can be replayed."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.boxes import areas, clip, intersections
from yolo_deploy.core.geometry import PAD_GREY
from yolo_deploy.training.settings import Hyper

Rng = np.random.Generator
_GREY = (PAD_GREY,) * 3


class Item(NamedTuple):
    image: Array
    boxes: Array
    """float32 `[N, 4]`, corners in the image's pixels."""
    class_ids: Array
    polygons: Sequence[Array | None]

    @property
    def size_wh(self) -> tuple[int, int]:
        return self.image.shape[1], self.image.shape[0]

    def moved(self, image: Array, scale: Any, shift: Any) -> "Item":
        """The same objects, at `point * scale + shift` in another image."""
        points = self.boxes.reshape(-1, 2, 2) * scale + shift
        boxes = np.sort(points, 1).reshape(-1, 4).astype(np.float32)
        polygons = [None if p is None else p * scale + shift for p in self.polygons]
        return Item(image, boxes, self.class_ids, polygons)

    def only(self, keep: Array) -> "Item":
        polygons = [polygon for polygon, kept in zip(self.polygons, keep, strict=True) if kept]
        return Item(self.image, self.boxes[keep], self.class_ids[keep], polygons)


def together(image: Array, items: Sequence[Item]) -> Item:
    boxes, class_ids = (np.concatenate([item[at] for item in items]) for at in (1, 2))
    return Item(image, boxes, class_ids, [polygon for item in items for polygon in item.polygons])


def mosaic(items: Sequence[Item], size_wh: tuple[int, int], rng: Rng) -> Item:
    """Four pictures that meet at a random point of a canvas twice the size."""
    canvas = np.full((2 * size_wh[1], 2 * size_wh[0], 3), PAD_GREY, np.uint8)
    centre, placed = (rng.uniform(0.5, 1.5, 2) * size_wh).astype(int), []
    for item, before in zip(items, ((1, 1), (0, 1), (1, 0), (0, 0)), strict=True):
        corner = centre - np.multiply(before, item.size_wh)
        (x1, y1) = np.maximum(corner, 0)
        (x2, y2) = np.minimum(corner + item.size_wh, canvas.shape[1::-1])
        canvas[y1:y2, x1:x2] = item.image[
            y1 - corner[1] : y2 - corner[1], x1 - corner[0] : x2 - corner[0]
        ]
        placed.append(item.moved(canvas, 1, corner))
    return together(canvas, placed)


def copy_paste(item: Item, share: float, rng: Rng) -> Item:
    """Paste outlined objects at their mirrored place, where they hide little of the others."""
    mirrored = flip(item, 1)
    chosen = np.array([p is not None for p in item.polygons], bool) & (
        rng.random(len(item.boxes)) < share
    )
    chosen &= (intersections(mirrored.boxes, item.boxes) < 0.3 * areas(item.boxes)).all(1)
    pasted, mask = mirrored.only(chosen), np.zeros(item.image.shape[:2], np.uint8)
    for polygon in pasted.polygons:
        cv2.fillPoly(mask, [np.asarray(polygon).round().astype(np.int32)], 255)
    return together(cv2.copyTo(mirrored.image, mask, item.image.copy()), [item, pasted])


def warp(item: Item, size_wh: tuple[int, int], hyper: Hyper, rng: Rng) -> Item:
    """A random perspective, rotation, scale, shear and shift into an image of `size_wh`."""
    centred, turned, sheared = np.eye(3), np.eye(3), np.eye(3)
    centred[:2, 2] = -np.divide(item.size_wh, 2)
    tilted = np.vstack([np.eye(3)[:2], [*rng.uniform(-1, 1, 2) * hyper.perspective, 1]])
    scale = 1 + rng.uniform(-1, 1) * hyper.scale
    turned[:2] = cv2.getRotationMatrix2D((0, 0), rng.uniform(-1, 1) * hyper.degrees, scale)
    sheared[[0, 1], [1, 0]] = np.tan(np.radians(rng.uniform(-1, 1, 2) * hyper.shear))
    sheared[:2, 2] = (0.5 + rng.uniform(-1, 1, 2) * hyper.translate) * size_wh
    matrix = sheared @ turned @ tilted @ centred
    # OpenCV puts pixel centres on whole numbers; boxes put pixel edges there.
    half = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])
    pixels = np.linalg.inv(half) @ matrix @ half
    if hyper.perspective:
        image = cv2.warpPerspective(item.image, pixels, size_wh, borderValue=_GREY)
    else:
        image = cv2.warpAffine(item.image, pixels[:2], size_wh, borderValue=_GREY)

    def project(points: Array) -> Array:
        moved: Array = points @ matrix[:, :2].T + matrix[:, 2]
        return moved[..., :2] / moved[..., 2:]

    corners = project(item.boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2))
    whole = np.concatenate([corners.min(1), corners.max(1)], 1).astype(np.float32)
    for at, polygon in enumerate(item.polygons):
        if polygon is not None:  # A turned outline has a tighter box than a turned box.
            outline = project(polygon)
            whole[at] = *outline.min(0), *outline.max(0)
    return _visible(Item(image, clip(whole, size_wh), item.class_ids, [None] * len(whole)), whole)


def mixup(item: Item, other: Item, rng: Rng) -> Item:
    share = rng.beta(32, 32)
    return together(cv2.addWeighted(item.image, share, other.image, 1 - share, 0), [item, other])


def cutmix(item: Item, other: Item, rng: Rng) -> Item:
    """Replace a rectangle by that of another image of the same size."""
    sides = rng.uniform(0.3, 0.6, 2) * item.size_wh
    corner = rng.random(2) * (item.size_wh - sides)
    x1, y1, x2, y2 = patch = np.concatenate([corner, corner + sides]).astype(int)
    image = item.image.copy()
    image[y1:y2, x1:x2] = other.image[y1:y2, x1:x2]
    inside = other.boxes.clip(np.tile(patch[:2], 2), np.tile(patch[2:], 2)).astype(np.float32)
    hidden = intersections(item.boxes, patch[None].astype(np.float32))[:, 0] > 0.7 * areas(
        item.boxes
    )
    return together(
        image, [item.only(~hidden), _visible(other._replace(boxes=inside), other.boxes)]
    )


def recolour(image: Array, hyper: Hyper, rng: Rng) -> Array:
    if not (hyper.hsv_h or hyper.hsv_s or hyper.hsv_v):
        return image
    hue, saturation, value = rng.uniform(-1, 1, 3) * (hyper.hsv_h, hyper.hsv_s, hyper.hsv_v)
    levels = np.arange(256.0)
    table = np.stack(
        [(levels + 180 * hue).round() % 180, levels * (1 + saturation), levels * (1 + value)], 1
    )
    shifted = cv2.LUT(
        cv2.cvtColor(image, cv2.COLOR_BGR2HSV), table.clip(0, 255).astype(np.uint8)[None]
    )
    return cv2.cvtColor(shifted, cv2.COLOR_HSV2BGR)


def flip(item: Item, code: int) -> Item:
    """`code` is OpenCV's: 1 for left and right, 0 for up and down."""
    axis = np.array([code, 1 - code])
    return item.moved(cv2.flip(item.image, code), 1 - 2 * axis, axis * item.size_wh)


def degrade(image: Array, chance: float, rng: Rng) -> Array:
    """Blur, CLAHE and compression, by Albumentations."""
    import albumentations as library

    steps = (library.Blur, library.MedianBlur, library.CLAHE)
    chain = [
        *(step(p=chance) for step in steps),
        library.ImageCompression(quality_range=(60, 100), p=chance),
    ]
    compose = library.Compose(chain, seed=int(rng.integers(2**31)))
    degraded: Array = compose(image=cv2.cvtColor(image, cv2.COLOR_BGR2RGB))["image"]
    return cv2.cvtColor(degraded, cv2.COLOR_RGB2BGR)


def _visible(item: Item, whole_boxes: Array) -> Item:
    """Without the objects of which only a sliver is left."""
    sides = item.boxes[:, 2:] - item.boxes[:, :2]
    return item.only((sides.min(1) > 2) & (sides.prod(1) > 0.1 * areas(whole_boxes)))
