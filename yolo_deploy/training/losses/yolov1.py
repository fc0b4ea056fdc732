"""YOLOv1's sum of squares."""

import numpy as np
import torch
from torch import Tensor

from yolo_deploy.models.decode import by_anchor, decode_boxes
from yolo_deploy.training.batches import Batch
from yolo_deploy.training.losses.common import DARKNET_GAIN, Assigned, Loss, overlap, own_cells

COORD, NO_OBJECT = 5.0, 0.5


class GridLoss(Loss):
    gain = DARKNET_GAIN

    def __call__(self, raw_maps: list[Tensor], batch: Batch, seen: int) -> Tensor:
        level, targets = self.head.levels[0], batch.targets
        values = by_anchor(raw_maps[0].float(), level)
        places = np.c_[targets[:, 0], np.zeros(len(targets)), own_cells(targets, level, values)]
        claims = Assigned(places.astype(np.int64), np.arange(len(targets)))
        one_a_cell = claims.last_claims()
        found = self.positives(
            values, level, Assigned(claims.places[one_a_cell], one_a_cell), targets
        )

        # Of a cell's predictors, the one that overlaps the object most is responsible for it.
        image, _, row, column = found.places
        rivals = values[image, :, row, column]
        boxes = decode_boxes(
            rivals[..., :4], found.cells_xy[:, None], found.anchors_wh[:, None], level, self.head
        )
        truths = found.truths[:, None]
        fits = overlap(boxes, truths).detach()
        # Before any predictor overlaps, the nearest one.
        chosen = (fits - 1e-6 * (boxes - truths).norm(dim=2)).argmax(1)[:, None]
        answer = rivals.take_along_dim(chosen[..., None], 1)[:, 0]
        fit = fits.gather(1, chosen)[:, 0]

        centres = found.truths[:, :2] / level.stride - found.cells_xy
        wanted = torch.cat([centres, (found.truths[:, 2:] / found.anchors_wh).sqrt()], 1)
        box = COORD * (answer[:, :4] - wanted).square().sum()
        idle = values[..., 4].square().sum() - answer[:, 4].square().sum()
        confidence = (answer[:, 4] - fit).square().sum() + NO_OBJECT * idle
        scores = answer[:, 5:].softmax(1) if self.head.scoring == "softmax" else answer[:, 5:]
        classes = (scores - self.smoothed(found.class_ids)).square().sum()
        return torch.stack([box, confidence, classes]) / len(values)
