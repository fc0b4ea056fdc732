"""What an adapter must do: take a padded batch and return candidates."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.candidates import Candidates
from yolo_deploy.core.device_frames import DeviceFrame
from yolo_deploy.core.errors import UnavailableError
from yolo_deploy.core.geometry import InputSize, Placement, place
from yolo_deploy.core.metadata import ModelInfo, Precision

GPU_BATCH = 32
GPU_HALVED_FROM = 16


@dataclass(frozen=True)
class Request:
    gpu: int | None
    """None for the CPU."""
    precision: Precision
    threads: int
    size: InputSize | None = None
    """None for the model's own."""

    @property
    def device(self) -> str:
        return "cpu" if self.gpu is None else f"cuda:{self.gpu}"

    def usual_wh(self, info: ModelInfo) -> tuple[int, int]:
        """The padded size of a 16:9 frame."""
        size = info.size if info.fixed_size else self.size or info.size
        size.check_stride(1 if info.fixed_size else info.stride)
        return place((16, 9), size, info.stride, info.resize).padded_wh


class Runtime(ABC):
    """Every method may be called from any thread."""

    name: ClassVar[str]
    batch = 1
    """The most images to give one `run`."""
    workers = 1
    """How many runs are worth having under way at once."""
    halved_from = sys.maxsize
    """A lone call this large runs in parts, so that the host's work overlaps the device's."""

    def __init__(self, info: ModelInfo, request: Request) -> None:
        self.info, self.request = info, request

    @abstractmethod
    def run(self, batch: Array, conf: float, crowded: bool = False) -> list[Candidates]:
        """At least every candidate scoring above `conf`, for uint8 BGR `[B, H, W, 3]`.

        `crowded` says that other runs are under way, so this one should keep to one core.
        """

    def run_on_gpu(
        self, frames: Sequence[DeviceFrame], placements: Sequence[Placement], conf: float
    ) -> list[Candidates]:
        """`run`, for frames in GPU memory whose placements share a padded size."""
        raise UnavailableError(
            f"the {self.name} runtime on {self.request.device} takes frames in host memory only"
        )

    def network_only(self, batch: Array, conf: float, crowded: bool) -> Callable[[], object]:
        """For timing: a call that runs the network on `batch`, which is already on the device."""
        return lambda: self.run(batch, conf, crowded)

    def allocate(self, shape: tuple[int, ...]) -> Array:
        """Memory for a batch; page-locked where that speeds up the upload."""
        return np.empty(shape, np.uint8)

    @abstractmethod
    def close(self) -> None: ...

    def __str__(self) -> str:
        return f"{self.name} on {self.request.device}, {self.request.precision}"


def padded_to(batch: Array, count: int | None) -> Array:
    """For a graph or profile that takes no fewer than `count` images."""
    missing = (count or 0) - len(batch)
    return np.concatenate([batch, batch[:1].repeat(missing, 0)]) if missing > 0 else batch
