"""OpenVINO on the CPU, from an ONNX graph or from its own `.xml` and `.bin`."""

import threading
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.errors import InputError, UnavailableError, first_line
from yolo_deploy.core.extras import import_openvino
from yolo_deploy.core.geometry import place
from yolo_deploy.core.metadata import METADATA_KEY, ModelInfo
from yolo_deploy.graph.editor import Graph
from yolo_deploy.runtimes.base import Request, Runtime
from yolo_deploy.runtimes.cpu import CpuRuntime, lower_for_cpu
from yolo_deploy.runtimes.source import Source

_CAMERA_ASPECTS = ((16, 9), (4, 3), (1, 1), (3, 4), (9, 16))
_first_run, _has_run = threading.Lock(), threading.Event()
"""A process's first run goes alone: OpenVINO's bindings release the GIL while they initialise a
C++ static, and a second thread that waits for it, holding the GIL, stops both for good."""


def load(source: Source, request: Request) -> Runtime:
    if request.gpu is not None:
        raise UnavailableError("the openvino runtime runs on the CPU only")
    if source.only_runtime == OpenVino.name and source.path:
        model, info = read_ir(source.path)
        return OpenVino(model if info.layout == "fast" else _fed_pixels(model), info, request)
    graph, info = source.graph(request.precision)
    lower_for_cpu(graph, info)
    return OpenVino(convert(graph, source.label), info, request)


def convert(graph: Graph, label: str) -> Any:
    try:
        return import_openvino().Core().read_model(graph.to_model().SerializeToString())
    except RuntimeError as error:
        raise UnavailableError(f"{label}: OpenVINO cannot load it: {first_line(error)}") from None


def read_ir(path: Path) -> tuple[Any, ModelInfo]:
    try:
        model = import_openvino().Core().read_model(path)
    except RuntimeError:
        raise InputError(f"{path}: not a whole OpenVINO model with its .bin beside it") from None
    if not model.has_rt_info(METADATA_KEY):
        raise InputError(f"{path}: not written by yolo-deploy; pass the ONNX file instead")
    return model, ModelInfo.from_json(model.get_rt_info(METADATA_KEY).astype(str), path)


def _fed_pixels(model: Any) -> Any:
    openvino = import_openvino()
    steps = openvino.preprocess.PrePostProcessor(model)
    steps.input().tensor().set_element_type(openvino.Type.u8).set_layout(openvino.Layout("NHWC"))
    steps.input().model().set_layout(openvino.Layout("NCHW"))
    steps.input().preprocess().convert_element_type().reverse_channels().scale(255.0)
    return steps.build()


class OpenVino(CpuRuntime):
    name = "openvino"

    def __init__(self, model: Any, info: ModelInfo, request: Request) -> None:
        super().__init__(info, request, sparse=len(model.inputs) > 1)
        if (leading := model.inputs[0].partial_shape[0]).is_static:
            self.batch = leading.get_length()
        self._model, self._core = model, import_openvino().Core()
        # A model compiled for one shape is a tenth faster, and costs a third of a second and a
        # copy of the weights. Cameras' shapes get one; the choice never depends on past calls.
        size = request.size or info.size
        self._static = {
            place(wh, size, info.stride, info.resize).padded_wh for wh in _CAMERA_ASPECTS
        }
        self._compiled: dict[object, tuple[Any, list[Any]]] = {}
        self._lock = threading.Lock()

    def infer(self, inputs: list[Array], crowded: bool) -> Array:
        with self._lock:
            compiled, idle = self._compile(inputs[0].shape, crowded)
            request = idle.pop() if idle else compiled.create_infer_request()
        with nullcontext() if _has_run.is_set() else _first_run:
            output: Array = request.infer(inputs, share_inputs=True)[0]
            _has_run.set()
        idle.append(request)
        return output

    def close(self) -> None:
        self._compiled.clear()

    def _compile(self, shape: tuple[int, ...], crowded: bool) -> tuple[Any, list[Any]]:
        static = (shape[2], shape[1]) in self._static
        if (key := (static and shape, crowded)) not in self._compiled:
            model = self._model.clone()
            if static:
                model.reshape({0: list(shape)})
            settings = {
                "PERFORMANCE_HINT": "THROUGHPUT" if crowded else "LATENCY",
                "NUM_STREAMS": str(self.workers if crowded else 1),
                "INFERENCE_NUM_THREADS": self.request.threads,
                "INFERENCE_PRECISION_HINT": "f32",  # Otherwise BF16, wherever the CPU has it.
                "ENABLE_CPU_PINNING": False,
                "CPU_RUNTIME_CACHE_CAPACITY": 1000,
            }
            self._compiled[key] = self._core.compile_model(model, "CPU", settings), []
        return self._compiled[key]
