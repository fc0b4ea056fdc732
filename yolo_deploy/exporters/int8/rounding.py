"""Rounds weights so that each rounding error is made up for by the weights not yet rounded.

This is GPTQ (Frantar et al., 2023) on a convolution's input patches, with the bias as a last
column that is never rounded and so absorbs what is left.
"""

from collections.abc import Iterable

import numpy as np

from yolo_deploy.core.arrays import Array
from yolo_deploy.exporters.int8.placement import Placement, Rounded
from yolo_deploy.graph.editor import FLOAT, attributes, value
from yolo_deploy.graph.lowering import conv_parameters
from yolo_deploy.graph.session import open_session

MOST_INPUTS = 2304
"""Wider layers, whose statistics would take too much memory, are rounded to the nearest."""
_PATCHES = 400
_DAMPING = 0.02
_BLOCK = 64


def round_weights(placement: Placement, inputs: Iterable[Array]) -> dict[str, Rounded]:
    graph, rng = placement.graph.copy(), np.random.default_rng(0)
    convs = [
        conv
        for conv in placement.hidden
        if attributes(conv).get("group", 1) == 1
        and graph.constants[conv.input[1]][0].size <= MOST_INPUTS
    ]
    sources = list(dict.fromkeys(conv.input[0] for conv in convs))
    graph.outputs = [value(name, FLOAT, None) for name in sources]
    session = open_session(graph.to_model().SerializeToString(), "the float model")
    moments: dict[str, Array] = {}
    for batch in inputs:
        tensors = dict(zip(sources, session.run(None, {graph.inputs[0].name: batch}), strict=True))
        for conv in convs:
            patches = _patches(
                tensors[conv.input[0]][0], graph.constants[conv.input[1]].shape[2:], rng
            )
            moments[conv.output[0]] = moments.get(conv.output[0], 0) + patches.T @ patches
    limit = placement.scheme.weight_limit
    return {
        conv.output[0]: compensated(
            *conv_parameters(graph, conv), moments.pop(conv.output[0]), limit
        )
        for conv in convs
    }


def _patches(tensor: Array, kernel: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Random windows of a `[C, H, W]` map, each flattened and followed by a one."""
    if tensor.shape[1] < kernel[0] or tensor.shape[2] < kernel[1]:
        tensor = np.pad(tensor, [(0, 0), *((side // 2, side // 2) for side in kernel)])
    windows = np.lib.stride_tricks.sliding_window_view(tensor, kernel, (1, 2))
    rows, columns = np.divmod(
        rng.permutation(windows.shape[1] * windows.shape[2])[:_PATCHES], windows.shape[2]
    )
    chosen = windows.transpose(1, 2, 0, 3, 4)[rows, columns].reshape(len(rows), -1)
    return np.pad(chosen, ((0, 0), (0, 1)), constant_values=1)


def compensated(weight: Array, bias: Array, moments: Array, limit: int) -> Rounded:
    """`moments` is the sum of outer products of the layer's patches."""
    scales, count = Rounded.nearest(weight, bias, limit).scales, weight[0].size
    variances = np.diag(moments)[:-1] - moments[-1, :-1] ** 2 / moments[-1, -1]
    damping = _DAMPING * variances.mean() + 1e-5 * np.diag(moments).mean()
    damped = moments.astype(np.float64) + np.diag([damping] * count + [0])
    factor = np.linalg.cholesky(np.linalg.inv(damped)).T
    columns = np.concatenate([weight.reshape(-1, count).T, bias[None]]) / scales.astype(np.float64)
    for start in range(0, count, _BLOCK):
        stop, errors = min(start + _BLOCK, count), []
        for at in range(start, stop):
            whole = np.rint(columns[at]).clip(-limit, limit)
            errors.append((columns[at] - whole) / factor[at, at])
            columns[at] = whole
            columns[at + 1 : stop] -= np.outer(factor[at, at + 1 : stop], errors[-1])
        columns[stop:] -= factor[start:stop, stop:].T @ np.array(errors)
    return Rounded(
        columns[:-1].T.reshape(weight.shape).astype(np.int8),
        scales,
        (columns[-1] * scales).astype(np.float32),
    )
