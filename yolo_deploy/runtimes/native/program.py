"""A network with its kernels chosen and its weights packed, for any input size."""

from dataclasses import replace

from yolo_deploy.graph.layers import Conv, Layers, Pool
from yolo_deploy.runtimes.native.compiler import Processor
from yolo_deploy.runtimes.native.packing import pack_conv
from yolo_deploy.runtimes.native.storage import Storage
from yolo_deploy.runtimes.native.winograd import Tiling

MOST_WINOGRAD_BYTES = 400 * 1024**2
"""Winograd's weights are up to four times the size; the layers that gain most go first."""
_STRIDED_CHANNELS = 64
"""At stride 2, narrower layers gain nothing, nor do tiles larger than 2x2."""
_SMALL_MAP, _LARGE_MAP = 100, 900
"""With few cells, reading the weights is what takes the time: between these, 3x3 tiles beat 4x4,
and below them a direct kernel does. All were measured on yolov5n, s and m, on two Zen 5 cores."""


class Program:
    def __init__(self, layers: Layers, cpu: Processor, usual_pixels: int) -> None:
        _keep_floats_where_needed(layers)
        self.layers, self.cpu, self.storage = layers, cpu, Storage(layers, cpu.lanes)
        self.packed, budget = {}, MOST_WINOGRAD_BYTES
        convs = [(at, step) for at, step in enumerate(layers.steps) if isinstance(step, Conv)]
        for at, step in sorted(convs, key=lambda pair: pair[1].weight.size):
            tiling = self._tiling(step, usual_pixels // layers.shrink[step.outputs[0][0]] ** 2)
            if tiling and (budget := budget - step.weight.nbytes * tiling.points**2 // 9) < 0:
                tiling = None
            self.packed[at] = pack_conv(step, self.storage, cpu, tiling)
            step.weight = step.weight[:0].copy()  # Only its shape is still needed.

    def _tiling(self, step: Conv, cells: int) -> Tiling | None:
        plain = (step.weight.shape[2], step.pad) == (3, 1) and step.gain is None
        if not plain or step.source == self.layers.image or step.stride > 2 or cells < _SMALL_MAP:
            return None
        if step.stride == 2:
            return Tiling(2, 2) if step.weight.shape[1] >= _STRIDED_CHANNELS else None
        return Tiling(4 if cells >= _LARGE_MAP else 3, 1)


def _keep_floats_where_needed(layers: Layers) -> None:
    """Gives a float copy of an 8-bit map to the head, and pixels as they are to an INT8 stem."""
    steps: list[Conv | Pool] = []

    def in_float(name: str) -> str:
        if layers.root(name)[0] not in layers.scales:
            return name
        if (copy := f"{name} in float") not in layers.channels:
            layers.channels[copy], layers.shrink[copy] = layers.channels[name], layers.shrink[name]
            steps.append(Pool(name, copy))
        return copy

    for step in layers.steps:
        if isinstance(step, Conv) and step.gain is not None and step.source == layers.image:
            layers.scales[layers.image], layers.zeros[layers.image] = 1.0, 0
        elif isinstance(step, Conv) and step.gain is None:
            if coarse := layers.coarse.get(step.source):
                layers.coarse[in_float(step.source)] = in_float(coarse)
            step = replace(step, source=in_float(step.source))
        steps.append(step)
    layers.features, layers.steps = [*map(in_float, layers.features)], steps
