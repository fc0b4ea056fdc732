"""An engine behind the runtime protocol."""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.candidates import Candidates, from_lists, from_output
from yolo_deploy.core.device_frames import DeviceFrame
from yolo_deploy.core.errors import InputError
from yolo_deploy.core.foreign import describe_foreign
from yolo_deploy.core.geometry import InputSize, Placement
from yolo_deploy.core.metadata import Layout, ModelInfo, Precision
from yolo_deploy.graph.lowering import BEST, COUNT, THRESHOLD
from yolo_deploy.runtimes.base import GPU_HALVED_FROM, Request, Runtime
from yolo_deploy.runtimes.tensorrt.cuda import Cuda
from yolo_deploy.runtimes.tensorrt.engine import Binding, Engine
from yolo_deploy.runtimes.tensorrt.engine_file import EngineFile
from yolo_deploy.runtimes.tensorrt.letterbox import Letterbox
from yolo_deploy.runtimes.tensorrt.library import Library
from yolo_deploy.runtimes.tensorrt.memory import PinnedPool


class TensorRT(Runtime):
    name = "tensorrt"
    workers = 2  # One resizes while the other computes.

    def __init__(
        self,
        library: Library,
        file: EngineFile,
        request: Request,
        label: str,
        layout: Layout | None = None,
    ) -> None:
        self._cuda, self._lock = Cuda(request.gpu or 0), threading.Lock()
        self._engine: Engine | None = None
        self._letterbox: Letterbox | None = None
        self._pinned, self._threshold = PinnedPool(self._cuda), np.empty(1, np.float32)
        try:
            with self._cuda.current():
                self._engine = engine = Engine(library, self._cuda, file.plan)
                super().__init__(
                    file.info or _describe(engine, file.properties, label, layout), request
                )
            self._dtype, self.batch = engine.dtypes[engine.inputs[0]], engine.most[0]
            self.halved_from = max(GPU_HALVED_FROM, 2 * engine.least[0])
            self._pixels = self._dtype == np.uint8
            limit = self.info.size.largest_wh(self.info.stride)
            if (
                request.size
                and not self.info.fixed_size
                and (request.size.width > limit[0] or request.size.height > limit[1])
            ):
                raise InputError(
                    f"{label} was built for sizes up to {self.info.size}, not {request.size}"
                )
        except BaseException:
            self.close()
            raise

    def allocate(self, shape: tuple[int, ...]) -> Array:
        return self._pinned.array(shape, np.uint8)

    def run(self, batch: Array, conf: float, crowded: bool = False) -> list[Candidates]:
        if self._pixels:
            images = np.ascontiguousarray(batch)
        else:
            planes = batch.transpose(0, 3, 1, 2)[:, ::-1]
            images = self._pinned.array(planes.shape, self._dtype)
            np.divide(planes, np.float32(255), out=images)
        with self._lock, self._cuda.current():
            engine, binding = self._bind(*batch.shape[:3])
            self._cuda.upload(engine.buffers[engine.inputs[0]].address, images)
            return self._finish(engine, binding, len(batch), conf)

    def run_on_gpu(
        self, frames: Sequence[DeviceFrame], placements: Sequence[Placement], conf: float
    ) -> list[Candidates]:
        with self._lock, self._cuda.current():
            engine, binding = self._bind(len(frames), *placements[0].padded_wh[::-1])
            self._letterbox = self._letterbox or Letterbox(self._cuda, self.batch)
            out = engine.buffers[engine.inputs[0]].address
            self._letterbox(frames, placements, out, self._dtype.itemsize)
            return self._finish(engine, binding, len(frames), conf)

    def network_only(self, batch: Array, conf: float, crowded: bool) -> Callable[[], object]:
        self.run(batch, conf)

        def once() -> None:
            with self._lock, self._cuda.current():
                engine, binding = self._bind(*batch.shape[:3])
                engine.execute(binding)
                self._cuda.wait()

        return once

    def close(self) -> None:
        with self._lock:
            with self._cuda.current():
                for part in (self._engine, self._letterbox, self._pinned):
                    if part:
                        part.close()
            self._engine = self._letterbox = None
            self._cuda.close()

    def _bind(self, count: int, height: int, width: int) -> tuple[Engine, Binding]:
        assert self._engine is not None
        count = max(count, self._engine.least[0])
        shape = (count, height, width, 3) if self._pixels else (count, 3, height, width)
        return self._engine, self._engine.bind(shape)

    def _finish(
        self, engine: Engine, binding: Binding, images: int, conf: float
    ) -> list[Candidates]:
        cuda, listed = self._cuda, THRESHOLD in engine.inputs

        def twin(name: str) -> Array:
            return self._pinned.array((images, *binding.shapes[name][1:]), engine.dtypes[name])

        count, *sides = binding.shapes[engine.inputs[0]]
        if count > images:  # The profile's least batch; stale memory there could slow its NMS.
            each = math.prod(sides) * self._dtype.itemsize
            rest = engine.buffers[engine.inputs[0]].address + images * each
            cuda.call("cuMemsetD8Async", rest, 0, (count - images) * each, cuda.stream)
        if listed:
            self._threshold[0] = conf
            cuda.upload(engine.buffers[THRESHOLD].address, self._threshold)
        engine.execute(binding)
        first = COUNT if listed else _main_output(engine, binding)
        cuda.download(engine.buffers[first].address, output := twin(first))
        cuda.wait()
        if not listed:
            return [from_output(rows, self.info.layout, conf) for rows in output]
        best, counts = twin(BEST), output.tolist()
        for at, count in enumerate(counts):
            if count:  # Only the survivors travel.
                cuda.download(engine.buffers[BEST].address + at * best.strides[0], best[at, :count])
        cuda.wait()
        return from_lists(best, counts, conf)


def _main_output(engine: Engine, binding: Binding) -> str:
    return next(name for name in engine.outputs if len(binding.shapes[name]) != 5)


def _describe(
    engine: Engine, properties: dict[str, Any], label: str, layout: Layout | None
) -> ModelInfo:
    """Another tool's plan.

    It runs at the size that it was tuned for, which every profile allows.
    """
    dtype = engine.dtypes[engine.inputs[0]]
    if len(engine.inputs) > 1 or dtype == np.uint8:
        raise InputError(f"{label} needs its description, {label}.json, beside it")
    shapes = engine.bind(engine.usual).shapes
    outputs = [shapes[name] for name in engine.outputs if len(shapes[name]) != 5]
    built = properties.get("args") or {}
    precision: Precision = (
        "int8"
        if built.get("int8")
        else "fp16"
        if built.get("half") or dtype == np.float16
        else "fp32"
    )
    info = describe_foreign(label, properties, engine.usual, outputs, precision, layout)
    return replace(
        info, fixed_batch=None, size=InputSize(engine.usual[3], engine.usual[2], exact=True)
    )
