"""What the float network's tensors look like on the user's pictures, in constant memory."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from yolo_deploy.core.arrays import Array
from yolo_deploy.exporters.int8.placement import Grid, Placement, inner_name
from yolo_deploy.graph.editor import FLOAT, value
from yolo_deploy.graph.session import open_session

_SAMPLED = 60_000
"""Values taken from each tensor of each picture."""
# A float32's upper 16 bits are a histogram bin of constant relative width, so no range is needed
# first.
_BIN_VALUES = np.nan_to_num(((np.arange(1 << 16, dtype=np.uint32) << 16) | 0x8000).view(np.float32))
_POWER = 2.5
"""Above two, as the rare large values are the objects: yolov5n agreed 2 points better."""
_SHRINKS = np.geomspace(1, 0.03, 40)


def _silu(x: Array) -> Array:
    gated: Array = x / (1 + np.exp(np.minimum(-x, 80)))
    return gated


def calibrate(placement: Placement, inputs: Iterable[Array]) -> dict[str, tuple[float, float]]:
    """Each tensor's range: the one with the least error after rounding and clipping."""
    graph = placement.graph.copy()
    names = list(
        dict.fromkeys([n for d in placement.domains for n in d.tensors] + placement.inner_tensors())
    )
    graph.outputs = [value(name, FLOAT, None) for name in names]
    session = open_session(graph.to_model().SerializeToString(), "the float model")
    counts = {name: np.zeros(1 << 16, np.float32) for name in names}
    for batch in inputs:
        for name, tensor in zip(
            names, session.run(None, {graph.inputs[0].name: batch}), strict=True
        ):
            flat = tensor.ravel()
            # A prime step cannot fall in step with the rows or the channels.
            step = next((p for p in (1, 7, 13, 31, 61, 127) if flat.size <= p * _SAMPLED), 251)
            counts[name] += np.bincount(flat[::step].view(np.uint32) >> 16, minlength=1 << 16)

    ranges, symmetric = {}, placement.scheme.symmetric
    for name in placement.inner_tensors():
        ranges[inner_name(name)] = _best_range(
            [counts[name]], symmetric, _silu if placement.gate_of(name) else None
        )
    for domain in placement.domains:
        if domain.tensors:
            ranges[domain.name] = _best_range([counts[n] for n in domain.tensors], symmetric)
    return ranges


def _best_range(
    histograms: Sequence[Array], symmetric: bool, after: Callable[[Array], Array] | None = None
) -> tuple[float, float]:
    """`after` is the activation through which the error is seen."""
    counts = np.sum([histogram / histogram.sum() for histogram in histograms], 0)
    values, weights = _BIN_VALUES[counts > 0], counts[counts > 0]
    seen = after or (lambda x: x)
    exact = seen(values)

    def error(low: float, high: float) -> float:
        return float(
            weights
            @ np.abs(seen(Grid.spanning(low, high, symmetric).snap(values)) - exact) ** _POWER
        )

    low, high = float(values.min()), float(values.max())
    if symmetric:
        peak = min(max(-low, high) * _SHRINKS, key=lambda peak: error(-peak, peak))
        return -float(peak), float(peak)
    low = min(low * _SHRINKS, key=lambda candidate: error(candidate, high))
    return float(low), float(min(high * _SHRINKS, key=lambda candidate: error(low, candidate)))
