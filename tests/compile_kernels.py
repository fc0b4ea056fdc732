"""Compiles a model's kernels for GPUs that need not be present: MODEL PRECISION BATCH SM..."""

import json
import sys

import torch
import triton
from triton.backends.compiler import GPUTarget

from yolo_deploy.benchmarks.latency import timing_source
from yolo_deploy.core.geometry import InputSize, place
from yolo_deploy.runtimes.fused import tiles
from yolo_deploy.runtimes.fused.adapter import letterbox_launch
from yolo_deploy.runtimes.fused.program import Program


class AbsentGpu:
    """Enough of Triton's driver for it to specialise and compile as it would at a launch."""

    sm = 0

    def get_current_device(self):
        return self.sm

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", self.sm, 32)


def kind_of(launch):
    """Launches of one kind take the same branches of their kernel."""
    arguments = launch.arguments
    tensors = [
        (key, getattr(value, "dtype", None))
        for key, value in arguments.items()
        if value is None or torch.is_tensor(value)
    ]
    return (
        launch.kernel.__name__,
        *tensors,
        arguments.get("SIZE"),
        arguments.get("CHANNELS", 0) < arguments.get("BLOCK_K", 0),
    )


if __name__ == "__main__":
    model, precision, batch, *targets = sys.argv[1:]
    host, gpu = torch.device("cpu"), AbsentGpu()
    triton.runtime.driver.set_active(gpu)
    program = Program(*timing_source(model).graph(precision), host, native=True)
    images = torch.empty(int(batch), 640, 640, 3, dtype=torch.uint8, device=host)
    rows = torch.empty(int(batch), 25200, 86, device=host)
    counts = torch.empty(int(batch), dtype=torch.int32, device=host)
    launches = [
        letterbox_launch(
            images[0], place((640, 640), InputSize(320, 320), 32, "letterbox"), images[0]
        )
    ]
    for launch in program.launches(images, torch.empty(1, device=host), rows, counts):
        launches.append(
            launch.tiled({launch.problem: tiles.by_rule(launch.problem, 132)})
            if launch.problem
            else launch
        )
    for launch in {kind_of(launch): launch for launch in launches}.values():
        for gpu.sm in map(int, targets):
            kernel = launch.compile()
            features = {
                word: word in kernel.asm["ptx"]
                for word in ("mma", "wgmma", ".s8.s8", "cp.async", "tanh.approx")
            }
            print(
                json.dumps(
                    {
                        "kernel": launch.kernel.__name__,
                        "sm": gpu.sm,
                        "problem": launch.problem,
                        "shared": kernel.metadata.shared,
                        **features,
                    }
                )
            )
