"""What the losses share."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.metadata import Level, ModelInfo
from yolo_deploy.models.decode import decode_boxes
from yolo_deploy.training.batches import Batch
from yolo_deploy.training.settings import BoxLoss, Hyper

_EPS = 1e-7
DARKNET_GAIN = 0.02
"""Darknet's losses are sums over a picture; this suits them to YOLOv5's learning rate."""


class Assigned(NamedTuple):
    """The predictions of one level that answer for an object.

    Worked out on the host, from the labels alone, so that the device is never waited for.
    """

    places: Array
    """int64 `[N, 4]`: image, anchor, row, column."""
    targets: Array
    """The row of `Batch.targets` for each."""

    def last_claims(self) -> Array:
        """For each prediction that several objects claim, the position of the last claim."""
        keys = np.ravel_multi_index(tuple(self.places.T), self.places.max(0, initial=0) + 1)
        last: Array = len(keys) - 1 - np.unique(keys[::-1], return_index=True)[1]
        return last


class Positives(NamedTuple):
    places: tuple[Tensor, ...]
    logits: Tensor
    cells_xy: Tensor
    anchors_wh: Tensor
    boxes: Tensor
    """Predicted centre and size in pixels."""
    truths: Tensor
    class_ids: Tensor


class Loss(ABC):
    gain = 1.0
    """What the trainer multiplies the terms by."""

    def __init__(self, info: ModelInfo, hyper: Hyper) -> None:
        assert info.head is not None
        self.info, self.head, self.hyper = info, info.head, hyper

    @abstractmethod
    def __call__(self, raw_maps: list[Tensor], batch: Batch, seen: int) -> Tensor:
        """The box, objectness and class terms `[3]`, per picture.

        `seen` counts earlier pictures.
        """

    def positives(
        self, logits: Tensor, level: Level, assigned: Assigned, targets: Array
    ) -> Positives:
        anchors = np.array(level.anchors_wh, np.float32)[assigned.places[:, 1]]
        places = upload(assigned.places, logits)
        facts = upload(np.concatenate([targets[assigned.targets, 1:], anchors], 1), logits)
        index, cells = tuple(places.T), places[:, 2:].flip(1).float()
        chosen = logits[index].float()
        boxes = decode_boxes(chosen[:, :4], cells, facts[:, 5:], level, self.head)
        return Positives(
            index, chosen, cells, facts[:, 5:], boxes, facts[:, 1:5], facts[:, 0].long()
        )

    def smoothed(self, class_ids: Tensor) -> Tensor:
        smoothing = self.hyper.label_smoothing
        blank = torch.full(
            (len(class_ids), self.info.classes), smoothing / 2, device=class_ids.device
        )
        return blank.scatter_(1, class_ids[:, None], 1 - smoothing / 2)

    def cross_entropy(self, logits: Tensor, targets: Tensor, positive_weight: float) -> Tensor:
        """Elementwise, and focal if `fl_gamma` is set (Lin et al., 2017, with alpha 0.25)."""
        weight = None if positive_weight == 1 else logits.new_full((), positive_weight)
        loss = functional.binary_cross_entropy_with_logits(
            logits, targets, reduction="none", pos_weight=weight
        )
        if not self.hyper.fl_gamma:
            return loss
        wrongness = torch.lerp(logits.sigmoid(), 1 - logits.sigmoid(), targets).clamp(min=_EPS)
        focal: Tensor = loss * (0.75 - 0.5 * targets) * wrongness**self.hyper.fl_gamma
        return focal


def upload(array: Array, like: Tensor) -> Tensor:
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    return tensor.pin_memory().to(like.device, non_blocking=True) if like.is_cuda else tensor


def own_cells(targets: Array, level: Level, logits: Tensor) -> Array:
    """The row and column `[N, 2]` that holds each object's centre."""
    cells: Array = (targets[:, [3, 2]] // level.stride).clip(0, np.array(logits.shape[2:4]) - 1)
    return cells.astype(np.int64)


def overlap(boxes: Tensor, truths: Tensor, kind: BoxLoss = "iou") -> Tensor:
    """IoU, GIoU (Rezatofighi et al., 2019), DIoU or CIoU (Zheng et al., 2020) of xywh boxes."""
    (centre, size), (true_centre, true_size) = boxes.split(2, -1), truths.split(2, -1)
    low, high = centre - size / 2, centre + size / 2
    true_low, true_high = true_centre - true_size / 2, true_centre + true_size / 2
    shared = _area((torch.minimum(high, true_high) - torch.maximum(low, true_low)).clamp(min=0))
    union = _area(size) + _area(true_size) - shared + _EPS
    iou = shared / union
    if kind == "iou":
        return iou
    hull = torch.maximum(high, true_high) - torch.minimum(low, true_low)
    if kind == "giou":
        return iou - 1 + union / (_area(hull) + _EPS)
    distance: Tensor = (centre - true_centre).square().sum(-1) / (hull.square().sum(-1) + _EPS)
    if kind == "diou":
        return iou - distance
    angle, true_angle = (torch.atan(s[..., 0] / (s[..., 1] + _EPS)) for s in (size, true_size))
    shape = (4 / math.pi**2) * (true_angle - angle).square()
    return iou - distance - shape * (shape / (shape - iou + 1 + _EPS)).detach()


def _area(sides: Tensor) -> Tensor:
    return sides[..., 0] * sides[..., 1]
