"""`torch.cuda` over host memory, so that the runtimes' GPU branches run without a GPU.

Each call is held to the real function's signature. As on a GPU, a captured graph does nothing until
it is replayed, and then runs only what was recorded, on the same memory.
"""

import inspect
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests.cuda_stand_in import bytes_at
from yolo_deploy.core import machine
from yolo_deploy.runtimes.base import Request
from yolo_deploy.runtimes.fused.launch import Launch


class Graph(TorchDispatchMode):
    replays = 0

    def __init__(self):
        super().__init__()
        self.work = []

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        assert operator is not torch.ops.aten._local_scalar_dense.default, "waited during capture"
        results = operator(*arguments, **keywords or {})

        def again():
            fresh = operator(*arguments, **keywords or {})
            for old, new in zip(tree_leaves(results), tree_leaves(fresh), strict=True):
                if torch.is_tensor(old) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)

        self.work.append(again)
        return results

    @torch.no_grad()
    def replay(self):
        Graph.replays += 1
        for work in self.work:
            work()


class Stream:
    def __init__(self, handle=0):
        self.handle = handle

    def synchronize(self):
        pass

    def wait_stream(self, stream):
        awaited.append(stream.handle)


awaited = []
"""The handles of the streams that were waited for."""


def install(patch, gpus=1):
    empty, as_tensor, launch = torch.empty, torch.as_tensor, Launch.__call__

    @contextmanager
    def capture(graph, *_, **__):
        Launch.__call__ = lambda self: graph.work.append(lambda: launch(self))
        try:
            with graph:
                yield
        finally:
            Launch.__call__ = launch

    def wrap(data, **keywords):
        if (interface := getattr(data, "__cuda_array_interface__", None)) is None:
            return as_tensor(data, **keywords)
        return torch.from_numpy(bytes_at(interface["data"][0], *interface["shape"]))

    properties = SimpleNamespace(major=8, minor=6, multi_processor_count=1)
    functions = {
        "is_available": lambda: True,
        "device_count": lambda: gpus,
        "get_device_properties": lambda _: properties,
        "current_stream": lambda _: Stream(),
        "graph_pool_handle": object,
        "Stream": lambda _: Stream(),
        "ExternalStream": lambda handle, _: Stream(handle),
        "default_stream": lambda _: Stream(1),
        "stream": nullcontext,
        "device": nullcontext,
        "CUDAGraph": Graph,
        "graph": capture,
    }
    for name, function in functions.items():
        patch.setattr(torch.cuda, name, _held_to(getattr(torch.cuda, name), function))
    patch.setattr(torch, "empty", lambda *a, pin_memory=False, **k: empty(*a, **k))
    patch.setattr(torch, "as_tensor", wrap)
    patch.setattr(Request, "device", "cpu")
    patch.setattr(machine, "gpus", lambda: (machine.Gpu("Stand-in GPU", 86),) * gpus)
    awaited.clear()


def _held_to(real, function):
    def call(*arguments, **keywords):
        inspect.signature(real).bind(*arguments, **keywords)
        return function(*arguments, **keywords)

    return call
