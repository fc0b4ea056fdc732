"""Time for each layer, beside its floor: the slower of its arithmetic and its memory traffic."""

import json
import math
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from yolo_deploy.benchmarks.latency import Record
from yolo_deploy.core.arrays import Array
from yolo_deploy.core.errors import InputError
from yolo_deploy.core.timing import take_turn
from yolo_deploy.detector import Detector
from yolo_deploy.graph.lowering import logit_threshold
from yolo_deploy.graph.session import open_session
from yolo_deploy.runtimes.onnxruntime import OnnxCpu

_RUNS = 10


class Layer(NamedTuple):
    name: str
    kind: str
    ms: float
    flops: float
    bytes: float


def profile(detector: Detector, frame: Array, batch: int) -> list[Record]:
    runtime = detector.pipeline.runtime
    image = detector.pipeline.viewer((frame.shape[1], frame.shape[0]))[0][0].placement.apply(frame)
    conf = detector.pipeline.selection.floor
    if detector.runtime == "native":
        layers, (flops_per_ms, bytes_per_ms) = _native_layers(runtime, image), _cpu_peaks()
    elif isinstance(runtime, OnnxCpu):
        layers, (flops_per_ms, bytes_per_ms) = _onnx_layers(runtime, image, conf), _cpu_peaks()
    elif detector.runtime == "fused" and detector.device != "cpu":
        layers = _fused_layers(runtime, image, batch, conf)
        (flops_per_ms, bytes_per_ms) = _gpu_peaks(detector.device)
    else:
        raise InputError(
            "--profile needs --runtime native or onnxruntime on a CPU, or fused on a GPU"
        )
    return [
        {"layer": layer.name, "kind": layer.kind, "ms": round(layer.ms, 4)}
        | {"floor_ms": round(max(layer.flops / flops_per_ms, layer.bytes / bytes_per_ms), 4)}
        for layer in layers
    ]


def _native_layers(runtime: Any, image: Array) -> list[Layer]:
    from yolo_deploy.runtimes.native.packing import aligned

    program, plan, runs = runtime.program, runtime.plan(*image.shape[:2], runtime.threads), []
    workspace = aligned((plan.bytes,), np.uint8)
    for _ in range(_RUNS):
        plan.layout.feed(workspace, image)
        began = time.perf_counter()
        cycles = runtime.team.run(plan, workspace)
        runs.append(cycles / cycles.sum() * 1000 * (time.perf_counter() - began))
    return [
        _native_layer(program, at, image.size // 3, ms) for at, ms in enumerate(np.median(runs, 0))
    ]


def _native_layer(program: Any, at: int, pixels: int, ms: float) -> Layer:
    network, step = program.layers, program.layers.steps[at]
    cells = {name: pixels // network.shrink[name] ** 2 for name in network.touched(step)}
    moved = sum(cells[m] * network.channels[m] * program.storage.size(m) for m in cells)
    if (packed := program.packed.get(at)) is None:
        return Layer(f"{at}: {step.size}x{step.size}", "pool", ms, 0, moved)
    (_, depth, size, _), tiling = step.weight.shape, packed.tiling
    filters = sum(count for _, count in step.outputs)
    products = (tiling.points / tiling.side if tiling else size) ** 2
    flops = 2 * cells[step.outputs[0][0]] * filters * depth * products
    flops /= 4 if packed.variant.integer else 1  # One instruction takes four bytes to a lane.
    title = f"{at}: {depth} to {filters} by {size}x{size}/{step.stride}"
    kind = "winograd" if tiling else "direct"
    return Layer(title, kind, ms, flops, moved + packed.weights.nbytes)


def _onnx_layers(runtime: OnnxCpu, image: Array, conf: float) -> list[Layer]:
    with tempfile.TemporaryDirectory() as folder:
        session = open_session(
            runtime.model, "the model", runtime.request.threads, profile=Path(folder, "trace")
        )
        inputs = image[None].repeat(runtime.batch, 0), logit_threshold(conf)
        for _ in range(_RUNS):
            session.run(
                None, dict(zip((i.name for i in session.get_inputs()), inputs, strict=False))
            )
        events = json.loads(Path(session.end_profiling()).read_text(encoding="utf-8"))
    runs = defaultdict(list)
    for event in events:
        if event["name"].endswith("_kernel_time"):
            runs[event["name"].removesuffix("_kernel_time").removesuffix("_nchwc")].append(event)
    layers = []
    for name, samples in runs.items():
        facts, flops = samples[0]["args"], 0
        shapes = [
            next(iter(entry.values()))
            for entry in facts["input_type_shape"] + facts["output_type_shape"]
        ]
        if facts["op_name"] in ("Conv", "FusedConv") and len(shapes) > 2:
            flops = 2 * math.prod(shapes[-1]) * math.prod(shapes[1][1:])
        moved = sum(int(facts[key]) for key in ("activation_size", "parameter_size", "output_size"))
        layers.append(
            Layer(
                name,
                facts["op_name"],
                float(np.median([e["dur"] for e in samples])) / 1000,
                flops,
                moved,
            )
        )
    return layers


def _best_ms(call: Callable[[], object]) -> float:
    return min(take_turn(call) + take_turn(call))


def _cpu_peaks() -> tuple[float, float]:
    """A large matrix product, and a copy of a feature map's size, which stays in cache."""
    square = np.random.default_rng(0).random((1536, 1536), np.float32)
    source, target = square[:512], square[512:1024].copy()
    return 2 * 1536**3 / _best_ms(lambda: square @ square), 2 * source.nbytes / _best_ms(
        lambda: np.copyto(target, source)
    )


def _fused_layers(runtime: Any, image: Array, batch: int, conf: float) -> list[Layer]:
    import torch

    from yolo_deploy.runtimes.fused.tuning import milliseconds

    images = torch.from_numpy(image).to(runtime.device).expand(batch, -1, -1, -1).contiguous()
    layers = []
    for at, launch in enumerate(runtime.launches(images, conf)):

        def once(launch: Any = launch) -> None:
            if "counts" in launch.arguments:
                launch.arguments["counts"].zero_()
            launch()

        torch.cuda.synchronize(runtime.device)
        with torch.cuda.device(runtime.device):
            ms = milliseconds(once)
        layers.append(
            Layer(f"{at}: {launch.problem or ''}", launch.kernel.__name__, ms, *launch.cost())
        )
    return layers


def _gpu_peaks(device: str) -> tuple[float, float]:
    import torch
    import triton

    square = torch.randn(8192, 8192, device=device, dtype=torch.float16)
    product, copy = (
        triton.testing.do_bench(call, return_mode="median")
        for call in (lambda: square @ square, square.clone)
    )
    return 2 * 8192**3 / product, 4 * square.numel() / copy
