"""Every picture becomes upright BGR uint8 here, for training, calibration and inference alike."""

import io
import os
from pathlib import Path
from typing import Any, TypeAlias

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.errors import InputError
from yolo_deploy.core.files import check_file, write_file

MAX_PIXELS = 160_000_000
MAX_PICTURE_BYTES = 1024**3
PICTURE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}
)
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "PPM")

ImageLike: TypeAlias = Array | str | os.PathLike[str] | bytes | bytearray | Image.Image


def as_bgr(image: ImageLike) -> Array:
    """`[H, W, 3]` uint8. Grey is repeated, alpha is ignored and 16-bit files are scaled."""
    if isinstance(image, np.ndarray):
        return _from_array(image)
    if isinstance(image, str | os.PathLike):
        path = Path(image)
        check_file(path, MAX_PICTURE_BYTES)
        return decode_picture(path.read_bytes(), path)
    if isinstance(image, bytes | bytearray):
        return decode_picture(image, "picture bytes")
    if isinstance(image, Image.Image):
        return _from_pillow(image)
    raise InputError(
        f"expected a BGR uint8 array, a path, bytes or a PIL image, got {type(image).__name__}"
    )


def decode_picture(
    content: bytes | bytearray, source: object = "picture", max_pixels: int = MAX_PIXELS
) -> Array:
    """The bytes of a picture file as BGR. Its size is checked before anything is decoded."""
    with _open(io.BytesIO(content), source, max_pixels):
        image = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR)
    if image is None:
        raise InputError(f"{source}: the picture is damaged or cut short")
    return image


def picture_wh(path: Path) -> tuple[int, int]:
    """The upright size of a picture, from its header alone."""
    check_file(path, MAX_PICTURE_BYTES)
    with _open(path, path, MAX_PIXELS) as header:
        # Pillow decodes a whole PNG to look for EXIF that the header did not announce.
        tagged = header.format != "PNG" or "exif" in header.info
        turned = tagged and header.getexif().get(ExifTags.Base.Orientation, 1) in (5, 6, 7, 8)
        # Its TIFF reader reports the upright size already.
        return header.size[::-1] if turned and header.format != "TIFF" else header.size


def find_pictures(folder: Path) -> list[Path]:
    """The pictures in and below a folder, leaving out hidden files and folders."""
    return find_files(folder, PICTURE_SUFFIXES)


def find_files(folder: Path, suffixes: frozenset[str]) -> list[Path]:
    found, seen = [], set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        seen.add(os.path.realpath(parent))
        folders[:] = [
            name
            for name in sorted(folders)
            if name[0] != "." and os.path.realpath(Path(parent, name)) not in seen
        ]
        paths = (Path(parent, name) for name in sorted(files) if name[0] != ".")
        found += [path for path in paths if path.suffix.lower() in suffixes]
    return found


def write_picture(path: Path, image: Array) -> None:
    suffix = ".jpg" if path.suffix.lower() == ".jfif" else path.suffix
    done, encoded = cv2.imencode(".ppm" if suffix.lower() == ".pgm" else suffix, image)
    if not done:
        raise InputError(f"{path}: the picture could not be encoded")
    write_file(path, encoded.tobytes())


def check_pixels(size_wh: tuple[int, int], source: object, max_pixels: int = MAX_PIXELS) -> None:
    width, height = size_wh
    if not 0 < width * height <= max_pixels:
        raise InputError(
            f"{source}: {width}x{height} is outside the limits of 1 to {max_pixels:,} pixels"
        )


def _open(file: Any, source: object, max_pixels: int) -> Image.Image:
    try:
        header = Image.open(file, formats=_FORMATS)
    except Image.DecompressionBombError:
        raise InputError(f"{source}: over the limit of {max_pixels:,} pixels") from None
    except (OSError, ValueError, SyntaxError):
        raise InputError(f"{source}: not a JPEG, PNG, BMP, TIFF, WebP or PPM picture") from None
    try:
        check_pixels(header.size, source, max_pixels)
    except InputError:
        header.close()
        raise
    return header


def _from_array(image: Array) -> Array:
    if image.dtype != np.uint8:
        raise InputError(f"expected a uint8 array with values 0 to 255, got {image.dtype}")
    channels = image.shape[2] if image.ndim == 3 else 1
    if image.ndim not in (2, 3) or channels not in (1, 3, 4):
        raise InputError(f"expected an array of height x width x BGR, got shape {image.shape}")
    check_pixels((image.shape[1], image.shape[0]), "array")
    if channels == 3:
        return image
    return cv2.cvtColor(image, cv2.COLOR_GRAY2BGR if channels == 1 else cv2.COLOR_BGRA2BGR)


def _from_pillow(image: Image.Image) -> Array:
    check_pixels(image.size, "PIL image")
    if image.mode in ("F", "I"):
        raise InputError(f"PIL mode {image.mode} has no fixed range; convert the image to 8 bits")
    try:
        upright = ImageOps.exif_transpose(image)
    except OSError as error:
        raise InputError(f"PIL image: {error}") from None
    if image.mode.startswith("I;16"):
        return _from_array((np.asarray(upright) >> 8).astype(np.uint8))
    return cv2.cvtColor(np.asarray(upright.convert("RGB")), cv2.COLOR_RGB2BGR)
