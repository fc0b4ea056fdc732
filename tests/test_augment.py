from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from yolo_deploy.core.boxes import corners
from yolo_deploy.core.geometry import InputSize
from yolo_deploy.core.images import write_picture
from yolo_deploy.core.metadata import Head, Level, ModelInfo
from yolo_deploy.data.samples import Label, Sample
from yolo_deploy.training import anchors, augment
from yolo_deploy.training.batches import Batches, Pictures
from yolo_deploy.training.regularise import CrossBatchNorm
from yolo_deploy.training.settings import Hyper, Settings

DIAMOND = np.float32([[20, 40], [45, 15], [70, 40], [45, 65]])
INFO = ModelInfo(1, size=InputSize(160, 160))
STILL = Hyper(hsv_h=0, hsv_s=0, hsv_v=0)


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    image = cv2.fillPoly(np.zeros((120, 200, 3), np.uint8), [DIAMOND.astype(np.int32)], (255,) * 3)
    write_picture(path := tmp_path_factory.mktemp("diamond") / "a.png", image)
    return [Sample.of(path, (200, 120), [Label(0, (20, 15, 70, 65), polygon=DIAMOND)])] * 4


def batch_of(samples, seed, hyper, cache_bytes=10**9, **options):
    return Batches(
        Pictures(samples, INFO, cache_bytes),
        Settings("", "", batch=4, seed=seed, hyper=hyper, **options),
    )[0, 0]


@settings(max_examples=25)
@given(
    st.integers(0, 10**6),
    st.sampled_from([0.0, 1.0]),
    st.sampled_from([0.0, 0.0005]),
    st.booleans(),
)
def test_boxes_stay_on_their_objects(samples, seed, mosaic, perspective, multi_scale):
    hyper = replace(
        STILL,
        mosaic=mosaic,
        degrees=40,
        shear=8,
        flipud=0.5,
        copy_paste=0.7,
        perspective=perspective,
        scale=0.3,
    )
    batch = batch_of(samples, seed, hyper, multi_scale=multi_scale)
    side = batch.images.shape[1]
    assert side % 32 == 0
    for row, box in zip(
        batch.targets, corners(batch.targets[:, 2:]).round().astype(int), strict=True
    ):
        if box.min() > 2 and box.max() < side - 2:
            white = batch.images[int(row[0]), box[1] : box[3], box[0] : box[2], 0].numpy() > 127
            assert white.mean() > 0.3
            assert all(edge.any() for edge in (white[:4], white[-4:], white[:, :4], white[:, -4:]))


def test_a_batch_depends_only_on_its_seed_and_not_on_the_cache(samples):
    hyper = Hyper(mixup=0.5, cutmix=0.5, albumentations=0.5)
    first, again = batch_of(samples, 1, hyper), batch_of(samples, 1, hyper, cache_bytes=0)
    assert torch.equal(first.images, again.images)
    assert np.array_equal(first.targets, again.targets)
    assert not torch.equal(first.images, batch_of(samples, 2, hyper).images)
    assert not Pictures(samples, INFO, 100_000)._kept[2:]


def test_mixing_keeps_the_labels_of_what_is_visible():
    dark, light = (
        augment.Item(
            np.full((100, 100, 3), v, np.uint8),
            np.float32([[0, 0, 100, 100]]),
            np.array([v]),
            [None],
        )
        for v in (0, 200)
    )
    mixed = augment.mixup(dark, light, np.random.default_rng(0))
    assert mixed.class_ids.tolist() == [0, 200]
    assert 60 < mixed.image.mean() < 140
    cut = augment.cutmix(dark, light, np.random.default_rng(0))
    x, y, width, height = cv2.boundingRect(cut.image[..., 0])
    assert cut.boxes[1].tolist() == [x, y, x + width, y + height]


@pytest.mark.parametrize("coding", ["squared", "exp"])
def test_anchors_fit_long_thin_boxes_and_grow_with_the_stride(coding):
    sizes = np.random.default_rng(0).uniform(1, 6, (400, 1)) * [60, 2]
    head = Head((Level(32, ((100, 100),) * 2), Level(8, ((10, 10),) * 2)), coding)
    fitted = anchors.fit_anchors(sizes, head, 4, seed=0)
    assert (anchors.recall(sizes, head, 4), anchors.recall(sizes, fitted, 4)) == (0, 1)
    assert fitted.levels[0].anchors_wh[0][0] > fitted.levels[1].anchors_wh[1][0]


def test_cmbn_normalises_by_all_mini_batches_so_far():
    norm = CrossBatchNorm(3)
    x = torch.randn(8, 3, 5, 5, generator=torch.Generator().manual_seed(0)) + torch.arange(
        8.0
    ).view(8, 1, 1, 1)
    norm.earlier = []
    norm(x[:4])
    assert torch.allclose(norm(x[4:]), torch.nn.BatchNorm2d(3)(x)[4:], atol=1e-4)
