"""Holds an export to its reference: every raw row, then what `Detector` makes of them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.boxes import corners, iou
from yolo_deploy.core.candidates import Candidates, from_output, from_rows
from yolo_deploy.core.compare import TOLERANCES, Difference, both_ways, nearest
from yolo_deploy.core.errors import CheckError
from yolo_deploy.core.geometry import place
from yolo_deploy.core.metadata import ModelInfo
from yolo_deploy.core.options import make_selection
from yolo_deploy.graph.editor import FLOAT, Graph, value
from yolo_deploy.graph.head import PREDICTIONS
from yolo_deploy.graph.passes import takes_pixels
from yolo_deploy.graph.precision import simulate_half
from yolo_deploy.graph.session import input_dtype, open_session
from yolo_deploy.runtimes.base import Runtime, padded_to
from yolo_deploy.runtimes.source import Source

_EVERY_ROW = -1.0
"""A threshold of zero would lose the rows whose objectness has rounded to it."""

Dense = Callable[[Array], Array]
"""From one padded BGR picture `[H, W, 3]` to its dense output."""


def padded(pictures: Sequence[Array], info: ModelInfo) -> list[Array]:
    return [
        place((p.shape[1], p.shape[0]), info.size, info.stride, info.resize).apply(p)
        for p in pictures
    ]


def as_input(graph: Graph, info: ModelInfo, image: Array) -> Array:
    """A padded picture as the stored graph takes it."""
    batch = padded_to(image[None], info.fixed_batch)
    if takes_pixels(graph):
        return batch
    return (batch[..., ::-1].transpose(0, 3, 1, 2) / np.float32(255)).astype(input_dtype(graph))


def reference_of(source: Source) -> Dense:
    """The PyTorch network as it was trained; failing that, the source graph."""
    if (model := source.model) is None:
        return dense_of(*source.graph(source.info.precision), source.label)
    import torch

    from yolo_deploy.models.decode import decode, to_input

    @torch.inference_mode()
    def run(image: Array) -> Array:
        return decode(model.network(to_input(torch.from_numpy(image[None]))), model.head)[0].numpy()

    return run


def dense_of(graph: Graph, info: ModelInfo, label: str) -> Dense:
    """The graph as stored, fed as another consumer would feed it."""
    graph = graph.copy()
    if info.baked_nms:
        graph.outputs = [value(PREDICTIONS, FLOAT, None)]
    if info.precision == "fp16":
        simulate_half(graph)
    session = open_session(graph.to_model().SerializeToString(), label)

    def run(image: Array) -> Array:
        output: Array = session.run(None, {graph.inputs[0].name: as_input(graph, info, image)})[0][
            0
        ]
        return output

    return run


def verify(
    reference: Dense, stored: Dense | None, runtime: Runtime, images: Sequence[Array]
) -> list[str]:
    """What was compared and how it differed. Raises `CheckError` beyond the tolerance."""
    info, raws, finals, counts = runtime.info, [], [], [0, 0]
    layout = "yolov5" if info.head else info.layout
    select = make_selection(replace(info, thresholds=()), None, None, None, 300, None, False, False)
    for image in images:
        rows = reference(image)
        expected = from_output(rows, layout, _EVERY_ROW)
        found = runtime.run(image[None], _EVERY_ROW)[0]
        if stored and layout in ("fast", "yolov5"):
            ours = stored(image)
            if ours.shape != rows.shape:
                raise CheckError(
                    f"the export returns {ours.shape} where the reference returns {rows.shape}"
                )
            from_rows(ours, -np.inf)  # Raises on NaN and infinity.
            raws.append(Difference.between(corners(rows), rows[:, 4:], corners(ours), ours[:, 4:]))
        if not info.baked_nms:
            raws.append(both_ways(expected, found, info.classes))
        wanted, got = (Candidates(*select(side)[:3]) for side in (expected, found))
        finals.append(nearest(got, expected, info.classes, most=300))
        _require_cover(
            wanted,
            got,
            float(select.thresholds.min()) + 2 * TOLERANCES[info.precision].score,
            select.iou,
        )
        counts = [counts[0] + len(wanted.scores), counts[1] + len(got.scores)]
    raw, final = Difference.joined(raws), Difference.joined(finals)
    raw.require(info.precision, "the export's raw output does not match the reference")
    final.require(info.precision, "the export's detections do not match the reference")
    if abs(counts[0] - counts[1]) > 3 + 0.2 * counts[0]:
        raise CheckError(
            f"the export finds {counts[1]} objects where the reference finds {counts[0]}"
        )
    lines = [f"raw output: {raw}"] if len(raw.scores) else []
    return [
        *lines,
        f"detections: {counts[1]} against the reference's {counts[0]}"
        + (f"; {final}" if counts[1] else ""),
    ]


def _require_cover(
    wanted: Candidates, got: Candidates, clear_score: float, same_iou: float
) -> None:
    """A near tie may let another box win, but an object that is clearly there may not vanish."""
    if len(got.scores) >= 300:
        clear_score = max(clear_score, float(got.scores[-1]) + 0.1)
    clear = wanted.xyxy[wanted.scores > clear_score]
    clear = clear[(clear[:, 2:] - clear[:, :2]).min(1) > 2]
    if missing := int((iou(clear, got.xyxy).max(1, initial=0) < 0.8 * same_iou).sum()):
        raise CheckError(
            f"the export misses {missing} of the reference's {len(clear)} clear detections"
        )
