"""TensorRT's API over ONNX Runtime. A "plan" is the graph and its profile.

An execution is three stream operations (download, a host function, upload), so on a GPU the
adapter's real memory, stream and graph capture are all exercised.
"""

import ctypes
import enum
import json
from types import SimpleNamespace

import numpy as np
import onnx
from cuda.bindings.driver import CUhostFn

from yolo_deploy.graph.editor import shape_of
from yolo_deploy.graph.session import open_session
from yolo_deploy.runtimes.tensorrt import cuda

__version__ = "10.3.0"
builds = []
faults = set()
"""Names of calls that should fail."""

NetworkDefinitionCreationFlag = enum.IntEnum("NetworkDefinitionCreationFlag", {"STRONGLY_TYPED": 1})
BuilderFlag = enum.Enum("BuilderFlag", "TF32")
TensorIOMode = enum.Enum("TensorIOMode", "INPUT OUTPUT")
DataType = enum.Enum("DataType", {"FLOAT": 1, "UINT8": 2, "INT32": 6, "HALF": 10})
ExecutionContextAllocationStrategy = enum.Enum("ExecutionContextAllocationStrategy", "USER_MANAGED")


def make_plan(model, profile):
    return b"ftrt" + json.dumps([__version__, profile]).encode() + b"\n" + model


class ILogger:
    Severity = enum.IntEnum("Severity", "INTERNAL_ERROR ERROR WARNING")


class IProgressMonitor:
    pass


class ITimingCache(SimpleNamespace):
    def serialize(self):
        return self.content + b"+"


class IOptimizationProfile:
    def set_shape(self, input, min, opt, max):
        self.shapes = [min, opt, max]


class IBuilderConfig:
    progress_monitor = _profile = None

    def clear_flag(self, flag):
        assert flag is BuilderFlag.TF32

    def add_optimization_profile(self, profile):
        self._profile = profile.shapes
        return 0

    def create_timing_cache(self, serialized_timing_cache):
        return ITimingCache(content=serialized_timing_cache)

    def set_timing_cache(self, cache, ignore_mismatch):
        self._cache = cache
        return set(cache.content) <= set(b"+")

    def get_timing_cache(self):
        return self._cache


class OnnxParser:
    num_errors = 1

    def __init__(self, network, logger):
        self._network = network

    def parse(self, model):
        self._network.model = model
        return "parse" not in faults

    def get_error(self, index):
        return "no importer for Frobnicate"


class Builder:
    def __init__(self, logger):
        self._logger = logger

    def create_network(self, flags):
        assert flags == 2
        return SimpleNamespace()

    def create_builder_config(self):
        return IBuilderConfig()

    def create_optimization_profile(self):
        return IOptimizationProfile()

    def build_serialized_network(self, network, config):
        config.progress_monitor.phase_start("Building", None, 1)
        assert config.progress_monitor.step_complete("Building", 0)
        config.progress_monitor.phase_finish("Building")
        builds.append(config._profile)
        if "build" in faults:
            return self._logger.log(ILogger.Severity.ERROR, "out of workspace")
        return make_plan(network.model, config._profile)


class Runtime:
    def __init__(self, logger):
        self._logger = logger

    def deserialize_cuda_engine(self, serialized_engine):
        header, _, model = serialized_engine.partition(b"\n")
        if not header.startswith(b'ftrt["' + __version__.encode()):
            return self._logger.log(ILogger.Severity.ERROR, "version tag does not match")
        return ICudaEngine(model, json.loads(header[4:])[1])


class ICudaEngine:
    device_memory_size_v2, num_io_tensors = 1024, 0

    def __init__(self, model, profile):
        graph = onnx.load_from_string(model).graph
        self._session, self._profile = open_session(model, "stand-in", 1), profile
        self._inputs = [t.name for t in graph.input]
        self._tensors = {t.name: t for t in (*graph.input, *graph.output)}
        self.num_io_tensors = len(self._tensors)

    def get_tensor_name(self, index):
        return list(self._tensors)[index]

    def get_tensor_mode(self, name):
        return TensorIOMode.INPUT if name in self._inputs else TensorIOMode.OUTPUT

    def get_tensor_dtype(self, name):
        return DataType(self._tensors[name].type.tensor_type.elem_type)

    def get_tensor_shape(self, name):
        return [side if isinstance(side, int) else -1 for side in shape_of(self._tensors[name])]

    def get_tensor_profile_shape(self, name, profile_index):
        return self._profile

    def create_execution_context(self, strategy):
        return None if "context" in faults else IExecutionContext(self)


class IExecutionContext:
    def __init__(self, engine):
        self._engine = engine
        self._driver = cuda.load_driver()
        self._addresses = {}
        self._hosts = {}
        self._callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self._compute)

    def set_device_memory(self, memory, size):
        assert size >= self._engine.device_memory_size_v2

    def set_input_shape(self, name, shape):
        engine = self._engine
        least, _, most = engine._profile or [engine.get_tensor_shape(name)] * 3
        if not all(low <= side <= high for low, side, high in zip(least, shape, most, strict=True)):
            return False
        dtype = onnx.helper.tensor_dtype_to_np_dtype(engine.get_tensor_dtype(name).value)
        inputs = dict(
            zip(engine._inputs, (np.zeros(shape, dtype), np.ones(1, np.float32)), strict=False)
        )
        arrays = [*inputs.values(), *engine._session.run(None, inputs)]
        for tensor, array in zip(engine._tensors, arrays, strict=True):
            if isinstance(self._driver, type(onnx)):  # Capture takes page-locked memory only.
                memory = (ctypes.c_uint8 * array.nbytes).from_address(
                    self._driver.cuMemHostAlloc(array.nbytes, 0)[1]
                )
                array = np.ndarray(array.shape, array.dtype, memory)
            self._hosts[tensor] = array
        return True

    def get_tensor_shape(self, name):
        return self._hosts[name].shape

    def set_tensor_address(self, name, memory):
        self._addresses[name] = memory
        return "address" not in faults

    def execute_async_v3(self, stream_handle):
        self._runs = getattr(self, "_runs", 0) + 1
        if "execute" in faults or ("capture" in faults and self._runs == 2):
            return False
        inputs = self._engine._inputs
        for name in inputs:
            self._driver.cuMemcpyDtoHAsync(
                self._hosts[name].ctypes.data,
                self._addresses[name],
                self._hosts[name].nbytes,
                stream_handle,
            )
        self._driver.cuLaunchHostFunc(
            stream_handle, CUhostFn(ctypes.cast(self._callback, ctypes.c_void_p).value), 0
        )
        for name, host in list(self._hosts.items())[len(inputs) :]:
            self._driver.cuMemcpyHtoDAsync(
                self._addresses[name], host.ctypes.data, host.nbytes, stream_handle
            )
        return True

    def _compute(self, _):
        inputs = self._engine._inputs
        outputs = self._engine._session.run(None, {name: self._hosts[name] for name in inputs})
        for host, output in zip(list(self._hosts.values())[len(inputs) :], outputs, strict=True):
            host[...] = output * 1.05 if "answers" in faults and output.ndim == 3 else output
