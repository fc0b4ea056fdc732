"""The pictures that a run leaves behind."""

import math
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.boxes import corners, iou
from yolo_deploy.core.drawing import draw_boxes
from yolo_deploy.core.files import atomic
from yolo_deploy.core.geometry import InputSize, place
from yolo_deploy.core.images import as_bgr, write_picture
from yolo_deploy.core.options import DEFAULT_CONF
from yolo_deploy.data.metrics import RECALLS
from yolo_deploy.data.samples import Sample
from yolo_deploy.evaluation import Evaluation
from yolo_deploy.training.batches import Batch

_MOST_CLASSES = 40
_MOST_PICTURES = 16


def write_all(
    folder: Path,
    history: Sequence[Mapping[str, float]],
    scored: Evaluation,
    samples: Sequence[Sample],
    labels: Sequence[str],
) -> None:
    from matplotlib.figure import Figure

    curves = Figure((13, 7), layout="constrained")
    for axes, key in zip(
        curves.subplots(2, 3).flat,
        ("box", "objectness", "classes", "map", "map50", "lr"),
        strict=True,
    ):
        axes.plot([row["epoch"] for row in history], [row[key] for row in history], marker=".")
        axes.set(title={"map": "mAP50-95", "map50": "mAP50"}.get(key, key), xlabel="epoch")

    classes = scored.matches.classes
    shown = sorted(sorted(classes, key=lambda index: -len(classes[index].objects))[:_MOST_CLASSES])
    names = [labels[index].replace("$", r"\$") for index in shown]  # Or it would be a formula.
    precision = Figure((9, 6), layout="constrained")
    axes = precision.subplots()
    for index in shown:
        curve = classes[index].precisions(np.ones(len(samples), int))
        axes.plot(RECALLS, np.zeros(101) if curve is None else curve[0])
    axes.set(xlabel="recall", ylabel="precision at IoU 0.5", xlim=(0, 1), ylim=(0, 1.02))
    precision.legend(axes.lines, names, loc="outside right upper", fontsize="small")

    confusion = Figure((9, 8), layout="constrained")
    axes, counts = confusion.subplots(), confusion_matrix(scored, shown)
    confusion.colorbar(axes.imshow(counts / counts.sum(0).clip(1), cmap="Blues", vmin=0, vmax=1))
    axes.set_xticks(range(len(counts)), [*names, "background"], rotation=90)
    axes.set_yticks(range(len(counts)), [*names, "missed"])
    axes.set(xlabel="true", ylabel=f"detected above {DEFAULT_CONF}")

    for name, figure in (
        ("curves", curves),
        ("precision-recall", precision),
        ("confusion", confusion),
    ):
        with atomic(folder / f"{name}.png") as scratch, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")
            figure.savefig(scratch, dpi=110)
    drawn = []
    for sample, found in list(zip(samples, scored.found, strict=True))[:_MOST_PICTURES]:
        image = found[found.scores > DEFAULT_CONF].draw(as_bgr(sample.path))
        drawn.append(
            place(sample.size_wh, InputSize(480, 480, exact=True), 1, "letterbox").apply(image)
        )
    write_picture(folder / "predictions.jpg", _sheet(drawn))


def confusion_matrix(scored: Evaluation, class_ids: Sequence[int]) -> Array:
    """Counts by detected class, then true class; the last row and column are for neither."""
    slots, none = {class_id: at for at, class_id in enumerate(class_ids)}, len(class_ids)
    counts = np.zeros((none + 1, none + 1), int)
    for truth, everything in zip(scored.truths, scored.found, strict=True):
        found = everything[everything.scores > DEFAULT_CONF]
        overlaps, free = iou(found.xyxy, truth.xyxy), np.ones(len(truth.xyxy), bool)
        for class_id, row in zip(found.class_ids.tolist(), overlaps, strict=True):
            actual = none
            if (row * free).max(initial=0) > 0.5:
                best = (row * free).argmax()
                free[best], actual = False, slots.get(int(truth.class_ids[best]), none)
            counts[slots.get(class_id, none), actual] += 1
        for class_id in truth.class_ids[free & ~truth.ignored].tolist():
            counts[none, slots.get(class_id, none)] += 1
    return counts


def write_batch(path: Path, batch: Batch, labels: Sequence[str]) -> None:
    drawn = []
    for at, image in enumerate(batch.images.numpy()[:_MOST_PICTURES]):
        rows = batch.targets[batch.targets[:, 0] == at]
        class_ids = rows[:, 1].astype(int)
        drawn.append(
            draw_boxes(
                image.copy(), corners(rows[:, 2:]), class_ids, [labels[i] for i in class_ids]
            )
        )
    write_picture(path, _sheet(drawn))


def _sheet(images: Sequence[Array]) -> Array:
    across = math.ceil(math.sqrt(len(images)))
    cells = [*images, *[np.zeros_like(images[0])] * (-len(images) % across)]
    return np.vstack([np.hstack(cells[at : at + across]) for at in range(0, len(cells), across)])
