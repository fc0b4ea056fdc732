import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from yolo_deploy import InputError
from yolo_deploy.core.images import write_picture
from yolo_deploy.data.datasets import match_classes, open_dataset
from yolo_deploy.data.samples import Dataset
from yolo_deploy.data.yolo import parse_line

BLANK = np.zeros((100, 200, 3), np.uint8)
BOXES = [[20, 10, 60, 50], [100, 50, 200, 100]]
YOLO = "0 0.2 0.3 0.2 0.4\n1 0.75 0.75 0.5 0.5\n"
VOC = (
    "<?xml "
    "version='1.0'?>\n<annotation><size><width>200</width><height>100</height></size>{}</annotation>"
).format(
    "".join(
        f"<object><name>{name}</name><bndbox><xmin>{a}</xmin><ymin>{b}</ymin><xmax>{c}</xmax><ymax>{d}</ymax></bndbox></object>\n"
        for name, (a, b, c, d) in zip(("cat", "no"), BOXES, strict=True)
    )
)
COCO = json.dumps(
    {
        "images": [{"id": 9, "file_name": "a.JPG", "width": 200, "height": 100}],
        "categories": [
            {"id": 0, "name": "project", "supercategory": "none"},
            {"id": 7, "name": "no", "supercategory": "project"},
            {"id": 3, "name": "cat", "supercategory": "project"},
        ],
        "annotations": [
            {"image_id": 9, "category_id": 3, "bbox": [20, 10, 40, 40]},
            {
                "image_id": 9,
                "category_id": 7,
                "bbox": [100, 50, 100, 50],
                "segmentation": [[100, 50, 200, 50, 200, 100]],
            },
        ],
    },
    indent=1,
)
LAYOUTS = {
    "roboflow": {
        "data.yaml": "val: ../valid/images\nnames: [cat, no]\n",
        "valid/images/a.JPG": None,
        "valid/labels/a.TXT": YOLO,
    },
    "moved": {
        "data.yaml": "path: /gone\nval: images\\val\nnames:\n  1: no\n  0: cat\n",
        "images/val/a.JPG": None,
        "labels/val/a.txt": YOLO,
    },
    "listed": {
        "data.yaml": "val: val.txt\nnames: [cat, no]\n",
        "val.txt": "./images/a.JPG\n",
        "images/a.JPG": None,
        "labels/a.txt": YOLO,
    },
    "beside": {"classes.txt": "cat\nno\n", "a.JPG": None, "a.txt": YOLO},
    "voc": {"JPEGImages/a.JPG": None, "Annotations/a.xml": VOC, "ImageSets/Main/val.txt": "a\n"},
    "voc beside": {"valid/a.JPG": None, "valid/a.XML": VOC},
    "coco": {"annotations/instances_val2017.json": COCO, "val2017/a.JPG": None},
    "coco beside": {"valid/_annotations.coco.json": COCO, "valid/a.JPG": None},
}
SAVED = {
    "clean": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "blank lines": lambda text: "\n" + text.replace("\n", "  \n\n"),
}


def make(files, saved=SAVED["clean"]):
    for name, text in files.items():
        Path("set", name).parent.mkdir(parents=True, exist_ok=True)
        if text is None:
            write_picture(Path("set", name), BLANK)
        else:
            Path("set", name).write_bytes(saved(text).encode())
    return Path("set")


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_labels(layout, saved):
    dataset = open_dataset(make(LAYOUTS[layout], SAVED[saved]))
    (sample,) = dataset.for_validation()
    assert dataset.names == ("cat", "no")
    assert (sample.boxes_xyxy.tolist(), sample.class_ids.tolist()) == (BOXES, [0, 1])


def test_untidy_yolo_labels():
    lines = YOLO + "0.0\t0.2 0.3 0.2 0.4\n1 0.5 0.5 1.0001 0.5 1 1\n0 0.5 0.5 0 0\n"
    files = {
        "a.jpg": None,
        "a.txt": lines,
        "empty.png": None,
        "empty.txt": "",
        "unlabelled.png": None,
    }
    first, *backgrounds = open_dataset(make(files)).for_validation()
    assert first.boxes_xyxy.tolist() == BOXES
    assert [len(sample.class_ids) for sample in backgrounds] == [0, 0]


@given(
    st.lists(st.floats(0, 1), min_size=6, max_size=20).filter(lambda values: len(values) % 2 == 0)
)
def test_a_polygons_box_is_its_extent(values):
    label = parse_line(" ".join(map(str, [1, *values])), (200, 100), 2, "a")
    xs, ys = np.multiply(values[::2], 200), np.multiply(values[1::2], 100)
    assert label.xyxy == pytest.approx((xs.min(), ys.min(), xs.max(), ys.max()), abs=1e-3)


@given(st.text("0123456789.,-e naif\t", max_size=30).filter(str.strip))
def test_any_line_parses_or_names_its_place(line):
    try:
        label = parse_line(line, (200, 100), 3, "a.txt:4")
    except InputError as error:
        assert str(error).startswith("a.txt:4: ")  # noqa: PT017
    else:
        assert (label if isinstance(label, int) else label.class_id) in range(3)


@pytest.mark.parametrize(
    ("layout", "old", "new", "message"),
    [
        ("beside", "1 0.75", "2 0.75", r"a\.txt:2: class 2"),
        ("beside", "0.2 0.3", "40 30", r"a\.txt:1: .*fractions"),
        ("beside", "0.", "0,", r"2 faults:\n.*a\.txt:1: .*point for decimals"),
        ("beside", "0.5 0.5", "0.5 0.5 0.9", r"a\.txt:2: .*5 values"),
        ("beside", "0.4", "nan", r"a\.txt:1"),
        ("roboflow", "names", "nc: 3\nnames", "nc is 3"),
        ("roboflow", "no]", "no", r"data\.yaml:3"),
        ("roboflow", "../valid", "../gone", "gone/images does not exist"),
        ("voc", "</xmin>", "", r"a\.xml:2: not well-formed"),
        ("voc", "<xmax>60", "<xmax>6", "object 1: .*inside out"),
        ("voc", "<width>200", "<width>400", "resized or turned"),
        ("coco", '"category_id": 3', '"category_id": 4', r"annotations\[0\]: category 4"),
        ("coco", "a.JPG", "b.JPG", "b.JPG"),
        ("coco", '"bbox"', '"box"', r"bbox.*annotations\[0\]"),
    ],
)
def test_faults_name_their_place(layout, old, new, message):
    folder = make(LAYOUTS[layout], lambda text: text.replace(old, new))
    with pytest.raises(InputError, match=message):
        open_dataset(folder).for_validation()


def test_without_splits_each_choice_is_said():
    dataset = open_dataset(
        make(
            {
                f"{at}{suffix}": text
                for at in range(10)
                for suffix, text in ((".jpg", None), (".txt", YOLO))
            }
        )
    )
    train, val = dataset.for_training()
    assert (len(train), len(val), len({sample.path for sample in train + val})) == (8, 2, 10)
    assert [sample.path for sample in dataset.for_training()[1]] == [sample.path for sample in val]
    assert len(dataset.for_validation()) == 10
    assert "seeded fifth" in dataset.notes[0]
    assert "every picture" in dataset.notes[-1]


def test_empty_and_unlabelled_folders(tmp_path):
    with pytest.raises(InputError, match="no pictures"):
        open_dataset(tmp_path)
    with pytest.raises(InputError, match="no YOLO, COCO or VOC labels"):
        open_dataset(make({"a.jpg": None})).for_validation()


@pytest.mark.parametrize(
    ("theirs", "ours", "wanted"),
    [
        ("Dog cat", "cat bird dog", [2, 0]),
        ("a b c couch", "a b c sofa", [0, 1, 2, 3]),
        ("a b d c", "a b c d", [0, 1, 3, 2]),
        ("cat fish", "cat dog", [0, -1]),
        ("cat dog", "0 1", [0, 1]),
    ],
)
def test_classes_line_up(theirs, ours, wanted):
    assert match_classes(Dataset(Path("d"), tuple(theirs.split()), {}), [], ours.split()) == wanted


def test_real_data_sets(data):
    for name, names, counts in (
        ("bccd", ("Platelets", "RBC", "WBC"), [205, 87]),
        ("cones-roboflow", ("cone", "cube"), [48, 16]),
    ):
        dataset = open_dataset(data / name)
        assert (dataset.names, [len(split) for split in dataset.for_training()]) == (names, counts)
    assert (
        sum(len(s.class_ids) for s in open_dataset(data / "coco-val/instances.json").everything())
        == 1980
    )
