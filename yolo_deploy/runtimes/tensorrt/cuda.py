"""The few CUDA driver calls that the adapter needs, each one checked."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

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

    def upload(self, address: int, array: Array) -> None:
        """Like `download`, it needs a contiguous array that lives until the next `wait`."""
        self.call("cuMemcpyHtoDAsync", address, array.ctypes.data, array.nbytes, self.stream)

    def download(self, address: int, array: Array) -> None:
        self.call("cuMemcpyDtoHAsync", array.ctypes.data, address, array.nbytes, self.stream)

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
