"""Generated workbench scenes with exact labels: the demo model's task, and stand-in pictures.

Five kinds of part lie on wood, metal, a cutting mat or concrete, among stains and offcuts, under
uneven light, and are seen through a camera with blur and noise.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeAlias

import cv2
import numpy as np
import yaml

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.boxes import areas, intersections

Rng: TypeAlias = np.random.Generator
Outline: TypeAlias = list[Array]
"""A part's outer contour, then its holes, within the unit circle."""


class Scene(NamedTuple):
    image: Array
    boxes_xyxy: Array
    class_ids: Array


def _ring(radii: Array | float, points: int = 32) -> Array:
    angles = np.linspace(0, 2 * np.pi, points, endpoint=False)
    return np.stack([radii * np.cos(angles), radii * np.sin(angles)], 1)


def _mirrored(profile: list[tuple[float, float]]) -> Array:
    return np.array(profile + [(x, -y) for x, y in reversed(profile)])


def _bolt(rng: Rng) -> Outline:
    shank, neck = rng.uniform(0.15, 0.24), rng.uniform(-0.66, -0.55)
    thread = [(x, shank - 0.05 * (i % 2)) for i, x in enumerate(np.linspace(-0.2, 0.95, 16))]
    return [_mirrored([(-0.92, 1.9 * shank), (neck, 1.9 * shank), (neck, shank), *thread])]


def _nut(rng: Rng) -> Outline:
    return [_ring(0.75, 6), _ring(rng.uniform(0.28, 0.38))]


def _washer(rng: Rng) -> Outline:
    return [_ring(0.8), _ring(rng.uniform(0.35, 0.55))]


def _gear(rng: Rng) -> Outline:
    teeth, root = int(rng.integers(7, 13)), rng.uniform(0.66, 0.78)
    return [_ring(np.tile([1, 1, root, root], teeth), 4 * teeth), _ring(rng.uniform(0.12, 0.3))]


def _spanner(rng: Rng) -> Outline:
    grip = rng.uniform(0.1, 0.15)
    jaw = [(0.55, 0.34), (0.85, 0.38), (1.15, 0.24), (1.15, 0.16), (0.78, 0.16), (0.72, 0.0)]
    body = _mirrored([(-1.15, 0.1), (-1.0, 0.24), (-0.75, 0.24), (-0.6, grip), (0.4, grip), *jaw])
    return [body, _ring(0.11) + np.array([-0.9, 0])]


_PARTS: dict[str, Callable[[Rng], Outline]] = {
    "bolt": _bolt,
    "nut": _nut,
    "washer": _washer,
    "gear": _gear,
    "spanner": _spanner,
}
NAMES = tuple(_PARTS)
# BGR: steel, brass, copper, black oxide, zinc, blue and red paint.
_FINISHES = np.array(
    [
        (190, 185, 180),
        (70, 170, 205),
        (70, 115, 190),
        (48, 45, 45),
        (225, 220, 210),
        (170, 95, 40),
        (50, 50, 190),
    ],
    np.float32,
)
# The colour of a surface, and its grain in cells down and across.
_SURFACES = (
    ((80, 130, 175), (60, 3)),
    ((135, 132, 130), (120, 2)),
    ((85, 115, 45), (5, 5)),
    ((150, 155, 158), (50, 50)),
    ((40, 40, 42), (4, 60)),
)


def scene(seed: int, size_wh: tuple[int, int] = (416, 312)) -> Scene:
    rng = np.random.default_rng(seed)
    image = _surface(rng, size_wh)
    boxes, class_ids = np.zeros((0, 4), np.float32), []
    for _ in range(rng.integers(3, 16)):
        class_id, angle = int(rng.integers(len(NAMES))), rng.uniform(0, 2 * np.pi)
        turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        turn *= max(size_wh) * rng.uniform(0.045, 0.13) * np.array([1, rng.uniform(0.85, 1)])
        centre = rng.uniform(0.05, 0.95, 2) * size_wh
        outline = [points @ turn + centre for points in _PARTS[NAMES[class_id]](rng)]
        visible = outline[0].clip(0, size_wh)
        box = np.array([[*visible.min(0), *visible.max(0)]], np.float32)
        if (intersections(box, boxes) <= 0.25 * np.minimum(areas(box), areas(boxes))).all():
            _paint(image, outline, box[0], rng)
            boxes = np.concatenate([boxes, box])
            class_ids.append(class_id)
    return Scene(_photograph(image, rng), boxes, np.array(class_ids, np.int64))


def write_scenes(folder: Path, **splits: range) -> Path:
    """Write a YOLO data set with one scene for each seed of each split; return its yaml."""
    for split, seeds in splits.items():
        for kind in ("images", "labels"):
            (folder / kind / split).mkdir(parents=True, exist_ok=True)
        for seed in seeds:
            image, boxes, class_ids = scene(seed)
            boxes = boxes / (image.shape[1::-1] * 2)
            rows = np.c_[class_ids, (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]]
            np.savetxt(folder / "labels" / split / f"{seed}.txt", rows, "%d %.6f %.6f %.6f %.6f")
            jpeg = cv2.imencode(".jpg", image)[1].tobytes()
            (folder / "images" / split / f"{seed}.jpg").write_bytes(jpeg)
    description = {**{split: f"images/{split}" for split in splits}, "names": list(NAMES)}
    (folder / "data.yaml").write_text(yaml.safe_dump(description), encoding="utf-8")
    return folder / "data.yaml"


def _noise(rng: Rng, cells_hw: tuple[int, int], size_wh: tuple[int, int]) -> Array:
    coarse = rng.standard_normal(cells_hw, np.float32)
    return cv2.resize(coarse, size_wh, interpolation=cv2.INTER_CUBIC)[..., None]


def _surface(rng: Rng, size_wh: tuple[int, int]) -> Array:
    colour, grain = _SURFACES[rng.integers(len(_SURFACES))]
    texture = 1 + rng.uniform(0.03, 0.12) * _noise(rng, grain, size_wh)
    image: Array = (texture * (colour + rng.normal(0, 12, 3))).astype(np.float32)
    if rng.random() < 0.3:
        step = max(2, int(max(size_wh) * rng.uniform(0.04, 0.12)))
        image[::step] += 45
        image[:, ::step] += 45
    for _ in range(rng.integers(0, 9)):
        spread = max(size_wh) * rng.uniform(0.01, 0.08)
        points = rng.uniform(0, 1, 2) * size_wh + rng.normal(0, spread, (rng.integers(3, 7), 2))
        shade = (np.array(colour) * rng.uniform(0.4, 1.5) + rng.normal(0, 20, 3)).tolist()
        if rng.random() < 0.5:
            cv2.fillConvexPoly(image, cv2.convexHull(points.astype(np.int32)), shade)
        else:
            cv2.polylines(image, [points.astype(np.int32)], False, shade, int(rng.integers(1, 3)))
    return image


def _paint(image: Array, outline: Outline, box: Array, rng: Rng) -> None:
    left, top = np.maximum(box[:2].astype(int) - 8, 0)
    patch = image[top : int(box[3]) + 9, left : int(box[2]) + 9]
    drawn = np.zeros(patch.shape[:2], np.uint8)
    contours = [((points - (left + 0.5, top + 0.5)) * 16).astype(np.int32) for points in outline]
    cv2.fillPoly(drawn, contours, 255, cv2.LINE_AA, shift=4)
    mask = drawn.astype(np.float32) / 255
    shadow = cv2.GaussianBlur(np.roll(mask, rng.integers(1, 4, 2), (0, 1)), (0, 0), 2)
    patch *= 1 - 0.55 * shadow[..., None]
    bevel = cv2.Sobel(cv2.GaussianBlur(mask, (0, 0), 1.2), cv2.CV_32F, 1, 0)[..., None]
    shine = 1 + 0.16 * _noise(rng, (3, 3), (patch.shape[1], patch.shape[0])) + 0.15 * bevel
    finish = _FINISHES[rng.integers(len(_FINISHES))] * rng.uniform(0.8, 1.15)
    patch += mask[..., None] * (finish * shine - patch)


def _photograph(image: Array, rng: Rng) -> Array:
    size_wh = image.shape[1], image.shape[0]
    image *= rng.uniform(0.7, 1.15) + 0.12 * _noise(rng, (2, 3), size_wh)
    blurred: Array = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.3, 1.0))
    blurred += rng.uniform(1, 6) * rng.standard_normal((*image.shape[:2], 1), np.float32)
    return blurred.clip(0, 255).astype(np.uint8)
