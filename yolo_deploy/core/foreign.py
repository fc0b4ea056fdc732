"""Describes graphs and engines from other exporters, by their metadata and shapes."""

import ast
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.errors import InputError
from yolo_deploy.core.geometry import InputSize, round_up
from yolo_deploy.core.metadata import Layout, ModelInfo, Precision

UNNAMED_CLASSES = 1000
"""Stands for the class count of a graph that returns class numbers and has no names."""
_PYRAMIDS = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))


def describe_foreign(
    source: object,
    properties: Mapping[str, Any],
    input_shape: Sequence[int | None],
    output_shapes: Sequence[Sequence[object]],
    precision: Precision,
    layout: Layout | None,
    run: Callable[[Array], Array] | None = None,
) -> ModelInfo:
    """`input_shape` has None for free sides. `run` maps float `[B, 3, H, W]` to the output."""
    stated = {key: _literal(entry) for key, entry in properties.items()}
    if stated.get("task", "detect") != "detect":
        raise InputError(f"{source}: a {stated['task']} model; only detection is supported")
    if len(input_shape) != 4 or input_shape[1] not in (3, None):
        raise InputError(f"{source}: expected an input of [batch, 3, height, width]: {input_shape}")
    if len(output_shapes) != 1 or len(output_shapes[0]) not in (0, 3):
        raise InputError(f"{source}: expected a detector's one 3-D output, found {output_shapes}")
    try:
        names = stated.get("names") or ()
        names = [names[key] for key in sorted(names, key=int)] if isinstance(names, dict) else names
        names = tuple(map(str, names)) if isinstance(names, list | tuple) else ()
        stride, side = int(stated.get("stride", 0)), int(np.max(stated.get("imgsz", 640)))
    except (ValueError, TypeError):
        raise InputError(f"{source}: its names, stride or imgsz cannot be read") from None

    batch, _, height, width = input_shape
    fixed = InputSize(width, height, exact=True) if width and height else None
    trial_wh = (width or round_up(side, 64), height or round_up(side, 64))
    shape, output = output_shapes[0], None
    if run and (not names or not fixed or not all(isinstance(n, int) for n in shape[1:] or [None])):
        output = run(np.full((batch or 1, 3, *trial_wh[::-1]), 0.45, np.float32))
        shape = output.shape
    if len(shape) != 3 or not isinstance(shape[1], int) or not isinstance(shape[2], int):
        raise InputError(f"{source}: expected a detector's 3-D output, found {shape}")

    options = _layouts(shape[1], shape[2], trial_wh, len(names), stated)
    if layout is None and len(options) != 1:
        raise InputError(
            f"{source}: an output of {list(shape)} does not tell its layout; pass --layout "
            "(layout= in Python) as yolov5 (rows with objectness), yolov8 (columns) or "
            "boxes (final)"
        )
    layout = layout or options[0]
    classes = {"yolov5": shape[2] - 5, "yolov8": shape[1] - 4}.get(
        layout, len(names) or UNNAMED_CLASSES
    )
    if layout == "fast" or classes < 1 or (layout == "boxes" and shape[2] != 6):
        raise InputError(f"{source}: an output of {list(shape)} is not the {layout} layout")
    if output is not None and layout != "boxes":
        scores = output[:, 4:] if layout == "yolov8" else output[..., 4:]
        if scores.min() < -0.01 or scores.max() > 1.01:
            raise InputError(f"{source}: its scores are not probabilities; is it a detector?")
    if names and len(names) != classes:
        raise InputError(f"{source}: it has {len(names)} class names but {classes} classes")
    pyramid = _pyramid(shape[1] if layout == "yolov5" else shape[2], trial_wh)
    return ModelInfo(
        classes,
        names,
        stride=stride or (pyramid[-1] if pyramid else 32),
        size=fixed or InputSize(side, side),
        fixed_size=fixed is not None,
        fixed_batch=batch,
        layout=layout,
        precision=precision,
        family="foreign",
    )


def _layouts(
    rows: int, columns: int, size_wh: tuple[int, int], names: int, stated: Mapping[str, Any]
) -> list[Layout]:
    arguments = stated.get("args")
    final = stated.get("end2end") or (isinstance(arguments, dict) and arguments.get("nms"))
    if columns == 6 and (final or not _pyramid(rows, size_wh)):
        return ["boxes"]
    if names:
        return ["yolov5"] * (columns == names + 5) + ["yolov8"] * (rows == names + 4)  # type: ignore[return-value]
    if _pyramid(rows, size_wh):
        # Six columns: one YOLOv5 class, or corners, score and class before suppression.
        return (
            ["yolov5", "boxes"] if columns == 6 else ["yolov5"] if _anchored(rows, size_wh) else []
        )
    return ["yolov8"] if _pyramid(columns, size_wh) and not _anchored(columns, size_wh) else []


def _cells(strides: tuple[int, ...], size_wh: tuple[int, int]) -> int:
    return sum((size_wh[0] // stride) * (size_wh[1] // stride) for stride in strides) or 1


def _pyramid(count: int, size_wh: tuple[int, int]) -> tuple[int, ...] | None:
    """The strides under which the input has `count` cells or anchors."""
    fitting = (p for p in _PYRAMIDS if count in (_cells(p, size_wh), 3 * _cells(p, size_wh)))
    return next(fitting, None)


def _anchored(count: int, size_wh: tuple[int, int]) -> bool:
    return any(count == 3 * _cells(strides, size_wh) for strides in _PYRAMIDS)


def _literal(entry: Any) -> Any:
    """ONNX properties hold what Python's `str` printed."""
    try:
        return ast.literal_eval(entry) if isinstance(entry, str) else entry
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return entry
