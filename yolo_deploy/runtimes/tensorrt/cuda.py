"""The few CUDA driver calls that the adapter needs, each one checked."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import numpy as np

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.errors import UnavailableError
from yolo_deploy.core.extras import require


def load_driver() -> Any:
    require("tensorrt", "cuda")
    return import_module("cuda.bindings.driver")


class Cuda:
    """A stream in the app's current context, such as pycuda's, or else in the primary one."""

    def __init__(self, gpu: int) -> None:
        self.driver = load_driver()
        self.call("cuInit", 0)
        self._device = self.call("cuDeviceGet", gpu)
        self._context = self.call("cuCtxGetCurrent")
        self._retained = not int(self._context) or int(self.call("cuCtxGetDevice")) != int(
            self._device
        )
        if self._retained:
            self._context = self.call("cuDevicePrimaryCtxRetain", self._device)
        with self.current():
            self.stream = self.call(
                "cuStreamCreate", int(self.driver.CUstream_flags.CU_STREAM_NON_BLOCKING)
            )

    def call(self, function: str, *arguments: Any) -> Any:
        status, *results = getattr(self.driver, function)(*arguments)
        if int(status):
            raise UnavailableError(f"CUDA's {function} failed: {status.name}")
        return results[0] if results else None

    @contextmanager
    def current(self) -> Iterator[None]:
        """Contexts belong to threads, so a call brings its own, then restores the caller's."""
        self.call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            self.call("cuCtxPopCurrent")

    def wait(self) -> None:
        self.call("cuStreamSynchronize", self.stream)

    def capture(self, enqueue: Callable[[], bool]) -> Any:
        """An executable graph of what `enqueue` launches, or None if it cannot be captured."""
        mode = self.driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        self.call("cuStreamBeginCapture", self.stream, mode)
        try:
            launched = enqueue()
        finally:
            status, graph = self.driver.cuStreamEndCapture(self.stream)
        if int(status):
            return None
        try:
            return self.call("cuGraphInstantiate", graph, 0) if launched else None
        finally:
            self.call("cuGraphDestroy", graph)

    def close(self) -> None:
        with self.current():
            self.call("cuStreamDestroy", self.stream)
        if self._retained:
            self.call("cuDevicePrimaryCtxRelease", self._device)


class Buffer:
    """Device memory with a page-locked twin on the host."""

    def __init__(self, cuda: Cuda, size: int) -> None:
        self._cuda, self.size = cuda, size
        self.address = int(cuda.call("cuMemAlloc", size))
        self._host = int(cuda.call("cuMemHostAlloc", size, 0))

    def view(self, shape: tuple[int, ...], dtype: Any) -> Array:
        return np.ndarray(
            shape, dtype, memoryview((ctypes.c_uint8 * self.size).from_address(self._host))
        )

    def upload(self, size: int) -> None:
        self._cuda.call("cuMemcpyHtoDAsync", self.address, self._host, size, self._cuda.stream)

    def download(self, size: int, start: int = 0) -> None:
        self._cuda.call(
            "cuMemcpyDtoHAsync", self._host + start, self.address + start, size, self._cuda.stream
        )

    def free(self) -> None:
        self._cuda.call("cuMemFree", self.address)
        self._cuda.call("cuMemFreeHost", self._host)
