"""Accuracy, measured on the very path that ships."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from yolo_deploy.core.detections import Detections
from yolo_deploy.core.errors import InputError
from yolo_deploy.core.metadata import ModelInfo
from yolo_deploy.core.options import DEFAULT_CONF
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
    described = source.described()
    conf, iou = (described and described.baked_nms) or (VAL_CONF, VAL_IOU)
    return Detector(source, **{"conf": conf, "iou": iou, "multi_label": True, **options})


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


class Choice(NamedTuple):
    threshold: float
    precision: float
    recall: float
    reached: bool


def usual_conf(info: ModelInfo) -> float:
    return info.baked_nms[0] if info.baked_nms else DEFAULT_CONF


def choose_thresholds(
    source: Source,
    options: dict[str, Any],
    pictures: Sequence[Path],
    truths: Sequence[Truth],
    precision: float | None,
    recall: float | None,
) -> dict[int, Choice]:
    """For each class with objects, at IoU 0.5, under `detect`'s own settings and not COCO's.

    A class that cannot reach the target keeps the usual threshold.
    """
    with scoring_detector(source, **options, multi_label=False, iou=None) as detector:
        matches, usual = evaluate(detector, pictures, truths).matches, usual_conf(detector.info)
    choices = {}
    for index, found in matches.classes.items():
        threshold = found.threshold(precision, recall)
        passing = found.scores > (threshold or usual)
        hits, misses = int(found.hits[0, passing].sum()), int(found.misses[0, passing].sum())
        chosen = max(threshold or usual, usual if detector.info.baked_nms else 0)
        choices[index] = Choice(
            chosen, hits / max(1, hits + misses), hits / len(found.objects), threshold is not None
        )
    return choices
