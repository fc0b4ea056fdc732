"""A CUDA driver without a GPU: host memory, and streams that run only when waited for."""

import ctypes
import inspect
import itertools
import threading

from cuda.bindings import driver as real


class Driver:
    CUstream_flags, CUstreamCaptureMode = real.CUstream_flags, real.CUstreamCaptureMode

    def __init__(self):
        self.live, self.graph_launches = {}, 0
        self._numbers, self._thread, self._captures = itertools.count(100), threading.local(), {}

    def __getattr__(self, name):
        implementation = object.__getattribute__(self, f"_{name}")

        def call(*arguments):
            inspect.signature(getattr(real, name)).bind(*arguments)
            if not name.startswith(("cuInit", "cuDevice", "cuCtx")) and not self._stack():
                return (real.CUresult.CUDA_ERROR_INVALID_CONTEXT, None)
            return real.CUresult.CUDA_SUCCESS, implementation(*arguments)

        return call

    def _stack(self):
        return vars(self._thread).setdefault("stack", [])

    def _new(self, thing):
        self.live[handle := next(self._numbers)] = thing
        return handle

    def _release(self, handle):
        del self.live[handle]

    def _allocate(self, size, _flags=0):
        memory = ctypes.create_string_buffer(b"\xff" * size)
        self.live[ctypes.addressof(memory)] = memory
        return ctypes.addressof(memory)

    def _enqueue(self, stream, work):
        self._captures.get(int(stream), self.live[int(stream)]).append(work)

    def _copy_later(self, target, source, size, stream):
        self._enqueue(stream, lambda: ctypes.memmove(target, source, size))

    _cuMemFree = _cuMemFreeHost = _cuStreamDestroy = _cuGraphDestroy = _cuGraphExecDestroy = (
        _release
    )
    _cuMemAlloc = _cuMemHostAlloc = _allocate
    _cuMemcpyHtoDAsync = _cuMemcpyDtoHAsync = _cuMemcpyDtoDAsync = _copy_later
    _cuMemcpyDtoH = _cuMemcpyHtoD = staticmethod(ctypes.memmove)
    _cuInit = _cuDeviceGet = _cuCtxGetDevice = _cuDevicePrimaryCtxRelease = staticmethod(
        lambda *_: 0
    )
    _cuDevicePrimaryCtxRetain = staticmethod(lambda _: 1)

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
        while self.live.get(stream):
            self.live[stream].pop(0)()

    def _cuMemsetD8Async(self, target, byte, size, stream):
        self._enqueue(stream, lambda: ctypes.memset(target, byte, size))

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
