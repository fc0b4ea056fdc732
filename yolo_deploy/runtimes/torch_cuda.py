"""What the runtimes on PyTorch's CUDA share: plans per shape, graph capture and transfers."""

import threading
from abc import abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from types import SimpleNamespace
from typing import TypeAlias

import torch
from torch import Tensor
from torch.nn import functional

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.candidates import Candidates, from_lists
from yolo_deploy.core.device_frames import DeviceFrame
from yolo_deploy.core.errors import UnavailableError
from yolo_deploy.core.geometry import PAD_GREY, Placement, next_power_of_two
from yolo_deploy.core.metadata import ModelInfo
from yolo_deploy.runtimes.base import GPU_BATCH, GPU_HALVED_FROM, Request, Runtime

Step: TypeAlias = Callable[[], tuple[Tensor, Tensor]]
"""Runs the network: rows `[B, K, 5 + classes]`, passing ones first, and how many passed `[B]`."""

MAX_PLANS = 48
_PER_THREAD_STREAM = 2
_CAPTURING = threading.Lock()
"""PyTorch allows a process one capture at a time."""


@dataclass
class Plan:
    images: Tensor
    threshold: Tensor
    step: Step


class PlannedRuntime(Runtime):
    """Keeps one captured graph for each batch size, rounded up, and padded size."""

    batch, halved_from = GPU_BATCH, GPU_HALVED_FROM
    workers = 2  # One resizes and uploads while the other computes.

    def __init__(self, info: ModelInfo, request: Request) -> None:
        super().__init__(info, request)
        self.device = torch.device(request.device)
        self.on_gpu = request.gpu is not None
        if self.on_gpu and not torch.cuda.is_available():
            raise UnavailableError("this PyTorch has no CUDA support; install a CUDA build")
        if self.on_gpu:
            self._compute, self._upload = (torch.cuda.Stream(self.device) for _ in range(2))
            self._pool = torch.cuda.graph_pool_handle()
        self._plans: OrderedDict[tuple[int, ...], Plan] = OrderedDict()
        self._lock = threading.Lock()

    @abstractmethod
    def prepare(self, images: Tensor, threshold: Tensor) -> Step:
        """The step that reads these two tensors. It may not wait for the device."""

    def candidates(self, rows: Array, counts: list[int], conf: float) -> list[Candidates]:
        return from_lists(rows, counts, conf)

    def letterbox(
        self, frames: Sequence[DeviceFrame], placements: Sequence[Placement], out: Tensor
    ) -> None:
        out[: len(frames)].fill_(PAD_GREY)
        for frame, placement, image in zip(frames, placements, out, strict=False):
            (left, top), (width, height) = placement.offset_xy, placement.resized_wh
            planes = self._tensor(frame).permute(2, 0, 1)[None].float()
            resized = functional.interpolate(planes, (height, width), mode="bilinear")
            image[top : top + height, left : left + width] = resized[0].permute(1, 2, 0) + 0.5

    def allocate(self, shape: tuple[int, ...]) -> Array:
        return torch.empty(shape, dtype=torch.uint8, pin_memory=self.on_gpu).numpy()

    def run(self, batch: Array, conf: float, crowded: bool = False) -> list[Candidates]:
        images = torch.from_numpy(batch)
        if self.on_gpu and crowded:  # Upload beside the run that holds the device.
            with torch.cuda.stream(self._upload):
                images = images.to(self.device, non_blocking=True)
                self._upload.synchronize()
        with self._planned(batch.shape) as plan:
            plan.images[: len(batch)].copy_(images, non_blocking=True)
            return self._finish(plan, len(batch), conf)

    def run_on_gpu(
        self, frames: Sequence[DeviceFrame], placements: Sequence[Placement], conf: float
    ) -> list[Candidates]:
        if not self.on_gpu:
            return super().run_on_gpu(frames, placements, conf)
        with self._planned((len(frames), *placements[0].padded_wh[::-1], 3)) as plan:
            for stream in {frame.stream for frame in frames}:
                self._compute.wait_stream(
                    torch.cuda.ExternalStream(stream, self.device)
                    if stream > _PER_THREAD_STREAM
                    else torch.cuda.default_stream(self.device)
                )
            if torch.cuda.device_count() > 1:
                frames = [self._local(frame) for frame in frames]
            self.letterbox(frames, placements, plan.images)
            return self._finish(plan, len(frames), conf)

    def network_only(self, batch: Array, conf: float, crowded: bool) -> Callable[[], object]:
        self.run(batch, conf)
        with self._planned(batch.shape) as plan:
            step = plan.step

        def once() -> object:
            with self._lock:
                return step()[1].cpu()

        return once

    def close(self) -> None:
        with self._lock:
            self._plans.clear()

    def _bytes(self, frame: DeviceFrame) -> Tensor:
        """The frame's span on our GPU; copied only if it is on another."""
        start, size = frame.span()
        interface = {"data": (start, False), "shape": (size,), "typestr": "|u1", "version": 2}
        return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface)).to(self.device)

    def _local(self, frame: DeviceFrame) -> DeviceFrame:
        held = self._bytes(frame)
        return frame.copied_to(held.data_ptr(), (frame.owner, held))

    def _tensor(self, frame: DeviceFrame) -> Tensor:
        """PyTorch has no negative strides."""
        tensor = self._bytes(frame).as_strided(frame.shape, [abs(step) for step in frame.strides])
        backwards = [axis for axis, step in enumerate(frame.strides) if step < 0]
        return tensor.flip(backwards) if backwards else tensor

    @contextmanager
    def _planned(self, shape: tuple[int, ...]) -> Iterator[Plan]:
        key = (next_power_of_two(shape[0]), *shape[1:])
        # Not in inference mode: PyTorch's state for graphs, which the app's own captures share,
        # could then be changed in that mode only.
        with self._lock, torch.inference_mode(False), torch.no_grad(), ExitStack() as contexts:
            if self.on_gpu:
                contexts.enter_context(torch.cuda.stream(self._compute))
            if key not in self._plans:
                images = torch.full(key, PAD_GREY, dtype=torch.uint8, device=self.device)
                threshold = torch.ones(1, device=self.device)
                with _CAPTURING:
                    step = self.prepare(images, threshold)
                    step = self._capture(step) if self.on_gpu else step
                self._plans[key] = Plan(images, threshold, step)
                if len(self._plans) > MAX_PLANS:
                    self._plans.popitem(last=False)
            self._plans.move_to_end(key)
            yield self._plans[key]

    def _capture(self, step: Step) -> Step:
        """Plans never run at once, so all their graphs draw on one pool of memory."""
        step()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._pool, self._compute, capture_error_mode="thread_local"):
            outputs = step()

        def replay(_keep_alive: Step = step) -> tuple[Tensor, Tensor]:
            graph.replay()
            return outputs

        return replay

    def _finish(self, plan: Plan, images: int, conf: float) -> list[Candidates]:
        plan.threshold.fill_(conf)
        rows, counts = plan.step()
        passed = counts[:images].tolist()
        return self.candidates(rows[:images, : max(passed)].cpu().numpy(), passed, conf)
