"""What the fused kernels must cost on an H100, from compiling them. Needs no GPU; times nothing.

A launch's floor is the slower of its arithmetic and its memory traffic, each byte counted once.
"""

import re
from collections.abc import Iterator
from typing import Any

import torch
import triton
from triton.backends.compiler import GPUTarget

from benchmarks.common import Row, record
from yolo_deploy.benchmarks.latency import timing_source
from yolo_deploy.runtimes.fused import tiles
from yolo_deploy.runtimes.fused.launch import Launch
from yolo_deploy.runtimes.fused.machine_code import dump
from yolo_deploy.runtimes.fused.program import Program
from yolo_deploy.runtimes.fused.tiles import Target

CASES = (("yolov5n", 1), ("yolov5n", 32), ("yolov5s", 1), ("yolov5s", 32), ("yolov5l", 32))
H100 = Target(90, 132)
FLOPS_PER_MS, BYTES_PER_MS = 790e9, 3e9


class AbsentGpu:
    """Enough of Triton's driver for it to specialise and compile as it would at a launch."""

    sm = H100.sm

    def get_current_device(self) -> int:
        return self.sm

    def get_current_stream(self, device: int) -> int:
        return 0

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("cuda", self.sm, 32)


def launches(model: str, precision: Any, batch: int) -> Iterator[Launch]:
    """At 640x640, on host memory that is never touched."""
    program = Program(*timing_source(model).graph(precision), torch.device("cpu"), native=True)
    images = torch.empty(batch, 640, 640, 3, dtype=torch.uint8)
    rows = torch.empty(batch, program.rows_in(640, 640), program.info.classes + 6)
    return program.launches(images, torch.empty(1), rows, torch.empty(batch, dtype=torch.int32))


def spilled_bytes(kernel: Any) -> int:
    """For each thread: what did not fit its registers."""
    return int(re.findall(r"STACK:(\d+)", dump(kernel, "-res-usage"))[0])


def row(model: str, batch: int) -> Row:
    costs, kernels = [], {}
    for launch in launches(model, "fp16", batch):
        costs.append(launch.cost())
        kernel = launch.ready(
            lambda p: tiles.by_rule(p, H100), tiles.overlaps(H100, batch)
        ).compile()
        kernels[kernel.hash] = kernel
    floor = sum(max(flops / FLOPS_PER_MS, moved / BYTES_PER_MS) for flops, moved in costs)
    return {
        "Model": model,
        "Batch": batch,
        "Launches": len(costs),
        "Kernels": len(kernels),
        "MB moved": round(sum(moved for _, moved in costs) / 1e6),
        "Floor, ms": round(floor, 2),
        "Most bytes spilled": max(map(spilled_bytes, kernels.values())),
    }


if __name__ == "__main__":
    triton.runtime.driver.set_active(AbsentGpu())
    record("kernels", [row(*case) for case in CASES])
