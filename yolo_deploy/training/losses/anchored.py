"""The losses of YOLOv2, YOLO9000, YOLOv3 and YOLOv4, which give an object to its best anchor."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from yolo_deploy.core.metadata import Level
from yolo_deploy.models.decode import (
    anchors_wh,
    by_anchor,
    cells_xy,
    decode_boxes,
    tree_log_probabilities,
)
from yolo_deploy.training.anchors import shape_iou
from yolo_deploy.training.batches import Batch
from yolo_deploy.training.losses.common import (
    DARKNET_GAIN,
    Assigned,
    Loss,
    Positives,
    overlap,
    own_cells,
    upload,
)

OBJECT_SCALE = 5.0
PRIOR_SCALE, PRIOR_PICTURES = 0.01, 12_800
ASSUMED_OVERLAP = 0.3
"""What YOLO9000 assumes of its best box on a picture that has only a class."""
IOU_SCALE = 2.0


class _BestAnchorLoss(Loss):
    gain = DARKNET_GAIN

    def levels(
        self, raw_maps: list[Tensor], batch: Batch
    ) -> Iterator[tuple[Level, Tensor, Positives, Tensor]]:
        """Each level's logits, its positives, and a mask of the predictions that are background."""
        targets, first = batch.targets, 0
        every_anchor = np.array([pair for level in self.head.levels for pair in level.anchors_wh])
        fits = shape_iou(targets[:, 4:], every_anchor)
        taken = np.arange(len(every_anchor)) == fits.argmax(1)[:, None]
        if self.info.family == "yolov4":
            taken |= fits > self.hyper.iou_t
        for raw, level in zip(raw_maps, self.head.levels, strict=True):
            logits = by_anchor(raw.float(), level)
            rows, anchors = np.nonzero(taken[:, first : first + len(level.anchors_wh)])
            first += len(level.anchors_wh)
            places = np.c_[
                targets[rows, 0].astype(np.int64), anchors, own_cells(targets[rows], level, logits)
            ]
            last = Assigned(places, rows).last_claims()
            found = self.positives(logits, level, Assigned(places[last], rows[last]), targets)
            background = self._background(raw, logits.detach(), level, batch)
            background[found.places] = False
            yield level, logits, found, background

    def regression(
        self, found: Positives, level: Level, batch: Batch
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The centre's wanted sigmoid, the log size's squared error, and each box's weight."""
        inside = found.truths[:, :2] / level.stride - found.cells_xy
        centres = (inside + (level.scale_xy - 1) / 2) / level.scale_xy
        size_error = (
            found.logits[:, 2:4] - (found.truths[:, 2:] / found.anchors_wh).log()
        ).square()
        share = (
            found.truths[:, 2] * found.truths[:, 3] / batch.images.shape[1] / batch.images.shape[2]
        )
        return centres, size_error, 2 - share[:, None]  # Small boxes count up to double.

    def _background(self, raw: Tensor, logits: Tensor, level: Level, batch: Batch) -> Tensor:
        anchors = anchors_wh(level, raw.device)[:, None, None]
        boxes = decode_boxes(logits[..., :4], cells_xy(raw), anchors, level, self.head)
        background = torch.zeros(logits.shape[:4], dtype=torch.bool, device=raw.device)
        for image in np.flatnonzero(batch.picture_classes < 0):
            truths = upload(batch.targets[batch.targets[:, 0] == image, 2:], raw)
            background[image] = ~(
                overlap(boxes[image][..., None, :], truths) > level.ignore_iou
            ).any(-1)
        return background


class RegionLoss(_BestAnchorLoss):
    """YOLOv2, and with a tree YOLO9000."""

    def __call__(self, raw_maps: list[Tensor], batch: Batch, seen: int) -> Tensor:
        terms = []
        for level, logits, found, background in self.levels(raw_maps, batch):
            centres, size_error, weight = self.regression(found, level, batch)
            box = (weight * ((found.logits[:, :2].sigmoid() - centres).square() + size_error)).sum()
            if seen < PRIOR_PICTURES:  # Early on, idle predictions are drawn to their anchors.
                strays = (logits[..., :2].sigmoid() - 0.5).square().sum(-1)
                strays = strays + logits[..., 2:4].square().sum(-1)
                box = box + PRIOR_SCALE * (strays.sum() - strays[found.places].sum())
            fit = overlap(found.boxes, found.truths).detach()
            objectness = OBJECT_SCALE * (found.logits[:, 4].sigmoid() - fit).square().sum()
            objectness = objectness + (logits[..., 4].sigmoid().square() * background).sum()
            likelihoods = self._log_probabilities(found.logits[:, 5:])
            classes = functional.nll_loss(likelihoods, found.class_ids, reduction="sum")
            if smoothing := self.hyper.label_smoothing:
                classes = (1 - smoothing) * classes - smoothing * likelihoods.mean(1).sum()
            for image in np.flatnonzero(batch.picture_classes >= 0):
                rows = logits[image].flatten(0, 2)
                likelihood = self._log_probabilities(rows[:, 5:])[:, batch.picture_classes[image]]
                best = (likelihood + functional.logsigmoid(rows[:, 4])).argmax()
                classes = classes - likelihood[best]
                objectness = (
                    objectness + (ASSUMED_OVERLAP - rows[best, 4].sigmoid()).relu().square()
                )
            terms.append(torch.stack([box, objectness, classes]))
        return torch.stack(terms).sum(0) / len(batch.images)

    def _log_probabilities(self, logits: Tensor) -> Tensor:
        """In a tree, a label says nothing of the classes below it, and costs nothing there."""
        parents = self.head.parents
        return tree_log_probabilities(logits, parents) if parents else logits.log_softmax(1)


class AnchorLoss(_BestAnchorLoss):
    """YOLOv3; and YOLOv4, which assigns several anchors and regresses boxes by their overlap."""

    def __call__(self, raw_maps: list[Tensor], batch: Batch, seen: int) -> Tensor:
        hyper, terms = self.hyper, []
        for level, logits, found, background in self.levels(raw_maps, batch):
            if self.info.family == "yolov4":
                box = IOU_SCALE * (1 - overlap(found.boxes, found.truths, hyper.box_loss)).sum()
            else:
                centres, size_error, weight = self.regression(found, level, batch)
                centre_error = functional.binary_cross_entropy_with_logits(
                    found.logits[:, :2], centres, reduction="none"
                )
                box = (weight * (centre_error + size_error / 2)).sum()
            wanted = torch.zeros_like(logits[..., 4])
            wanted[found.places] = 1
            errors = self.cross_entropy(logits[..., 4], wanted, hyper.obj_pw)
            classes = self.cross_entropy(
                found.logits[:, 5:], self.smoothed(found.class_ids), hyper.cls_pw
            )
            terms.append(torch.stack([box, (errors * (background + wanted)).sum(), classes.sum()]))
        return torch.stack(terms).sum(0) / len(batch.images)
