import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from yolo_deploy.core.geometry import InputSize
from yolo_deploy.core.metadata import Head, Level, ModelInfo
from yolo_deploy.models.yolov5 import P5
from yolo_deploy.training.batches import Batch
from yolo_deploy.training.losses import loss_for
from yolo_deploy.training.losses.anchored import IOU_SCALE
from yolo_deploy.training.losses.common import overlap
from yolo_deploy.training.settings import PRESETS, Hyper

LN2 = math.log(2)


def test_yolov5_equals_upstream_in_matches_terms_and_gradients(data):
    stored = np.load(data / "reference/loss-v6.1.npz")
    head = Head(tuple(Level(8 << at, anchors) for at, anchors in enumerate(P5.anchors)))
    loss = loss_for(ModelInfo(3, size=InputSize(128, 128), head=head), Hyper())
    logits = [torch.tensor(stored[f"p{at}"], requires_grad=True) for at in range(3)]
    targets = stored["targets"] * np.float32([1, 1, 128, 128, 128, 128])
    assigned = [
        loss.assign(targets, level, p) for level, p in zip(head.levels, logits, strict=True)
    ]
    ours = [
        (at, *place, row)
        for at, a in enumerate(assigned)
        for place, row in zip(a.places.tolist(), a.targets, strict=True)
    ]
    assert sorted(ours) == sorted(
        map(tuple, np.c_[stored["matches"], stored["match_target"]].tolist())
    )
    terms = loss(
        [p.permute(0, 1, 4, 2, 3).flatten(1, 2) for p in logits], Batch(None, targets, None), 0
    )
    assert terms.tolist() == pytest.approx(
        [float(stored[f"loss_{name}"]) for name in ("box", "obj", "cls")], rel=1e-5
    )
    (2 * terms.sum()).backward()
    for at, p in enumerate(logits):
        assert np.allclose(p.grad, stored[f"grad{at}"], rtol=1e-4, atol=1e-8)


def test_presets_are_upstreams(data):
    import json

    published = json.loads((data / "reference/architectures.json").read_text())
    for name, values in published["hyperparameters"].items():
        assert {key: getattr(PRESETS[name], key) for key in values} == values


def test_overlaps_by_hand():
    box, truth = torch.tensor([2.0, 2, 4, 4]), torch.tensor([5.0, 3, 6, 2])
    iou, distance = 4 / 24, 10 / 80
    shape = 4 / math.pi**2 * (math.atan(3) - math.atan(1)) ** 2
    wanted = {
        "iou": iou,
        "giou": iou - 8 / 32,
        "diou": iou - distance,
        "ciou": iou - distance - shape**2 / (1 - iou + shape),
    }
    assert {kind: overlap(box, truth, kind).item() for kind in wanted} == pytest.approx(
        wanted, abs=1e-6
    )


def terms(family, head, targets, raw=None, classes=2, seen=10**6, picture_class=-1, hyper=None):
    """On a 64-pixel picture with 2x2 cells, from all-zero outputs unless `raw` is given."""
    info = ModelInfo(classes, size=InputSize(64, 64), head=head, family=family)
    raw = (
        torch.zeros(1, len(head.levels[0].anchors_wh) * (5 + classes), 2, 2) if raw is None else raw
    )
    batch = Batch(
        torch.zeros(1, 64, 64, 3), np.float32(targets).reshape(-1, 6), np.array([picture_class])
    )
    return loss_for(info, hyper or Hyper())([raw], batch, seen).tolist()


LEVEL = Level(32, ((16, 16), (32, 32)), 1.0, ignore_iou=0.6)
OBJECT = [0, 1, 16, 16, 32, 28]
"""Centred in the first cell. Its IoU is 0.875 with the large anchor and 0.286 with the small."""
SIZE_ERROR, WEIGHT = math.log(28 / 32) ** 2, 2 - 32 * 28 / 64**2


def test_yolov1_by_hand():
    head = Head((Level(32, ((64, 64),) * 2, 1.0),), "direct", "direct")
    raw = torch.zeros(1, 2, 7, 2, 2)
    raw[0, :, 4] = 0.2
    raw[0, 0, :4, 0, 0] = torch.tensor([0.5, 0.5, 0.1, 0.1])
    raw[0, 1, :, 0, 0] = torch.tensor([0.5, 0.5, 0.5, 0.25, 0.2, 0.1, 0.6])  # 16x4: responsible.
    wanted = [5 * 0.25**2, (0.2 - 0.25) ** 2 + 0.5 * 7 * 0.2**2, 0.1**2 + 0.4**2]
    assert terms("yolov1", head, [0, 1, 16, 16, 16, 16], raw.flatten(1, 2)) == pytest.approx(
        wanted, rel=1e-5
    )


def test_yolov2_by_hand_and_its_early_prior():
    head = Head((LEVEL,), "exp", "softmax")
    assert terms("yolov2", head, OBJECT) == pytest.approx(
        [WEIGHT * SIZE_ERROR, 5 * 0.375**2 + 7 * 0.25, LN2], rel=1e-5
    )
    raw = torch.zeros(1, 14, 2, 2)
    raw[0, 2, 1, 1] = -2
    assert terms("yolov2", head, [], raw, seen=0)[0] == pytest.approx(0.01 * 4)
    assert terms("yolov2", head, [], raw)[0] == 0


def test_yolo9000_by_hand():
    head = Head((LEVEL,), "exp", "tree", parents=(-1, -1, 0, 0, 0))
    leaf, root = ([0, class_id, *OBJECT[2:]] for class_id in (3, 0))
    assert terms("yolo9000", head, leaf, classes=5)[2] == pytest.approx(math.log(6))
    assert terms("yolo9000", head, root, classes=5)[2] == pytest.approx(LN2)
    assert terms("yolo9000", head, [], classes=5, picture_class=3) == pytest.approx(
        [0, 0, math.log(6)]
    )


def test_yolov3_by_hand_and_its_ignore_threshold():
    wanted = [WEIGHT * (2 * LN2 + SIZE_ERROR / 2), 8 * LN2, 2 * LN2]
    assert terms("yolov3", Head((LEVEL,), "exp"), OBJECT) == pytest.approx(wanted, rel=1e-5)
    lenient = Head((replace(LEVEL, ignore_iou=0.25),), "exp")
    assert terms("yolov3", lenient, OBJECT)[1] == pytest.approx(7 * LN2)


def test_yolov4_by_hand_with_both_anchors():
    shape = 4 / math.pi**2 * (math.atan(32 / 28) - math.atan(1)) ** 2
    box = sum(1 - iou + shape**2 / (1 - iou + shape) for iou in (0.875, 256 / 896))
    assert terms("yolov4", Head((LEVEL,), "exp"), OBJECT) == pytest.approx(
        [IOU_SCALE * box, 8 * LN2, 4 * LN2], rel=1e-5
    )


def test_smoothing_and_focal_loss():
    head, raw = Head((LEVEL,), "exp"), torch.zeros(1, 14, 2, 2)
    raw[0, 13] = 3
    sure = math.log1p(math.exp(-3))
    assert terms("yolov3", head, OBJECT, raw, hyper=Hyper(label_smoothing=0.2))[2] == pytest.approx(
        LN2 + sure + 0.1 * 3
    )
    assert terms("yolov3", head, OBJECT, hyper=Hyper(fl_gamma=2))[2] == pytest.approx(LN2 * 0.25)
