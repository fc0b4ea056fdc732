import io
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from yolo_deploy import InputError
from yolo_deploy.core.images import as_bgr, find_pictures, picture_wh, write_picture
from yolo_deploy.data.scenes import scene

PICTURE = scene(0, (96, 64)).image


def test_every_kind_of_input_gives_the_same_pixels(tmp_path):
    write_picture(path := tmp_path / "größe 写真.PNG", PICTURE)
    for given in (
        path,
        str(path),
        path.read_bytes(),
        Image.open(path),
        np.dstack([PICTURE, PICTURE[..., 0]]),
    ):
        assert np.array_equal(as_bgr(given), PICTURE)


def test_sixteen_bit_grey_is_scaled():
    content = cv2.imencode(".png", PICTURE[..., 0].astype(np.uint16) * 257)[1].tobytes()
    for given in (content, Image.open(io.BytesIO(content)), PICTURE[..., 0]):
        assert np.array_equal(as_bgr(given), PICTURE[..., [0, 0, 0]])


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
@pytest.mark.parametrize("orientation", [1, 3, 6, 7])
def test_header_size_and_pixels_agree_on_orientation(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(PICTURE).save(path := tmp_path / f"a{suffix}", exif=exif)
    assert (
        picture_wh(path) == as_bgr(path).shape[1::-1] == ((64, 96) if orientation > 4 else (96, 64))
    )
    assert np.abs(as_bgr(path).astype(int) - as_bgr(Image.open(path))).mean() < 2


def test_real_exif_pictures_come_out_upright(data):
    upright = as_bgr(data / "media/exif/Landscape_1.jpg")
    for path in (data / "media/exif").glob("*.jpg"):
        assert np.abs(as_bgr(path).astype(int) - upright).mean() < 6


def test_pngsuite_reads_or_is_refused(data):
    for path in (data / "media/pngsuite").glob("*.png"):
        if path.name.startswith("x"):
            with pytest.raises(InputError, match=path.name):
                as_bgr(path)
        else:
            assert as_bgr(path).shape == (*picture_wh(path)[::-1], 3)


def huge_png(side):
    header = b"IHDR" + struct.pack(">2I5B", side, side, 8, 2, 0, 0, 0)
    return (
        b"\x89PNG\r\n\x1a\n\0\0\0\r"
        + header
        + struct.pack(">I", zlib.crc32(header))
        + b"\0\0\0\0IDAT"
    )


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("given", "message"),
    [
        (PICTURE / 255, "uint8"),
        (PICTURE.transpose(2, 0, 1), "height x width"),
        (PICTURE[:0], "pixels"),
        (None, "NoneType"),
        (b"", "not a JPEG"),
        (cv2.imencode(".jpg", PICTURE)[1].tobytes()[:-300], "cut short"),
        ("absent.jpg", "no such file"),
        (huge_png(13_000), "160,000,000"),
        (huge_png(90_000), "160,000,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_pictures_get_one_message(given, message):
    with pytest.raises(InputError, match=message):
        as_bgr(given)


def test_folders_skip_hidden_files_and_survive_loops(tmp_path):
    for name in ("a.JPG", "._a.JPG", ".git/b.png", "sub/c.png"):
        write_picture(tmp_path / name, PICTURE)
    (tmp_path / "sub/loop").symlink_to(tmp_path)
    assert [path.name for path in find_pictures(tmp_path)] == ["a.JPG", "c.png"]
