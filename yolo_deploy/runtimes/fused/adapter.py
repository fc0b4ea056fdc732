"""The fused runtime: compiles, checks and captures a program for each input shape."""

import hashlib
import itertools
import math
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import torch
import triton
from torch import Tensor

from yolo_deploy.core import machine
from yolo_deploy.core.arrays import Array
from yolo_deploy.core.candidates import Candidates, from_lists
from yolo_deploy.core.device_frames import DeviceFrame, letterbox_table
from yolo_deploy.core.errors import UnavailableError
from yolo_deploy.core.files import cache_dir, write_file
from yolo_deploy.core.geometry import Placement
from yolo_deploy.core.parallel import chunks
from yolo_deploy.graph import layer_reader
from yolo_deploy.runtimes.base import GPU_BATCH, Request, Runtime
from yolo_deploy.runtimes.crosscheck import crosscheck, scenes
from yolo_deploy.runtimes.fused import letterbox_kernel, tiles
from yolo_deploy.runtimes.fused.launch import Launch
from yolo_deploy.runtimes.fused.program import Program
from yolo_deploy.runtimes.fused.tiles import Target, Tile
from yolo_deploy.runtimes.fused.tuning import Tuner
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
        self.program = Program(self._graph, info, self.device, native=not interpreting())
        width, height = (request.size or info.size).largest_wh(info.stride)
        # The kernels index with 32 bits.
        fitting = int((2**31 - 1) // (self.program.values_per_pixel() * width * height))
        if not fitting:
            raise UnavailableError(f"a {width}x{height} input is too large for the fused runtime")
        self.batch = min(GPU_BATCH, 1 << (fitting.bit_length() - 1))
        self._rows = torch.empty(0, device=self.device)
        gpu = "interpreter" if request.gpu is None else str(machine.gpus()[request.gpu])
        sources = [*sorted(Path(__file__).parent.glob("*.py")), Path(layer_reader.__file__)]
        kernels = b"".join(path.read_bytes() for path in sources)
        kernels += f"{gpu} {triton.__version__}".encode()
        self._identity = kernels + f"{source.identity} {request.precision}".encode()
        self._tuner = None
        if self.on_gpu:
            found = torch.cuda.get_device_properties(self.device)
            target = Target(10 * found.major + found.minor, found.multi_processor_count)
            self._tuner = Tuner(target, kernels)
            torch.cuda.current_stream(self.device).synchronize()

    def prepare(self, images: Tensor, threshold: Tensor) -> Step:
        rows, counts = self._outputs(images)
        tensors = images, threshold, rows, counts
        chosen = self._compile(*tensors)
        if self._tuner and os.environ.get("YOLO_DEPLOY_TUNE") == "1":
            self._tune(self._tuner, *tensors)
            chosen = self._compile(*tensors)

        def step() -> tuple[Tensor, Tensor]:
            counts.zero_()
            for launch in self._ready(*tensors):
                launch()
            return rows, counts

        facts = self._identity + repr((images.shape, chosen)).encode()
        if not (receipt := cache_dir("checked") / hashlib.sha256(facts).hexdigest()[:32]).exists():
            self._check(step, images, threshold)
            with suppress(OSError):
                write_file(receipt, "")
        return step

    def candidates(self, rows: Array, counts: list[int], conf: float) -> list[Candidates]:
        """Blocks append in the order in which they finish; ties must not depend on that."""
        return from_lists(rows[..., :-1], counts, conf, ranks=rows[..., -1])

    def letterbox(
        self, frames: Sequence[DeviceFrame], placements: Sequence[Placement], out: Tensor
    ) -> None:
        table = torch.from_numpy(letterbox_table(frames, placements)).to(self.device)
        letterbox_launch(table, out)()

    def launches(self, images: Tensor, conf: float) -> Iterator[Launch]:
        """For profiling."""
        threshold = torch.full((1,), conf, device=self.device)
        self._compile(*(tensors := (images, threshold, *self._outputs(images))))
        return self._ready(*tensors)

    def _ready(self, images: Tensor, *others: Tensor) -> Iterator[Launch]:
        launches, tuner = self.program.launches(images, *others), self._tuner
        if tuner is None:
            return (launch.ready(tiles.for_interpreter) for launch in launches)
        overlap = tiles.overlaps(tuner.target, len(images))
        return (launch.ready(tuner.tile, overlap) for launch in launches)

    def _outputs(self, images: Tensor) -> tuple[Tensor, Tensor]:
        batch, height, width, _ = images.shape
        shape = batch, self.program.rows_in(height, width), 5 + self.info.classes + 1
        if len(self._rows) < math.prod(shape):  # Shared by the plans, which never run at once.
            self._rows = torch.empty(max(math.prod(shape), 2 * len(self._rows)), device=self.device)
        counts = torch.zeros(batch, dtype=torch.int32, device=self.device)
        return self._rows[: math.prod(shape)].view(shape), counts

    def _tune(self, tuner: Tuner, images: Tensor, *others: Tensor) -> None:
        """In the network's order, so that each launch is timed on a picture's real values."""
        images.copy_(torch.from_numpy(scenes(1, (images.shape[2], images.shape[1]))))
        for launch in self._ready(images, *others):
            if options := tuner.untried(launch):
                tuner.tune(launch, itertools.compress(options, self._load(options)))
            launch()

    def _compile(self, *tensors: Tensor) -> list[Tile | None]:
        """The tiles, once all load. Launches hold their buffers, so only a few live at a time."""
        chosen, rejected = [], False
        for some in chunks(self._ready(*tensors), self.request.threads):
            for launch, loaded in zip(some, self._load(some), strict=True):
                chosen.append(launch.tile)
                if self._tuner and not loaded:
                    self._tuner.reject(launch)
                    rejected = True
        return self._compile(*tensors) if rejected else chosen

    def _load(self, launches: list[Launch]) -> list[bool]:
        def load_one(launch: Launch) -> bool:
            with torch.cuda.device(self.device):
                return launch.load()

        if not self.program.native:
            return [True] * len(launches)
        with ThreadPoolExecutor(self.request.threads) as pool:
            return list(pool.map(load_one, launches))

    def _check(self, step: Step, images: Tensor, threshold: Tensor) -> None:
        """In the batch's last place, where a wrong index shows best."""

        def run(batch: Array) -> list[Candidates]:
            images[-1].copy_(torch.from_numpy(batch[0]))
            threshold.zero_()
            rows, counts = step()
            return self.candidates(rows[-1:].cpu().numpy(), counts[-1:].tolist(), 0.0)

        batch = scenes(1, (images.shape[2], images.shape[1]))
        crosscheck(run, self._graph, self.info, [batch], "the fused plan")


def letterbox_launch(table: Tensor, out: Tensor, block: int = 512) -> Launch:
    _, height, width, _ = out.shape
    sizes = {"padded_width": width, "pixels": height * width, "value_bytes": 1, "BLOCK": block}
    grid = -(-height * width // block), len(table)
    return Launch(letterbox_kernel.letterbox, grid, {"table": table, "out": out, **sizes})
