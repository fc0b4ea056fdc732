"""An engine behind the runtime protocol."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.candidates import Candidates, from_best, from_output
from yolo_deploy.core.errors import InputError
from yolo_deploy.core.foreign import describe_foreign
from yolo_deploy.core.geometry import PAD_GREY, InputSize, Placement
from yolo_deploy.core.metadata import Layout, ModelInfo, Precision
from yolo_deploy.graph.lowering import BEST, COUNT, THRESHOLD
from yolo_deploy.runtimes.base import Request, Runtime
from yolo_deploy.runtimes.tensorrt.cuda import Cuda
from yolo_deploy.runtimes.tensorrt.engine import Binding, Engine
from yolo_deploy.runtimes.tensorrt.engine_file import EngineFile
from yolo_deploy.runtimes.tensorrt.library import Library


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
        try:
            with self._cuda.current():
                self._engine = engine = Engine(library, self._cuda, file.plan)
                super().__init__(
                    file.info or _describe(engine, file.properties, label, layout), request
                )
            self._pixels, self.batch = engine.dtypes[engine.inputs[0]] == np.uint8, engine.most[0]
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

    def run(self, batch: Array, conf: float, crowded: bool = False) -> list[Candidates]:
        with self._lock, self._cuda.current():
            engine, binding = self._bind(*batch.shape[:3])
            images = engine.host(binding, engine.inputs[0])
            if self._pixels:
                images[: len(batch)] = batch
            else:
                planes = batch.transpose(0, 3, 1, 2)[:, ::-1]
                np.divide(planes, np.float32(255), out=images[: len(batch)])
            images[len(batch) :] = 0
            engine.buffers[engine.inputs[0]].upload(images.nbytes)
            return self._finish(engine, binding, len(batch), conf)

    def run_on_gpu(
        self, frames: Sequence[Any], placements: Sequence[Placement], conf: float
    ) -> list[Candidates]:
        """Frames that need only padding stay on the device; the others are resized on the host."""
        cuda, (width, height) = self._cuda, placements[0].padded_wh
        with self._lock, cuda.current():
            addresses = [self._address(frame) for frame in frames]
            if self._pixels and all(
                p.source_wh == p.resized_wh and p.resized_wh[0] == width for p in placements
            ):
                engine, binding = self._bind(len(frames), height, width)
                start, row = engine.buffers[engine.inputs[0]].address, 3 * width
                cuda.call(
                    "cuMemsetD8Async", start, PAD_GREY, len(frames) * height * row, cuda.stream
                )
                for at, (address, placement) in enumerate(zip(addresses, placements, strict=True)):
                    to = start + (at * height + placement.offset_xy[1]) * row
                    cuda.call(
                        "cuMemcpyDtoDAsync", to, address, placement.source_wh[1] * row, cuda.stream
                    )
                return self._finish(engine, binding, len(frames), conf)
            copies = [np.empty(frame.shape, np.uint8) for frame in frames]
            for copy, address in zip(copies, addresses, strict=True):
                cuda.call("cuMemcpyDtoH", copy.ctypes.data, address, copy.nbytes)
        return self.run(
            np.stack([p.apply(copy) for p, copy in zip(placements, copies, strict=True)]), conf
        )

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
            if self._engine:
                with self._cuda.current():
                    self._engine.close()
            self._engine = None
            self._cuda.close()

    def _bind(self, count: int, height: int, width: int) -> tuple[Engine, Binding]:
        assert self._engine is not None
        count = max(count, self._engine.least[0])
        shape = (count, height, width, 3) if self._pixels else (count, 3, height, width)
        return self._engine, self._engine.bind(shape)

    def _address(self, frame: Any) -> int:
        """Where a frame is, once whatever writes it has finished."""
        interface = getattr(frame, "__cuda_array_interface__", None)
        packed = (3 * frame.shape[1], 3, 1)
        if interface is None or tuple(interface.get("strides") or packed) != packed:
            raise InputError(
                "the tensorrt runtime takes GPU frames that are contiguous and have "
                "__cuda_array_interface__"
            )
        self._cuda.call("cuStreamSynchronize", interface.get("stream") or 0)
        return int(interface["data"][0])

    def _finish(
        self, engine: Engine, binding: Binding, images: int, conf: float
    ) -> list[Candidates]:
        listed = THRESHOLD in engine.inputs
        if listed:
            engine.host(binding, THRESHOLD)[:] = conf
            engine.buffers[THRESHOLD].upload(4)
        engine.execute(binding)
        first = COUNT if listed else _main_output(engine, binding)
        output = engine.host(binding, first)[:images]
        engine.buffers[first].download(output.nbytes)
        self._cuda.wait()
        if not listed:
            return [from_output(rows, self.info.layout, conf) for rows in output]
        best, counts = engine.host(binding, BEST), output.tolist()
        for at, count in enumerate(counts):
            if count:  # Only the survivors travel.
                engine.buffers[BEST].download(best[at, :count].nbytes, at * best.strides[0])
        self._cuda.wait()
        return [from_best(best[at], count, conf) for at, count in enumerate(counts)]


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
