"""Compiles a model's kernels for GPUs that need not be present: MODEL PRECISION BATCH SM..."""

import json
import sys

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from yolo_deploy.benchmarks.latency import timing_source
from yolo_deploy.core.geometry import InputSize, place
from yolo_deploy.runtimes.fused import tiles
from yolo_deploy.runtimes.fused.adapter import letterbox_launch
from yolo_deploy.runtimes.fused.program import Program

TYPES = {
    torch.float16: "fp16",
    torch.float32: "fp32",
    torch.int8: "i8",
    torch.uint8: "u8",
    torch.int32: "i32",
}


def compile_launch(launch, sm):
    signature, constants, aligned = {}, {}, {}
    for at, parameter in enumerate(launch.kernel.params):
        argument = launch.arguments[parameter.name]
        if parameter.is_constexpr or argument is None:
            signature[parameter.name], constants[parameter.name] = "constexpr", argument
        elif torch.is_tensor(argument):
            signature[parameter.name] = "*" + TYPES[argument.dtype]
            if argument.storage_offset() * argument.element_size() % 16 == 0:
                aligned[(at,)] = [["tt.divisibility", 16]]
        else:
            signature[parameter.name] = "fp32" if isinstance(argument, float) else "i32"
    options = {key: value for key, value in launch.arguments.items() if key.startswith("num_")}
    return triton.compile(
        ASTSource(launch.kernel, signature, constants, aligned), GPUTarget("cuda", sm, 32), options
    )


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
    meta = torch.device("meta")
    program = Program(*timing_source(model).graph(precision), meta, native=True)
    images = torch.empty(int(batch), 640, 640, 3, dtype=torch.uint8, device=meta)
    rows, counts = (
        torch.empty(int(batch), 25200, 86, device=meta),
        torch.empty(int(batch), dtype=torch.int32, device=meta),
    )
    launches = [
        letterbox_launch(
            images[0], place((640, 640), InputSize(320, 320), 32, "letterbox"), images[0]
        )
    ]
    for launch in program.launches(images, torch.empty(1, device=meta), rows, counts):
        launches.append(
            launch.tiled({launch.problem: tiles.by_rule(launch.problem, 132)})
            if launch.problem
            else launch
        )
    for launch in {kind_of(launch): launch for launch in launches}.values():
        for sm in map(int, targets):
            kernel = compile_launch(launch, sm)
            features = {
                word: word in kernel.asm["ptx"]
                for word in ("mma", "wgmma", ".s8.s8", "cp.async", "tanh.approx")
            }
            print(
                json.dumps(
                    {
                        "kernel": launch.kernel.__name__,
                        "sm": sm,
                        "problem": launch.problem,
                        "shared": kernel.metadata.shared,
                        **features,
                    }
                )
            )
