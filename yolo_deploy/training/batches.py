"""Training batches. A batch is a pure function of the seed, the epoch and the step."""

import math
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.errors import InputError
from yolo_deploy.core.extras import installed
from yolo_deploy.core.geometry import place
from yolo_deploy.core.images import as_bgr
from yolo_deploy.core.metadata import ModelInfo
from yolo_deploy.core.parallel import cores, ordered_map
from yolo_deploy.core.progress import track
from yolo_deploy.data.samples import Faults, Sample
from yolo_deploy.training import augment
from yolo_deploy.training.augment import Item, Rng
from yolo_deploy.training.settings import Settings

CACHE_BYTES = 1024**3
_STEPS_AT_A_SCALE = 10


class Batch(NamedTuple):
    images: Tensor
    """uint8 BGR `[B, H, W, 3]`."""
    targets: Array
    """float32 `[N, 6]`: image, class, and centre and size in pixels."""
    picture_classes: Array
    """`[B]`: the class of a picture that has no boxes but a class, otherwise -1."""


class Pictures:
    """The training pictures, scaled to fit; as many as fit the budget stay in memory."""

    def __init__(
        self, samples: Sequence[Sample], info: ModelInfo, cache_bytes: int = CACHE_BYTES
    ) -> None:
        self.samples, self.info = samples, info
        self._kept: list[Array] = []
        with ThreadPoolExecutor(cores()) as pool:
            faults = Faults()
            # Every picture is decoded once now, so that a damaged one cannot end the run later.
            work = ordered_map(
                lambda at: faults.each(self._read, [at]), range(len(samples)), pool, 16
            )
            for images in track(work, "Reading pictures", len(samples)):
                cache_bytes -= sum(image.nbytes for image in images)
                self._kept += images * (cache_bytes > 0)
        faults.raise_any()

    def __getitem__(self, index: int) -> Item:
        sample = self.samples[index]
        image = self._kept[index] if index < len(self._kept) else self._read(index)
        item = Item(image, sample.boxes_xyxy, sample.class_ids, sample.polygons).only(
            ~sample.ignored
        )
        return item.moved(image, np.divide(item.size_wh, sample.size_wh), 0)

    def _read(self, index: int) -> Array:
        sample, info = self.samples[index], self.info
        size_wh = place(sample.size_wh, info.size, info.stride, info.resize).resized_wh
        return cv2.resize(as_bgr(sample.path), size_wh)


class Batches(torch.utils.data.Dataset[Batch]):
    """Indexed by (epoch, step). Each process gets its share of every batch."""

    def __init__(
        self, pictures: Pictures, settings: Settings, rank: int = 0, processes: int = 1
    ) -> None:
        if settings.hyper.albumentations:
            if not installed("albumentations"):
                raise InputError(
                    "the albumentations hyperparameter needs: pip install albumentations"
                )
            os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")  # Or its import calls PyPI.
        self.pictures = pictures
        self.settings = settings
        self.rank = rank
        self.processes = processes
        self.steps = math.ceil(len(pictures.samples) / settings.batch)
        self._boxed = [at for at, s in enumerate(pictures.samples) if s.picture_class is None]

    def __getitem__(self, key: tuple[int, int]) -> Batch:
        epoch, step = key
        settings, samples = self.settings, self.pictures.samples
        size_wh, order = self._size_wh(epoch, step), _order(settings.seed, epoch, len(samples))
        places = range(
            step * settings.batch + self.rank, (step + 1) * settings.batch, self.processes
        )
        images, targets, classes = np.empty((len(places), *size_wh[::-1], 3), np.uint8), [], []
        for at, position in enumerate(places):
            index = order[position % len(order)]
            rng = np.random.default_rng([settings.seed, epoch, position, 1])
            item = self._augmented(index, epoch, rng)
            if item.size_wh != size_wh:
                item = item.moved(
                    cv2.resize(item.image, size_wh), np.divide(size_wh, item.size_wh), 0
                )
            images[at], low, high = item.image, item.boxes[:, :2], item.boxes[:, 2:]
            targets.append(
                np.c_[np.full(len(low), at), item.class_ids, (low + high) / 2, high - low]
            )
            classes.append(
                -1 if samples[index].picture_class is None else samples[index].picture_class
            )
        return Batch(
            torch.from_numpy(images), np.concatenate(targets).astype(np.float32), np.array(classes)
        )

    def _size_wh(self, epoch: int, step: int) -> tuple[int, int]:
        info, scale = self.pictures.info, 1.0
        if self.settings.multi_scale:
            period = (epoch * self.steps + step) // _STEPS_AT_A_SCALE
            scale = np.random.default_rng([self.settings.seed, period, 2]).uniform(0.5, 1.5)
        width, height = (
            info.stride * max(2, round(side * scale / info.stride))
            for side in info.size.largest_wh(info.stride)
        )
        return width, height

    def _augmented(self, index: int, epoch: int, rng: Rng) -> Item:
        hyper = self.settings.hyper
        mixing = epoch < self.settings.epochs * (1 - hyper.close_mosaic)
        mixing &= self.pictures.samples[index].picture_class is None
        item = self._placed(index, mixing, rng)
        for chance, mix in ((hyper.mixup, augment.mixup), (hyper.cutmix, augment.cutmix)):
            if mixing and rng.random() < chance:
                item = mix(item, self._placed(self._partners(1, rng)[0], True, rng), rng)
        if hyper.albumentations:
            item = item._replace(image=augment.degrade(item.image, hyper.albumentations, rng))
        item = item._replace(image=augment.recolour(item.image, hyper, rng))
        for code, chance in enumerate((hyper.flipud, hyper.fliplr)):
            if rng.random() < chance:
                item = augment.flip(item, code)
        return item

    def _placed(self, index: int, mixing: bool, rng: Rng) -> Item:
        hyper, info = self.settings.hyper, self.pictures.info
        size_wh = info.size.largest_wh(info.stride)
        if mixing and rng.random() < hyper.mosaic:
            four = rng.permutation([index, *self._partners(3, rng)])
            item = augment.mosaic([self.pictures[at] for at in four], size_wh, rng)
        else:
            item = self.pictures[index]
        if mixing and hyper.copy_paste:
            item = augment.copy_paste(item, hyper.copy_paste, rng)
        return augment.warp(item, size_wh, hyper, rng)

    def _partners(self, count: int, rng: Rng) -> list[int]:
        return [self._boxed[at] for at in rng.integers(len(self._boxed), size=count)]


@lru_cache(maxsize=2)
def _order(seed: int, epoch: int, count: int) -> Array:
    return np.random.default_rng([seed, epoch, 0]).permutation(count)
