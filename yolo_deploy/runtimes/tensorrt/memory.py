"""Host memory that is page-locked, so that the GPU copies to and from it by itself."""

import math
import mmap
import weakref
from collections import defaultdict, deque
from contextlib import suppress
from typing import Any

import numpy as np

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.errors import UnavailableError
from yolo_deploy.core.geometry import next_power_of_two
from yolo_deploy.runtimes.tensorrt.cuda import Cuda


class PinnedPool:
    """For any thread. Locking pages takes milliseconds, so an array's block is used again.

    Python owns the blocks, so an array that outlives the pool is still sound.
    """

    def __init__(self, cuda: Cuda) -> None:
        self._cuda = cuda
        self._blocks: list[mmap.mmap] = []
        self._free: dict[int, deque[mmap.mmap]] = defaultdict(deque)

    def array(self, shape: tuple[int, ...], dtype: Any) -> Array:
        count = math.prod(shape)
        size = next_power_of_two(max(mmap.PAGESIZE, count * np.dtype(dtype).itemsize))
        try:
            block = self._free[size].pop()
        except IndexError:
            block = mmap.mmap(-1, size)
            # Where the system will not lock more pages, copies are only slower.
            with self._cuda.current(), suppress(UnavailableError):
                self._cuda.call("cuMemHostRegister", _address(block), size, 0)
                self._blocks.append(block)
        array = np.ndarray(shape, dtype, block)
        weakref.finalize(array, self._free[size].append, block)
        return array

    def close(self) -> None:
        with self._cuda.current():
            while self._blocks:
                self._cuda.call("cuMemHostUnregister", _address(self._blocks.pop()))
        self._free.clear()


def _address(block: mmap.mmap) -> int:
    return int(np.frombuffer(block, np.uint8).ctypes.data)
