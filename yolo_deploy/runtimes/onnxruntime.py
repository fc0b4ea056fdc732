"""ONNX Runtime, on the CPU or through its CUDA provider."""

import threading
from typing import Any

import numpy as np

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.candidates import Candidates, from_lists, from_output
from yolo_deploy.core.errors import UnavailableError
from yolo_deploy.core.extras import import_onnxruntime
from yolo_deploy.graph.cpu_passes import interleaved_stem
from yolo_deploy.graph.lowering import best_k
from yolo_deploy.graph.passes import feed_pixels
from yolo_deploy.graph.precision import integer_ops
from yolo_deploy.graph.session import open_session
from yolo_deploy.runtimes.base import GPU_BATCH, Request, Runtime, padded_to
from yolo_deploy.runtimes.cpu import CpuRuntime, lower_for_cpu
from yolo_deploy.runtimes.source import Source

_CUDA = "CUDAExecutionProvider"


def load(source: Source, request: Request) -> Runtime:
    if request.gpu is None:
        return OnnxCpu(source, request)
    onnxruntime = import_onnxruntime()
    if _CUDA not in onnxruntime.get_available_providers():
        raise UnavailableError(
            "this onnxruntime has no CUDA provider: uninstall onnxruntime, then install "
            "onnxruntime-gpu"
        )
    if hasattr(onnxruntime, "preload_dlls"):
        onnxruntime.preload_dlls()
    return OnnxGpu(source, request, (_CUDA, {"device_id": request.gpu, "use_tf32": 0}))


class OnnxCpu(CpuRuntime):
    name = "onnxruntime"

    def __init__(self, source: Source, request: Request) -> None:
        graph, info = source.graph(request.precision)
        lower_for_cpu(graph, info)
        interleaved_stem(graph)
        super().__init__(info, request, sparse=len(graph.inputs) > 1)
        self._inputs = [tensor.name for tensor in graph.inputs]
        self.model, self._label = graph.to_model().SerializeToString(), source.label
        self._sessions: dict[bool, Any] = {}
        self._lock = threading.Lock()
        self._session(crowded=False)

    def infer(self, inputs: list[Array], crowded: bool) -> Array:
        feed = dict(zip(self._inputs, inputs, strict=True))
        output: Array = self._session(crowded).run(None, feed)[0]
        return output

    def close(self) -> None:
        self._sessions.clear()

    def _session(self, crowded: bool) -> Any:
        with self._lock:
            if crowded not in self._sessions:
                threads = 1 if crowded else self.request.threads
                self._sessions[crowded] = open_session(self.model, self._label, threads)
            return self._sessions[crowded]


class OnnxGpu(Runtime):
    name = "onnxruntime"
    workers = 2

    def __init__(self, source: Source, request: Request, provider: tuple[str, Any]) -> None:
        graph, info = source.graph(request.precision)
        super().__init__(info, request)
        feed_pixels(graph)
        self._listed = best_k(graph, info)
        # Dynamic quantisation takes its scales from the whole batch.
        self.batch = info.fixed_batch or (1 if integer_ops(graph) else GPU_BATCH)
        self._inputs = [tensor.name for tensor in graph.inputs]
        model = graph.to_model().SerializeToString()
        self._session = open_session(model, source.label, request.threads, provider)
        if provider[0] not in self._session.get_providers():
            raise UnavailableError(f"{provider[0]} did not start; run yolo-deploy doctor")

    def run(self, batch: Array, conf: float, crowded: bool = False) -> list[Candidates]:
        inputs = padded_to(batch, self.info.fixed_batch), np.array([conf], np.float32)
        outputs = self._session.run(None, dict(zip(self._inputs, inputs, strict=False)))
        if self._listed:
            return from_lists(outputs[0][: len(batch)], outputs[1][: len(batch)].tolist(), conf)
        return [from_output(rows, self.info.layout, conf) for rows in outputs[0][: len(batch)]]

    def close(self) -> None:
        self._session = None
