"""The native runtime: our kernels run the convolutions, and ONNX Runtime decodes the boxes."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial

import numpy as np

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.errors import UnavailableError
from yolo_deploy.core.geometry import place, round_up
from yolo_deploy.graph.cpu_passes import behead
from yolo_deploy.graph.layers import read_layers
from yolo_deploy.graph.session import open_session
from yolo_deploy.runtimes.base import Request, Runtime
from yolo_deploy.runtimes.cpu import CpuRuntime, lower_for_cpu
from yolo_deploy.runtimes.native.compiler import Processor, processor
from yolo_deploy.runtimes.native.packing import aligned
from yolo_deploy.runtimes.native.plan import Plan
from yolo_deploy.runtimes.native.program import Program
from yolo_deploy.runtimes.native.records import LINE
from yolo_deploy.runtimes.native.team import Team
from yolo_deploy.runtimes.source import Source

_PLANS = 32
_MOST_THREADS = 16
"""For one picture. Past it, a layer has too few tasks to go round."""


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
        lower_for_cpu(graph, info)
        super().__init__(info, request, sparse=len(graph.inputs) > 1)
        head, features = behead(graph)
        layers = read_layers(graph, features)
        self._multiple = math.lcm(*layers.shrink.values())
        size = info.size if info.fixed_size else request.size or info.size
        width, height = place((16, 9), size, info.stride, info.resize).padded_wh
        self._check(*((height, width) if info.fixed_size else (info.stride, info.stride)))
        self.program = Program(layers, cpu, width * height)
        self._inputs = [tensor.name for tensor in head.inputs]
        self._head = open_session(head.to_model().SerializeToString(), source.label, threads=1)
        self.threads = min(request.threads, _MOST_THREADS)
        self.team, self.plan = (
            Team(cpu, self.threads),
            lru_cache(_PLANS)(partial(Plan, self.program)),
        )
        self._idle: list[Array] = []

    def infer(self, inputs: list[Array], crowded: bool) -> Array:
        (image,), threads = inputs[0], 1 if crowded else self.threads
        self._check(*image.shape[:2])
        plan = self.plan(*image.shape[:2], threads)
        with self.memory(plan, threads) as (workspace, scratches):
            plan.feed(workspace, image)
            self.team.run(plan.steps, workspace.ctypes.data, scratches)
            maps = [plan.feature(workspace, name) for name in self.program.layers.features]
            output: Array = self._head.run(
                None, dict(zip(self._inputs, inputs + maps, strict=True))
            )[0]
        return output

    @contextmanager
    def memory(self, plan: Plan, threads: int) -> Iterator[tuple[Array, list[int]]]:
        """A workspace, and the address of a scratch buffer for each thread."""
        step = round_up(plan.scratch_bytes, LINE)
        needed = plan.workspace_bytes + threads * step
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = aligned((needed,), np.uint8)
        if len(workspace) < needed:
            workspace = aligned((needed,), np.uint8)
        first = workspace.ctypes.data + plan.workspace_bytes
        yield workspace, [first + thread * step for thread in range(threads)]
        if len(self._idle) < self.workers:
            self._idle.append(workspace)

    def close(self) -> None:
        self.team.close()
        self.plan.cache_clear()
        self._idle.clear()

    def _check(self, height: int, width: int) -> None:
        if height % self._multiple or width % self._multiple:
            raise UnavailableError(f"the native runtime needs sides that {self._multiple} divides")
