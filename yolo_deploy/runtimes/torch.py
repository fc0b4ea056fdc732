"""The PyTorch reference as a runtime: channels-last, and under CUDA graphs on a GPU."""

import torch
from torch import Tensor

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.candidates import BEST_K, Candidates, from_rows
from yolo_deploy.core.errors import UnavailableError
from yolo_deploy.models.decode import decode, to_input
from yolo_deploy.models.fuse import fused
from yolo_deploy.models.network import Model
from yolo_deploy.runtimes.base import Request, Runtime
from yolo_deploy.runtimes.source import Source
from yolo_deploy.runtimes.torch_cuda import PlannedRuntime, Step


def load(source: Source, request: Request) -> Runtime:
    if source.model is None or request.precision == "int8":
        raise UnavailableError(
            f"{source.label}: the torch runtime runs checkpoints, in fp32 or fp16"
        )
    return (TorchCpu if request.gpu is None else TorchPlanned)(source.model, request)


class _Predictor:
    def __init__(self, model: Model, request: Request) -> None:
        self.head = model.head
        self.dtype = torch.float16 if request.precision == "fp16" else torch.float32
        self.network = fused(model.network).to(request.device, self.dtype)
        self.network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def __call__(self, images: Tensor) -> Tensor:
        return decode(self.network(to_input(images, self.dtype)), self.head)


class TorchCpu(Runtime):
    """Uses PyTorch's own thread count, which is global and so not ours to set."""

    name = "torch"

    def __init__(self, model: Model, request: Request) -> None:
        super().__init__(model.info, request)
        self._predict = _Predictor(model, request)

    @torch.inference_mode()
    def run(self, batch: Array, conf: float, crowded: bool = False) -> list[Candidates]:
        return [from_rows(rows, conf) for rows in self._predict(torch.from_numpy(batch)).numpy()]

    def close(self) -> None:
        del self._predict


class TorchPlanned(PlannedRuntime):
    name = "torch"

    def __init__(self, model: Model, request: Request) -> None:
        super().__init__(model.info, request)
        self._predict = _Predictor(model, request)
        if self.on_gpu:
            torch.cuda.current_stream(self.device).synchronize()

    def prepare(self, images: Tensor, threshold: Tensor) -> Step:
        def step() -> tuple[Tensor, Tensor]:
            with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
                return best_rows(self._predict(images), threshold)

        return step


def best_rows(rows: Tensor, threshold: Tensor) -> tuple[Tensor, Tensor]:
    """NaN ranks first and counts as passing, so that it is noticed."""
    scores = rows[..., 4] * rows[..., 5:].amax(2)
    best = scores.topk(min(BEST_K, rows.shape[1])).indices
    return rows.take_along_dim(best[..., None], 1), (~(scores <= threshold)).sum(1)
