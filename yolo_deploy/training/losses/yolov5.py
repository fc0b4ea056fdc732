"""YOLOv5's assignment and loss."""

import numpy as np
import torch
from torch import Tensor

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.metadata import Level
from yolo_deploy.models.decode import by_anchor
from yolo_deploy.training.anchors import shape_ratio
from yolo_deploy.training.batches import Batch
from yolo_deploy.training.losses.common import Assigned, Loss, overlap, own_cells, upload

_BALANCE = {3: (4.0, 1.0, 0.4)}
_DEEPER_BALANCE = (4.0, 1.0, 0.25, 0.06, 0.02)
"""Objectness weights from the finest level to the coarsest."""
_NEIGHBOURS = np.array([(0, 0), (0, -1), (-1, 0), (0, 1), (1, 0)])


class Yolov5Loss(Loss):
    def assign(self, targets: Array, level: Level, logits: Tensor) -> Assigned:
        """Every anchor of about the object's shape, in its cell and the two nearest to it."""
        fits = (
            shape_ratio(targets[:, 4:], np.array(level.anchors_wh, np.float32))
            > 1 / self.hyper.anchor_t
        )
        anchors, rows = np.nonzero(fits.T)
        ahead = targets[rows, 2:4] / level.stride
        behind = np.array(logits.shape[3:1:-1], np.float32) - ahead
        near = [(distance % 1 < 0.5) & (distance > 1) for distance in (ahead, behind)]
        sides, pairs = np.nonzero(np.concatenate([np.ones((len(rows), 1), bool), *near], 1).T)
        cells = own_cells(targets[rows[pairs]], level, logits) + _NEIGHBOURS[sides]
        cells = cells.clip(0, np.array(logits.shape[2:4]) - 1)
        return Assigned(
            np.c_[targets[rows[pairs], 0].astype(np.int64), anchors[pairs], cells], rows[pairs]
        )

    def __call__(self, raw_maps: list[Tensor], batch: Batch, seen: int) -> Tensor:
        hyper, levels = self.hyper, self.head.levels
        strides = sorted(level.stride for level in levels)
        balance = _BALANCE.get(len(levels), _DEEPER_BALANCE)
        box = objectness = classes = raw_maps[0].new_zeros((), dtype=torch.float32)
        for raw, level in zip(raw_maps, levels, strict=True):
            logits = by_anchor(raw, level)
            assigned = self.assign(batch.targets, level, logits)
            wanted = torch.zeros(logits.shape[:4], device=raw.device)
            if len(assigned.targets):
                found = self.positives(logits, level, assigned, batch.targets)
                fit = overlap(found.boxes, found.truths, hyper.box_loss)
                box = box + (1 - fit).mean()
                last = upload(assigned.last_claims(), raw)
                wanted[tuple(axis[last] for axis in found.places)] = fit.detach()[last].clamp(min=0)
                if self.info.classes > 1:
                    labels = self.smoothed(found.class_ids)
                    classes = (
                        classes
                        + self.cross_entropy(found.logits[:, 5:], labels, hyper.cls_pw).mean()
                    )
            errors = self.cross_entropy(logits[..., 4].float(), wanted, hyper.obj_pw)
            objectness = objectness + errors.mean() * balance[strides.index(level.stride)]
        # The gains were tuned for three levels, 80 classes and 640 pixels.
        area = self.info.size.width * self.info.size.height / 640**2
        terms = (
            box * hyper.box,
            objectness * (hyper.obj * area),
            classes * (hyper.cls * self.info.classes / 80),
        )
        return torch.stack(terms) * (3 / len(levels))
