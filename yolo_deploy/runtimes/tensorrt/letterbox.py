"""Resizes frames on the GPU with the fused runtime's kernel, which is carried as PTX."""

import ctypes
from collections.abc import Sequence
from pathlib import Path

from yolo_deploy.core.device_frames import DeviceFrame, letterbox_table
from yolo_deploy.core.geometry import Placement
from yolo_deploy.runtimes.tensorrt.cuda import Cuda

PTX = Path(__file__).with_suffix(".ptx")
THREADS = 128
"""Of a block; each takes one pixel."""
_ROW_BYTES = 80
# The kernel's own parameters, then the two scratch areas that Triton adds to every kernel.
PARAMETERS = (*[ctypes.c_void_p] * 2, *[ctypes.c_int32] * 3, *[ctypes.c_void_p] * 2)


class Letterbox:
    """Not thread-safe, and its CUDA context must be current."""

    def __init__(self, cuda: Cuda, most_frames: int) -> None:
        self._cuda = cuda
        self._module = cuda.call("cuModuleLoadData", PTX.read_bytes() + b"\0")
        self._kernel = cuda.call("cuModuleGetFunction", self._module, b"letterbox")
        self._table = int(cuda.call("cuMemAlloc", most_frames * _ROW_BYTES))
        self._copies: list[int] = []

    def __call__(
        self,
        frames: Sequence[DeviceFrame],
        placements: Sequence[Placement],
        out: int,
        value_bytes: int,
    ) -> None:
        cuda, (width, height) = self._cuda, placements[0].padded_wh
        for stream in {frame.stream for frame in frames}:
            cuda.call("cuStreamSynchronize", stream)
        self._free_copies()
        self._rows = letterbox_table([self._reachable(frame) for frame in frames], placements)
        cuda.upload(self._table, self._rows)
        grid, block = (-(-width * height // THREADS), len(frames), 1), (THREADS, 1, 1)
        values = self._table, out, width, width * height, value_bytes, 0, 0
        launch = *grid, *block, 0, cuda.stream, (values, PARAMETERS), 0
        cuda.call("cuLaunchKernel", self._kernel, *launch)

    def _reachable(self, frame: DeviceFrame) -> DeviceFrame:
        """A kernel cannot read another GPU's or context's memory, but a copy can."""
        cuda, (start, size) = self._cuda, frame.span()
        question = cuda.driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_POINTER
        if not int(cuda.driver.cuPointerGetAttribute(question, start)[0]):
            return frame
        self._copies.append(copy := int(cuda.call("cuMemAlloc", size)))
        cuda.call("cuMemcpyAsync", copy, start, size, cuda.stream)
        return frame.copied_to(copy, frame.owner)

    def _free_copies(self) -> None:
        while self._copies:
            self._cuda.call("cuMemFree", self._copies.pop())

    def close(self) -> None:
        self._free_copies()
        self._cuda.call("cuMemFree", self._table)
        self._cuda.call("cuModuleUnload", self._module)
