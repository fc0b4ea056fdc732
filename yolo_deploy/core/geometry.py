"""Where a picture goes in the network's input, and how boxes come back."""

import re
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import cv2
import numpy as np

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.errors import InputError

PAD_GREY = 114
MAX_INPUT_SIDE = 8192

Resize: TypeAlias = Literal["letterbox", "stretch"]


def round_up(value: int, step: int) -> int:
    return -(-value // step) * step


def next_power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()


@dataclass(frozen=True)
class InputSize:
    """A box that pictures are scaled to fit."""

    width: int
    height: int
    exact: bool = False
    """Pad to the whole box. Otherwise pad only to a multiple of the stride."""

    def __post_init__(self) -> None:
        if not (0 < self.width <= MAX_INPUT_SIDE and 0 < self.height <= MAX_INPUT_SIDE):
            raise InputError(f"size {self} is outside the limits of 1 to {MAX_INPUT_SIDE} a side")

    def __str__(self) -> str:
        square = self.width == self.height and not self.exact
        return str(self.width) if square else f"{self.width}x{self.height}"

    @staticmethod
    def parse(size: "SizeLike") -> "InputSize":
        """`640` is the longest side; `"640x384"` and `(640, 384)` are an exact width and height."""
        if isinstance(size, InputSize):
            return size
        text = "x".join(map(str, size)) if isinstance(size, tuple | list) else str(size)
        match = re.fullmatch(r"\s*(\d{1,9})\s*(?:[xX]\s*(\d{1,9})\s*)?", text)
        if not match:
            raise InputError(f"size {size!r} is neither a number (640) nor WIDTHxHEIGHT (640x384)")
        return InputSize(int(match[1]), int(match[2] or match[1]), exact=bool(match[2]))

    def check_stride(self, stride: int) -> None:
        if self.exact and (self.width % stride or self.height % stride):
            width, height = self.largest_wh(stride)
            raise InputError(
                f"size {self} is not a multiple of the model's stride, {stride}; try "
                f"{width}x{height}"
            )

    def largest_wh(self, stride: int) -> tuple[int, int]:
        return round_up(self.width, stride), round_up(self.height, stride)


SizeLike: TypeAlias = InputSize | int | str | tuple[int, int]


class Placement(NamedTuple):
    """One picture's place in a padded network input. Pairs are (x, y) or (width, height)."""

    source_wh: tuple[int, int]
    resized_wh: tuple[int, int]
    padded_wh: tuple[int, int]
    offset_xy: tuple[int, int]
    scale_xy: tuple[float, float]

    def fill(self, image: Array, out: Array) -> None:
        """Resize `image` straight into its place in `out` `[H, W, 3]` and grey the rest."""
        (left, top), (width, height) = self.offset_xy, self.resized_wh
        rows = out[top : top + height]
        out[:top] = out[top + height :] = PAD_GREY
        rows[:, :left] = rows[:, left + width :] = PAD_GREY
        if self.resized_wh == self.source_wh:
            rows[:, left : left + width] = image
        else:
            cv2.resize(image, self.resized_wh, dst=rows[:, left : left + width])

    def apply(self, image: Array) -> Array:
        out = np.empty((*self.padded_wh[::-1], 3), np.uint8)
        self.fill(image, out)
        return out

    def to_source(self, boxes_xyxy: Array) -> Array:
        """Boxes in input pixels, moved to the picture's pixels. They may reach outside it."""
        offset = np.array(self.offset_xy * 2, np.float32)
        moved: Array = (boxes_xyxy - offset) / np.array(self.scale_xy * 2, np.float32)
        return moved


def place(source_wh: tuple[int, int], size: InputSize, stride: int, resize: Resize) -> Placement:
    width, height = source_wh
    if resize == "stretch":
        padded = size.largest_wh(stride)
        return Placement(source_wh, padded, padded, (0, 0), (padded[0] / width, padded[1] / height))
    scale = min(size.width / width, size.height / height)
    resized = max(1, round(width * scale)), max(1, round(height * scale))
    if size.exact:
        padded = size.width, size.height
    else:
        padded = round_up(resized[0], stride), round_up(resized[1], stride)
    offset = (padded[0] - resized[0]) // 2, (padded[1] - resized[1]) // 2
    return Placement(source_wh, resized, padded, offset, (scale, scale))
