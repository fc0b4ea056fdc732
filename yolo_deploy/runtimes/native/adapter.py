"""The native runtime: our kernels run the convolutions, and ONNX Runtime decodes the boxes."""

import math
from contextlib import suppress
from functools import lru_cache, partial

import numpy as np

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.errors import UnavailableError
from yolo_deploy.graph.cpu_passes import behead, resize_by_factors
from yolo_deploy.graph.layer_reader import read_layers
from yolo_deploy.graph.session import open_session
from yolo_deploy.runtimes.base import Request, Runtime
from yolo_deploy.runtimes.cpu import CpuRuntime, lower_ends
from yolo_deploy.runtimes.native.compiler import Processor, processor
from yolo_deploy.runtimes.native.packing import aligned
from yolo_deploy.runtimes.native.plan import Plan
from yolo_deploy.runtimes.native.program import Program
from yolo_deploy.runtimes.native.team import Team
from yolo_deploy.runtimes.source import Source

_PLANS = 32
_MOST_THREADS = 16
"""For one picture: the deep layers have only a few dozen tasks to share out."""


def load(source: Source, request: Request) -> Runtime:
    if request.gpu is not None:
        raise UnavailableError("the native runtime runs on the CPU only")
    return Native(source, request, processor())


class Native(CpuRuntime):
    name = "native"

    def __init__(self, source: Source, request: Request, cpu: Processor) -> None:
        graph, info = source.graph(request.precision)
        if info.head is None and (info.precision == "int8" or (info.fixed_batch or 1) > 1):
            raise UnavailableError(
                "of other exporters' files, the native runtime takes float ones for one picture"
            )
        lower_ends(graph, info)
        if info.fixed_size and info.head is None:
            resize_by_factors(graph)
        super().__init__(info, request, sparse=len(graph.inputs) > 1)
        head, features = behead(graph)
        layers = read_layers(graph, features)
        self._multiple = math.lcm(*layers.shrink.values())
        width, height = request.usual_wh(info)
        self._check(*((height, width) if info.fixed_size else (info.stride, info.stride)))
        self.program = Program(layers, cpu, width * height)
        self._inputs = [tensor.name for tensor in head.inputs]
        self._head = open_session(head.to_model().SerializeToString(), source.label, threads=1)
        self.threads = min(request.threads, _MOST_THREADS)
        self.team = Team(cpu, self.threads)
        self.plan = lru_cache(_PLANS)(partial(Plan, self.program))
        self._idle: list[Array] = []

    def infer(self, inputs: list[Array], crowded: bool) -> Array:
        (image,) = inputs[0]
        self._check(*image.shape[:2])
        plan = self.plan(*image.shape[:2], 1 if crowded else self.threads)
        workspace = self._workspace(plan.bytes)
        plan.layout.feed(workspace, image)
        self.team.run(plan, workspace)
        feed = zip(self._inputs, inputs + plan.layout.features(workspace), strict=True)
        output: Array = self._head.run(None, dict(feed))[0]
        if len(self._idle) < self.workers:
            self._idle.append(workspace)
        return output

    def close(self) -> None:
        self.team.close()
        self.plan.cache_clear()
        self.program.packed.clear()
        self._idle.clear()

    def _workspace(self, size: int) -> Array:
        with suppress(IndexError):
            if len(idle := self._idle.pop()) >= size:
                return idle
        return aligned((size,), np.uint8)

    def _check(self, height: int, width: int) -> None:
        if height % self._multiple or width % self._multiple:
            raise UnavailableError(f"the native runtime needs sides that {self._multiple} divides")
