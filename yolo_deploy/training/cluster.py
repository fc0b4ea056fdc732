"""The processes of one run: one, or as many as `torchrun` started."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

import torch
from torch import Tensor, distributed

from yolo_deploy.core.errors import UnavailableError
from yolo_deploy.runtimes.selection import parse_device

T = TypeVar("T")


@dataclass(frozen=True)
class Cluster:
    device: torch.device
    rank: int = 0
    processes: int = 1

    @property
    def leads(self) -> bool:
        """Whether this process validates and writes the files."""
        return self.rank == 0

    def share(self, value: T) -> T:
        """The leader's value."""
        box = [value]
        if self.processes > 1:
            distributed.broadcast_object_list(box)
        return box[0]

    def mean(self, tensor: Tensor) -> Tensor:
        if self.processes > 1:
            tensor = tensor / self.processes
            distributed.all_reduce(tensor)
        return tensor


@contextmanager
def join(device: str) -> Iterator[Cluster]:
    gpu, processes = parse_device(device), int(os.environ.get("WORLD_SIZE", "1"))
    if gpu is not None and not torch.cuda.is_available():
        raise UnavailableError(
            "this PyTorch has no CUDA support; install a CUDA build or pass --device cpu"
        )
    chosen = torch.device("cpu")
    if gpu is not None:
        chosen = torch.device("cuda", int(os.environ["LOCAL_RANK"]) if processes > 1 else gpu)
        torch.cuda.set_device(chosen)
    if processes == 1:
        yield Cluster(chosen)
        return
    # The others wait while the leader validates, which can take long on a large data set.
    distributed.init_process_group("gloo" if gpu is None else "nccl", timeout=timedelta(hours=3))
    try:
        yield Cluster(chosen, distributed.get_rank(), processes)
    finally:
        distributed.destroy_process_group()
