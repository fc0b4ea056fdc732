import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from yolo_deploy import InputError
from yolo_deploy.core.geometry import PAD_GREY, InputSize, place
from yolo_deploy.core.views import View, Viewer

sides = st.integers(1, 3000)


@given(sides, sides, st.integers(32, 1280), st.sampled_from([32, 64]))
def test_letterbox_fits_and_pads_only_to_the_stride(width, height, size, stride):
    placed = place((width, height), InputSize(size, size), stride, "letterbox")
    assert max(placed.resized_wh) == size
    for resized, padded, offset in zip(
        placed.resized_wh, placed.padded_wh, placed.offset_xy, strict=True
    ):
        assert padded % stride == 0
        assert 0 <= padded - resized < stride
        assert offset == (padded - resized) // 2


@given(
    st.integers(40, 500),
    st.integers(40, 500),
    st.booleans(),
    st.sampled_from(["letterbox", "stretch"]),
)
def test_a_drawn_box_maps_back_to_where_it_was(width, height, mirrored, resize):
    image = np.zeros((height, width, 3), np.uint8)
    box = [width // 5, height // 4, width // 2, height * 3 // 4]
    image[box[1] : box[3], box[0] : box[2]] = 255
    view = View(place((width, height), InputSize(640, 512, True), 32, resize), mirrored=mirrored)
    view.fill(image, padded := np.empty((512, 640, 3), np.uint8))
    x, y, w, h = cv2.boundingRect((padded[..., 0] > 127).astype(np.uint8))
    assert view.to_picture(np.float32([[x, y, x + w, y + h]]))[0] == pytest.approx(box, abs=1)


def test_resizing_in_place_equals_resize_then_pad():
    image = np.random.default_rng(0).integers(0, 256, (333, 201, 3), np.uint8)[:, ::-1]
    placed = place((201, 333), InputSize(128, 128), 32, "letterbox")
    wanted = cv2.copyMakeBorder(cv2.resize(image, (77, 128)), 0, 0, 9, 10, 0, value=[PAD_GREY] * 3)
    assert np.array_equal(placed.apply(image), wanted)


@given(st.integers(100, 5000), st.integers(100, 5000))
def test_tiles_cover_the_picture_with_overlap(width, height):
    regions = Viewer(InputSize(640, 640), 32, "letterbox", tile_wh=(640, 640))((width, height))
    tiles = np.array([views[0].region_xyxy for views in regions[1:] or regions])
    assert (*tiles[:, :2].min(0), *tiles[:, 2:].max(0)) == (0, 0, width, height)
    for axis in (0, 1):
        assert np.diff(np.unique(tiles[:, axis])).max(initial=0) <= 481


@pytest.mark.parametrize(
    ("text", "size"), [(640, "640"), ("640X384", "640x384"), ((320, 320), "320x320")]
)
def test_sizes(text, size):
    assert str(InputSize.parse(text)) == size


@pytest.mark.parametrize("text", ["", "big", "0", "-32", "640x", "1e3", 640.5, "99999"])
def test_bad_sizes_are_refused(text):
    with pytest.raises(InputError, match="size"):
        InputSize.parse(text)
