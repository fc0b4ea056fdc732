"""The fused runtime: compiles, checks and captures a program for each input shape."""

import hashlib
import math
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import torch
import triton
from torch import Tensor

from yolo_deploy.core import machine
from yolo_deploy.core.arrays import Array
from yolo_deploy.core.candidates import Candidates, from_rows
from yolo_deploy.core.errors import UnavailableError
from yolo_deploy.core.files import cache_dir, write_file
from yolo_deploy.core.geometry import PAD_GREY, Placement
from yolo_deploy.core.parallel import chunks
from yolo_deploy.graph import layer_reader
from yolo_deploy.runtimes.base import GPU_BATCH, Request, Runtime
from yolo_deploy.runtimes.crosscheck import crosscheck, scenes
from yolo_deploy.runtimes.fused import map_kernels, tiles
from yolo_deploy.runtimes.fused.program import Launch, Program
from yolo_deploy.runtimes.fused.tiles import Problem, Tile
from yolo_deploy.runtimes.selection import interpreting
from yolo_deploy.runtimes.source import Source
from yolo_deploy.runtimes.torch_cuda import PlannedRuntime, Step

OLDEST_SM = 80


def load(source: Source, request: Request) -> Runtime:
    if source.only_runtime is None and request.gpu is None and not interpreting():
        raise UnavailableError(
            "the fused runtime needs an NVIDIA GPU (or TRITON_INTERPRET=1, for tests)"
        )
    if request.gpu is not None and (gpu := machine.gpus()[request.gpu]).sm < OLDEST_SM:
        raise UnavailableError(f"the fused runtime needs sm{OLDEST_SM} or later; this is {gpu}")
    return Fused(source, request)


class Fused(PlannedRuntime):
    name = "fused"

    def __init__(self, source: Source, request: Request) -> None:
        self._graph, info = source.graph(request.precision)
        super().__init__(info, request)
        self.program = Program(self._graph, info, self.device, native=self.on_gpu)
        width, height = (request.size or info.size).largest_wh(info.stride)
        # The kernels index with 32 bits.
        fitting = int((2**31 - 1) // (self.program.values_per_pixel() * width * height))
        if not fitting:
            raise UnavailableError(f"a {width}x{height} input is too large for the fused runtime")
        self.batch = min(GPU_BATCH, 1 << (fitting.bit_length() - 1))
        self._rows = torch.empty(0, device=self.device)
        gpu = "interpreter" if request.gpu is None else str(machine.gpus()[request.gpu])
        self._tuner = tiles.Tuner(gpu)
        sources = [*sorted(Path(__file__).parent.glob("*.py")), Path(layer_reader.__file__)]
        code = b"".join(path.read_bytes() for path in sources)
        self._identity = (
            code + f"{source.identity} {request.precision} {gpu} {triton.__version__}".encode()
        )
        if self.on_gpu:
            torch.cuda.synchronize(self.device)

    def prepare(self, images: Tensor, threshold: Tensor) -> Step:
        rows, counts = self._outputs(images)
        launches = partial(self.program.launches, images, threshold, rows, counts)
        chosen = self._choose_tiles(launches)

        def step() -> tuple[Tensor, Tensor]:
            counts.zero_()
            for launch in launches():
                launch.tiled(chosen)()
            return rows, counts

        facts = self._identity + repr((images.shape, chosen)).encode()
        if not (receipt := cache_dir("checked") / hashlib.sha256(facts).hexdigest()[:32]).exists():
            self._check(step, images, threshold)
            with suppress(OSError):
                write_file(receipt, "")
        return step

    def candidates(self, rows: Array, count: int, conf: float) -> Candidates:
        """Blocks append in the order in which they finish; ties must not depend on that."""
        return from_rows(rows[np.argsort(rows[:count, -1]), :-1], conf)

    def letterbox(self, frame: Tensor, placement: Placement, out: Tensor) -> None:
        letterbox_launch(frame, placement, out)()

    def launches(self, images: Tensor, conf: float) -> list[Launch]:
        """For profiling: every launch, with buffers of its own."""
        threshold = torch.full((1,), conf, device=self.device)
        launches = list(self.program.launches(images, threshold, *self._outputs(images)))
        chosen = self._choose_tiles(lambda: launches)
        return [launch.tiled(chosen) for launch in launches]

    def _outputs(self, images: Tensor) -> tuple[Tensor, Tensor]:
        batch, height, width, _ = images.shape
        shape = batch, self.program.rows_in(height, width), 5 + self.info.classes + 1
        if len(self._rows) < math.prod(shape):  # Shared by the plans, which never run at once.
            self._rows = torch.empty(max(math.prod(shape), 2 * len(self._rows)), device=self.device)
        return self._rows[: math.prod(shape)].view(shape), torch.zeros(
            batch, dtype=torch.int32, device=self.device
        )

    def _choose_tiles(self, launches: Callable[[], Iterable[Launch]]) -> dict[Problem, Tile]:
        """Also compiles. Launches hold their buffers, so only a few are alive at a time."""
        problems = [launch.problem for launch in launches() if launch.problem]
        if not self.on_gpu:
            return {problem: tiles.for_interpreter(problem) for problem in problems}
        for launch in launches() if os.environ.get("YOLO_DEPLOY_TUNE") == "1" else ():
            if (problem := launch.problem) and not self._tuner.known(problem):
                self._compile([launch.tiled({problem: tile}) for tile in tiles.options(problem)])
                self._tuner.tune(problem, partial(_milliseconds, launch, problem))
        processors = torch.cuda.get_device_properties(self.device).multi_processor_count
        chosen = {p: self._tuner.known(p) or tiles.by_rule(p, processors) for p in problems}
        for some in chunks(launches(), self.request.threads):
            self._compile([launch.tiled(chosen) for launch in some])
        return chosen

    def _compile(self, launches: list[Launch]) -> None:
        def compile_one(launch: Launch) -> None:
            with torch.cuda.device(self.device):
                launch.compile()

        with ThreadPoolExecutor(self.request.threads) as pool:
            list(pool.map(compile_one, launches))

    def _check(self, step: Step, images: Tensor, threshold: Tensor) -> None:
        """In the batch's last place, where a wrong index shows best."""

        def run(batch: Array) -> list[Candidates]:
            images[-1].copy_(torch.from_numpy(batch[0]))
            threshold.zero_()
            rows, counts = step()
            return [self.candidates(rows[-1].cpu().numpy(), int(counts[-1]), 0.0)]

        crosscheck(
            run,
            self._graph,
            self.info,
            [scenes(1, (images.shape[2], images.shape[1]))],
            "the fused plan",
        )


def letterbox_launch(frame: Tensor, placement: Placement, out: Tensor) -> Launch:
    names = (
        "row_step column_step colour_step source_width source_height width height left top "
        "padded_width values"
    )
    numbers = (
        *frame.stride(),
        *placement.source_wh,
        *placement.resized_wh,
        *placement.offset_xy,
        out.shape[1],
        out.numel(),
    )
    arguments = dict(
        zip(names.split(), numbers, strict=True), frame=frame, out=out, GREY=PAD_GREY, BLOCK=1024
    )
    return Launch(map_kernels.letterbox, (-(-out.numel() // 1024),), arguments)


def _milliseconds(launch: Launch, problem: Problem, tile: Tile) -> float:
    try:
        return float(
            triton.testing.do_bench_cudagraph(
                launch.tiled({problem: tile}), rep=3, return_mode="median"
            )
        )
    except triton.OutOfResources:
        return math.inf
