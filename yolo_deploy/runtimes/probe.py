"""A quantised model's fingerprint, checked at every load.

Integer kernels differ between runtimes and processors, and some saturate without a word. A model
that gives other answers than where its accuracy was measured is refused.
"""

import cv2
import numpy as np

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.boxes import iou
from yolo_deploy.core.errors import UnavailableError
from yolo_deploy.core.geometry import InputSize, place, round_up
from yolo_deploy.core.images import decode_picture
from yolo_deploy.core.metadata import Probe
from yolo_deploy.runtimes.base import Runtime

_SIDE = 256
_KEPT = 48
_FAINT = 1e-4
MAX_DRIFT = 0.5
"""For the best candidates, the mean of the scores' absolute log-ratio plus the boxes' 1 - IoU."""


def record(runtime: Runtime, picture: Array, target: str) -> Probe:
    boxes, scores = _observe(runtime, picture)
    best = np.argsort(-scores)[:_KEPT]
    encoded = cv2.imencode(".png", picture)[1].tobytes()
    return Probe(
        encoded, tuple(map(tuple, boxes[best].tolist())), tuple(scores[best].tolist()), target
    )


def drift(runtime: Runtime, probe: Probe) -> float:
    boxes, scores = _observe(runtime, decode_picture(probe.picture_png, "the model's probe"))
    if not len(scores) or not probe.scores:
        return 0.0 if len(scores) == len(probe.scores) else np.inf
    overlaps = iou(np.array(probe.boxes_xyxy, np.float32), boxes)
    ratios = np.abs(
        np.log((scores[overlaps.argmax(1)] + _FAINT) / (np.array(probe.scores) + _FAINT))
    )
    return float(np.mean(ratios + 1 - overlaps.max(1)))


def check(runtime: Runtime, label: str) -> None:
    probe = runtime.info.probe
    if probe and (found := drift(runtime, probe)) > MAX_DRIFT:
        raise UnavailableError(
            f"{label}: this INT8 model, made for {probe.target}, gives other answers under "
            f"{runtime} (drift {found:.2f}, limit {MAX_DRIFT}); export it again for this runtime"
        )


def _observe(runtime: Runtime, picture: Array) -> tuple[Array, Array]:
    info = runtime.info
    side = min(round_up(_SIDE, info.stride), info.size.width, info.size.height)
    size = info.size if info.fixed_size else InputSize(side, side)
    placement = place((picture.shape[1], picture.shape[0]), size, info.stride, info.resize)
    found = runtime.run(placement.apply(picture)[None], 0.0)[0]
    scores = found.scores if found.class_ids is not None else found.scores.max(1, initial=0)
    return placement.to_source(found.xyxy), scores
