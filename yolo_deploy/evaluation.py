"""Accuracy, measured on the very path that ships."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from yolo_deploy.core.detections import Detections
from yolo_deploy.core.errors import InputError
from yolo_deploy.core.progress import track
from yolo_deploy.data.datasets import match_classes
from yolo_deploy.data.metrics import Matches, Truth, match
from yolo_deploy.data.samples import Dataset, Sample
from yolo_deploy.detector import Detector
from yolo_deploy.runtimes.source import Source

VAL_CONF, VAL_IOU = 0.001, 0.6


@dataclass(frozen=True)
class Evaluation:
    truths: Sequence[Truth]
    found: Sequence[Detections]
    matches: Matches

    def summary(self, labels: Sequence[str]) -> dict[str, Any]:
        per_class = self.matches.average_precisions()
        means = np.mean(list(per_class.values()), 0)
        return {
            "images": len(self.found),
            "map": float(means.mean()),
            "map50": float(means[0]),
            "map75": float(means[5]),
            "truncated_images": sum(result.dropped > 0 for result in self.found),
            "classes": [
                {
                    "class_id": index,
                    "label": labels[index],
                    "ap": float(ap.mean()),
                    "ap50": float(ap[0]),
                }
                | {"objects": len(self.matches.classes[index].objects)}
                for index, ap in per_class.items()
            ],
        }


def scoring_detector(source: Source, **options: Any) -> Detector:
    """A detector with COCO's customary settings, or those that are built into its graph."""
    built_in = source.only_runtime is None and source.info.baked_nms
    conf, iou = built_in or (VAL_CONF, VAL_IOU)
    given = {key: option for key, option in options.items() if option is not None}
    return Detector(source, **{"conf": conf, "iou": iou, "multi_label": True, **given})


def truths_for(dataset: Dataset, samples: Sequence[Sample], labels: Sequence[str]) -> list[Truth]:
    """The samples' objects, numbered as the model's classes are."""
    if classified := next((s for s in samples if s.picture_class is not None), None):
        raise InputError(
            f"{classified.path}: its label has a class but no box, so it cannot be scored"
        )
    mapping, truths = np.array(match_classes(dataset, samples, labels)), []
    for sample in samples:
        known = mapping[sample.class_ids] >= 0
        truths.append(
            Truth(sample.boxes_xyxy[known], mapping[sample.class_ids[known]], sample.ignored[known])
        )
    if not any((~truth.ignored).any() for truth in truths):
        raise InputError(f"{dataset.path}: no objects of the model's classes to score against")
    return truths


def detect_all(
    detector: Detector, pictures: Sequence[Path], title: str = "Scoring"
) -> list[Detections]:
    return list(track(detector.map(pictures), title, len(pictures)))


def evaluate(detector: Detector, pictures: Sequence[Path], truths: Sequence[Truth]) -> Evaluation:
    found = detect_all(detector, pictures)
    return Evaluation(truths, found, match(truths, found))
