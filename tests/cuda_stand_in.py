"""A CUDA driver without a GPU: host memory, and streams that run only when waited for."""

import ctypes
import inspect
import itertools
import re
import threading

import numpy as np
from cuda.bindings import driver as real

from yolo_deploy.core.device_frames import DEFAULT_STREAM


def bytes_at(address, size):
    return np.frombuffer((ctypes.c_uint8 * size).from_address(address), np.uint8)


def parameter_types(ptx):
    """The width of each of a kernel's parameters, as a ctypes type."""
    entry = re.search(r"\.entry \w+\((.*?)\)", ptx, re.DOTALL)[1]
    return [
        ctypes.c_uint8 * 128
        if "[128]" in line
        else ctypes.c_uint64
        if "64 " in line
        else ctypes.c_uint32
        for line in entry.split(",")
    ]


class Driver:
    CUstream_flags, CUstreamCaptureMode = real.CUstream_flags, real.CUstreamCaptureMode
    CUpointer_attribute = real.CUpointer_attribute

    def __init__(self):
        self.live, self.graph_launches, self.downloaded = {}, 0, 0
        self.default_stream, self.foreign = [], range(0)
        self._numbers, self._thread, self._captures = itertools.count(100), threading.local(), {}

    def __getattr__(self, name):
        implementation = object.__getattribute__(self, f"_{name}")

        def call(*arguments):
            inspect.signature(getattr(real, name)).bind(*arguments)
            if self.lacks_context(name):
                return (real.CUresult.CUDA_ERROR_INVALID_CONTEXT, None)
            if name == "cuPointerGetAttribute" and arguments[1] in self.foreign:
                return (real.CUresult.CUDA_ERROR_INVALID_VALUE, None)
            return real.CUresult.CUDA_SUCCESS, implementation(*arguments)

        return call

    def lacks_context(self, name):
        return (
            name.startswith(("cuMem", "cuStream", "cuGraph", "cuModule", "cuLaunch"))
            and not self._stack()
        )

    def _stack(self):
        return vars(self._thread).setdefault("stack", [])

    def _new(self, thing):
        self.live[handle := next(self._numbers)] = thing
        return handle

    def _release(self, handle):
        del self.live[handle]

    def _queue(self, stream):
        return self.default_stream if int(stream) <= DEFAULT_STREAM else self.live[int(stream)]

    def _enqueue(self, stream, work):
        self._captures.get(int(stream), self._queue(stream)).append(work)

    def _cuMemAlloc(self, size):
        memory = ctypes.create_string_buffer(b"\xff" * size)
        self.live[ctypes.addressof(memory)] = memory
        return ctypes.addressof(memory)

    def _cuMemHostRegister(self, address, size, _flags):
        assert address not in self.live
        self.live[address] = size

    _cuMemFree = _cuMemHostUnregister = _cuModuleUnload = _release
    _cuStreamDestroy = _cuGraphDestroy = _cuGraphExecDestroy = _release

    def _cuMemcpyHtoDAsync(self, target, source, size, stream):
        self._enqueue(stream, lambda: ctypes.memmove(target, source, size))

    _cuMemcpyAsync = _cuMemcpyHtoDAsync

    def _cuPointerGetAttribute(self, _attribute, pointer):
        return pointer

    def _cuMemcpyDtoHAsync(self, target, source, size, stream):
        self.downloaded += size
        self._cuMemcpyHtoDAsync(target, source, size, stream)

    def _cuMemcpyHtoD(self, target, source, size):
        ctypes.memmove(target, source, size)

    def _cuMemsetD8Async(self, target, byte, size, stream):
        self._enqueue(stream, lambda: ctypes.memset(target, byte, size))

    def _cuInit(self, _flags):
        pass

    _cuDevicePrimaryCtxRelease = _cuInit

    def _cuDeviceGet(self, _ordinal):
        return 0

    def _cuCtxGetDevice(self):
        return 0

    def _cuDevicePrimaryCtxRetain(self, _device):
        return 1

    def _cuCtxGetCurrent(self):
        return self._stack()[-1] if self._stack() else 0

    def _cuCtxPushCurrent(self, context):
        self._stack().append(context)

    def _cuCtxPopCurrent(self):
        return self._stack().pop()

    def _cuStreamCreate(self, _flags):
        return self._new([])

    def _cuStreamSynchronize(self, stream):
        assert stream not in self._captures
        while queue := self._queue(stream):
            queue.pop(0)()

    def _cuLaunchHostFunc(self, stream, function, _data):
        self._enqueue(stream, lambda: ctypes.CFUNCTYPE(None, ctypes.c_void_p)(int(function))(None))

    def _cuStreamBeginCapture(self, stream, _mode):
        self._captures[stream] = []

    def _cuStreamEndCapture(self, stream):
        return self._new(self._captures.pop(stream))

    def _cuGraphInstantiate(self, graph, _flags):
        return self._new(self.live[graph])

    def _cuGraphLaunch(self, graph, stream):
        self.graph_launches += 1
        self.live[stream].extend(self.live[graph])

    def _cuModuleLoadData(self, image):
        return self._new(ctypes.string_at(image).decode(errors="replace"))

    def _cuModuleGetFunction(self, module, _name):
        return module

    def _cuLaunchKernel(self, kernel, x, y, z, threads, high, deep, _shared, stream, values, _more):
        """Only the letterbox kernel is launched so. Its source runs, in Triton's interpreter."""
        import torch

        from yolo_deploy.runtimes.fused.letterbox_kernel import letterbox

        ptx, types = self.live[kernel], parameter_types(self.live[kernel])
        if isinstance(values, int):
            places = (ctypes.c_void_p * len(types)).from_address(values)
            values = [kind.from_address(at).value for kind, at in zip(types, places, strict=True)]
        else:
            values, given = values
            assert [*map(ctypes.sizeof, given)] == [*map(ctypes.sizeof, types)]
        assert f".reqntid {threads}\n" in ptx
        assert (z, high, deep) == (1, 1, 1)
        table, out = (torch.from_numpy(bytes_at(address, 8)) for address in values[:2])
        block = 1 << (x * threads - 1).bit_length()  # The interpreter pays for each block.
        assert x * threads >= values[3]
        arguments = table.view(torch.int64), out, *values[2:5], block

        def run():
            addresses = bytes_at(values[0], 80 * y).view(np.int64)[::10].tolist()
            assert not any(address in self.foreign for address in addresses)
            letterbox[1, y](*arguments)

        self._enqueue(stream, run)
