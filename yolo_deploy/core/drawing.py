"""Boxes and captions on pictures, in any script that a font on this machine covers."""

import colorsys
import os
from collections.abc import Iterator, Sequence
from functools import lru_cache

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from yolo_deploy.core.arrays import Array

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

# Pillow looks for these names in the system's font folders: Linux, then Windows, then macOS.
_FONTS = (
    *("DejaVuSans.ttf", "NotoSans-Regular.ttf", "NotoSansCJK-Regular.ttc", "wqy-microhei.ttc"),
    *("wqy-zenhei.ttc", "DroidSansFallbackFull.ttf", "NotoSansDevanagari-Regular.ttf"),
    *("NotoSansThai-Regular.ttf", "FreeSerif.ttf", "unifont.otf"),
    *("arial.ttf", "msyh.ttc", "malgun.ttf", "Nirmala.ttf", "tahoma.ttf", "Arial Unicode.ttf"),
)
_UNASSIGNED = "\U0010fffd"


def draw_boxes(image: Array, boxes_xyxy: Array, class_ids: Array, captions: Sequence[str]) -> Array:
    """Draw on `image` in place, the first box on top."""
    thickness = max(1, round(sum(image.shape[:2]) / 700))
    rows = zip(boxes_xyxy.round().astype(int).tolist(), class_ids.tolist(), captions, strict=True)
    weakest_first = list(rows)[::-1]
    for (x1, y1, x2, y2), class_id, _ in weakest_first:
        cv2.rectangle(image, (x1, y1), (x2, y2), _colour(class_id), thickness)
    for (x1, y1, _, _), class_id, caption in weakest_first:  # No line may cross a caption.
        # Word by word, so that labels and scores are each rendered once and then reused.
        words = [_word(word, class_id, 8 + 3 * thickness) for word in caption.rsplit(" ", 1)]
        tag = np.concatenate(words, axis=1)[: image.shape[0], : image.shape[1]]
        top = min(max(0, y1 - tag.shape[0]), image.shape[0] - tag.shape[0])
        left = min(max(0, x1), image.shape[1] - tag.shape[1])
        image[top : top + tag.shape[0], left : left + tag.shape[1]] = tag
    return image


def font_for(text: str, size: int) -> Font | None:
    """The first font with a glyph for every character."""
    for font in _fonts(size):
        missing = bytes(font.getmask(_UNASSIGNED))
        if all(bytes(font.getmask(char)) != missing for char in text if not char.isspace()):
            return font
    return None


def _fonts(size: int) -> Iterator[Font]:
    if chosen := os.environ.get("YOLO_DEPLOY_FONT"):
        yield ImageFont.truetype(chosen, size)
    yield ImageFont.load_default(size)
    for name in _FONTS:
        try:
            yield ImageFont.truetype(name, size)
        except OSError:
            continue


@lru_cache(maxsize=2048)
def _word(text: str, class_id: int, size: int) -> Array:
    text = " ".join(text.split())[:64]
    font = font_for(text, size)
    if font is None:  # A class number can be looked up; a row of empty squares cannot.
        text, font = f"#{class_id}", ImageFont.load_default(size)
    tag = Image.new("RGB", (int(font.getlength(text)) + 4, size * 4 // 3), _colour(class_id))
    ImageDraw.Draw(tag).text((2, 0), text, (0, 0, 0), font)
    return np.asarray(tag)


@lru_cache(maxsize=1024)
def _colour(class_id: int) -> tuple[int, ...]:
    # Golden-ratio steps keep neighbouring classes apart; all are light enough for black text.
    return tuple(int(255 * v) for v in colorsys.hsv_to_rgb((0.55 + class_id * 0.618) % 1, 0.6, 1))
