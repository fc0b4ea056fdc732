"""A loaded engine: its buffers, and an execution context and CUDA graph for each input shape."""

import math
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from yolo_deploy.core.errors import InputError
from yolo_deploy.runtimes.tensorrt.cuda import Cuda
from yolo_deploy.runtimes.tensorrt.library import Library

MAX_BINDINGS = 24
_DTYPES = {
    "FLOAT": np.float32,
    "HALF": np.float16,
    "UINT8": np.uint8,
    "INT32": np.int32,
    "INT64": np.int64,
}
Shape = tuple[int, ...]


class Buffer(NamedTuple):
    address: int
    size: int


@dataclass
class Binding:
    context: Any
    shapes: dict[str, Shape]
    graph: Any = None
    runs: int = 0


class Engine:
    """Not thread-safe, and its CUDA context must be current."""

    def __init__(self, library: Library, cuda: Cuda, plan: bytes) -> None:
        self._library, self._cuda, trt = library, cuda, library.api
        self._runtime = library.checked(trt.Runtime(library.logger), "start")
        self._engine = library.checked(
            self._runtime.deserialize_cuda_engine(plan), "load the engine"
        )
        names: list[str] = [
            self._engine.get_tensor_name(index=at) for at in range(self._engine.num_io_tensors)
        ]
        self.inputs = [
            n for n in names if self._engine.get_tensor_mode(name=n) == trt.TensorIOMode.INPUT
        ]
        self.outputs = [name for name in names if name not in self.inputs]
        kinds = {name: self._engine.get_tensor_dtype(name=name).name for name in names}
        if unknown := set(kinds.values()) - _DTYPES.keys():
            raise InputError(f"the engine has tensors of type {', '.join(unknown)}")
        self.dtypes = {name: np.dtype(_DTYPES[kind]) for name, kind in kinds.items()}
        declared = tuple(self._engine.get_tensor_shape(name=self.inputs[0]))
        limits = (
            [declared] * 3
            if -1 not in declared
            else self._engine.get_tensor_profile_shape(self.inputs[0], 0)
        )
        self.least, self.usual, self.most = (tuple(shape) for shape in limits)
        # One scratch area serves every context, since they never run at once.
        self._scratch_bytes = max(1, self._engine.device_memory_size_v2)
        self._scratch = int(cuda.call("cuMemAlloc", self._scratch_bytes))
        self.buffers: dict[str, Buffer] = {}
        self._bindings: OrderedDict[Shape, Binding] = OrderedDict()

    def bind(self, shape: Shape) -> Binding:
        if shape not in self._bindings:
            binding = self._new_binding(shape)
            while len(self._bindings) >= MAX_BINDINGS:
                self._forget_oldest()
            self._bindings[shape] = binding
        self._bindings.move_to_end(shape)
        return self._bindings[shape]

    def execute(self, binding: Binding) -> None:
        """The first run of a shape is plain, as capture requires; the second is captured."""

        def enqueue() -> bool:
            return bool(binding.context.execute_async_v3(stream_handle=int(self._cuda.stream)))

        binding.runs += 1
        if binding.runs == 2:
            binding.graph = self._cuda.capture(enqueue)
        if binding.graph is None:
            self._library.checked(enqueue(), "run the engine")
        else:
            self._cuda.call("cuGraphLaunch", binding.graph, self._cuda.stream)

    def close(self) -> None:
        while self._bindings:
            self._forget_oldest()
        while self.buffers:
            self._cuda.call("cuMemFree", self.buffers.popitem()[1].address)
        self._cuda.call("cuMemFree", self._scratch)
        self._engine = self._runtime = None

    def _new_binding(self, shape: Shape) -> Binding:
        checked, trt = self._library.checked, self._library.api
        strategy = trt.ExecutionContextAllocationStrategy.USER_MANAGED
        context = checked(
            self._engine.create_execution_context(strategy=strategy), "create a context"
        )
        context.set_device_memory(memory=self._scratch, size=self._scratch_bytes)
        checked(
            context.set_input_shape(name=self.inputs[0], shape=shape), f"take an input of {shape}"
        )
        shapes = {name: tuple(context.get_tensor_shape(name=name)) for name in self.dtypes}
        for name, sides in shapes.items():
            if min(sides, default=0) < 0:
                raise InputError(
                    f"the size of the engine's {name} depends on its data, which is not supported"
                )
            size = max(1, math.prod(sides)) * self.dtypes[name].itemsize
            if name not in self.buffers or self.buffers[name].size < size:
                while self._bindings:  # They hold the old address.
                    self._forget_oldest()
                if name in self.buffers:
                    self._cuda.call("cuMemFree", self.buffers.pop(name).address)
                self.buffers[name] = Buffer(int(self._cuda.call("cuMemAlloc", size)), size)
            checked(
                context.set_tensor_address(name=name, memory=self.buffers[name].address),
                f"bind {name}",
            )
        return Binding(context, shapes)

    def _forget_oldest(self) -> None:
        if (graph := self._bindings.popitem(last=False)[1].graph) is not None:
            self._cuda.call("cuGraphExecDestroy", graph)
