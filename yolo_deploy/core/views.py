"""The ways in which one picture is shown to the network: whole, rescaled, mirrored or in tiles."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.geometry import InputSize, Placement, Resize, place

TTA_PASSES = ((1.0, False), (0.83, True), (0.67, False))
"""YOLOv5's test-time augmentation: each pass's scale, and whether it is mirrored."""
TILE_OVERLAP = 0.25


class View(NamedTuple):
    placement: Placement
    origin_xy: tuple[int, int] = (0, 0)
    """Where in the picture the part that is shown begins."""
    mirrored: bool = False

    @property
    def region_xyxy(self) -> tuple[int, int, int, int]:
        (left, top), (width, height) = self.origin_xy, self.placement.source_wh
        return left, top, left + width, top + height

    def fill(self, image: Array, out: Array) -> None:
        left, top, right, bottom = self.region_xyxy
        part = image[top:bottom, left:right]
        self.placement.fill(cv2.flip(part, 1) if self.mirrored else part, out)

    def to_picture(self, boxes_xyxy: Array) -> Array:
        boxes = self.placement.to_source(boxes_xyxy)
        if self.mirrored:
            boxes[:, [0, 2]] = self.placement.source_wh[0] - boxes[:, [2, 0]]
        if self.origin_xy != (0, 0):
            boxes += np.array(self.origin_xy * 2, np.float32)
        return boxes


class Viewer(NamedTuple):
    size: InputSize
    stride: int
    resize: Resize
    tta: bool = False
    tile_wh: tuple[int, int] | None = None

    def __call__(self, picture_wh: tuple[int, int]) -> list[list[View]]:
        """The views of each region: first the whole picture, then any tiles."""
        regions = [self._passes(picture_wh, (0, 0))]
        if self.tile_wh and (picture_wh[0] > self.tile_wh[0] or picture_wh[1] > self.tile_wh[1]):
            width, height = map(min, picture_wh, self.tile_wh)
            regions += [
                self._passes((width, height), (left, top))
                for top in _starts(picture_wh[1], height)
                for left in _starts(picture_wh[0], width)
            ]
        return regions

    def _passes(self, region_wh: tuple[int, int], origin_xy: tuple[int, int]) -> list[View]:
        views = [View(place(region_wh, self.size, self.stride, self.resize), origin_xy)]
        for scale, mirrored in TTA_PASSES[1:] if self.tta else ():
            size = InputSize(
                math.ceil(self.size.width * scale), math.ceil(self.size.height * scale)
            )
            views.append(
                View(place(region_wh, size, self.stride, self.resize), origin_xy, mirrored)
            )
        return views


def _starts(length: int, tile: int) -> list[int]:
    count = 1 + math.ceil((length - tile) / (tile * (1 - TILE_OVERLAP)))
    return [round(start) for start in np.linspace(0, length - tile, count)]
