import csv
import io
from dataclasses import replace

import numpy as np
import pytest

from yolo_deploy import Detections, InputError
from yolo_deploy.core.drawing import font_for

FOUND = Detections(
    np.float32([[10, 20, 50, 80], [0, 0, 200, 100]]),
    np.float32([0.75, 0.5]),
    np.array([1, 0]),
    ("=1+1", "cat"),
    200,
    100,
)


def test_slicing():
    assert FOUND[FOUND.scores > 0.6].labels == FOUND[0].labels == FOUND[:1].labels == ["cat"]
    assert FOUND[FOUND.scores > 1].xyxy.shape == (0, 4)
    assert [one.labels for one in FOUND] == [["cat"], ["=1+1"]]
    with pytest.raises(InputError):
        replace(FOUND, scores=FOUND.scores[:1])


def test_conversions():
    assert FOUND.to_coco(7, [4, 9])[0] == {
        "image_id": 7,
        "category_id": 9,
        "bbox": [10, 20, 40, 60],
        "score": 0.75,
    }
    assert FOUND.to_yolo().splitlines()[0] == "1 0.150000 0.500000 0.200000 0.600000"
    assert FOUND.to_yolo(scores=True).split("\n")[0].endswith(" 0.750000")
    assert [row["label"] for row in csv.DictReader(io.StringIO(FOUND.to_csv()))] == ["cat", "'=1+1"]


def test_supervision_zones_take_our_detections():
    supervision = pytest.importorskip("supervision")
    converted = FOUND.to_supervision()
    zone = supervision.PolygonZone(np.array([[0, 0], [60, 0], [60, 90], [0, 90]]))
    assert converted[zone.trigger(converted)].data["class_name"].tolist() == ["cat"]


@pytest.mark.parametrize(
    "names", [("кошка", "мышка"), ("γάτα", "ποντ"), ("猫", "鼠"), ("고양", "생쥐")]
)
def test_non_latin_labels_are_drawn_as_themselves(names):
    if font_for("".join(names), 12) is None:
        pytest.skip("this machine has no font for the script")
    blank = np.zeros((100, 200, 3), np.uint8)
    first, second = (replace(FOUND[0], names=(name, name)).draw(blank) for name in names)
    assert not np.array_equal(first, second)
    assert not blank.any()


def test_drawing_fits_tiny_pictures_and_unknown_scripts():
    assert replace(FOUND, names=("\U0010fffc",) * 2).draw(np.zeros((3, 5), np.uint8)).any()
