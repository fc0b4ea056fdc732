"""From a graph to a plan: one strongly typed path for every version, with no precision flags."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from yolo_deploy.core.errors import InputError, UnavailableError
from yolo_deploy.core.files import cache_dir, write_file
from yolo_deploy.core.geometry import InputSize
from yolo_deploy.core.metadata import ModelInfo
from yolo_deploy.core.progress import Update, progress_bar
from yolo_deploy.graph.editor import Graph, shape_of
from yolo_deploy.graph.layouts import suppress as suppress_in_graph
from yolo_deploy.graph.lowering import best_k
from yolo_deploy.graph.passes import fix_shape, takes_pixels
from yolo_deploy.graph.precision import integer_ops
from yolo_deploy.runtimes.base import GPU_BATCH
from yolo_deploy.runtimes.tensorrt.library import RTX, Library

RTX_TARGETS = (75, 80, 86, 89, 120, 121)


@dataclass(frozen=True)
class BatchRange:
    least: int = 1
    usual: int = 1
    most: int = GPU_BATCH


def parse_arch(text: str) -> int:
    """`sm86`, `sm_86`, `86` or `8.6`."""
    if not (match := re.fullmatch(r"(?:sm_?)?(\d{1,2})\.?(\d)", text.strip().lower())):
        raise InputError(f"--gpu-arch {text!r} is not an architecture such as sm86")
    if (sm := int(match[1] + match[2])) not in RTX_TARGETS:
        raise InputError(
            "without a GPU, engines can be built only for "
            f"{', '.join(f'sm{t}' for t in RTX_TARGETS)}. "
            f"For sm{sm}, export to ONNX here, then run this on "
            "the device, which needs no PyTorch: "
            "yolo-deploy export MODEL.onnx --fmt trt"
        )
    return sm


def engine_graph(graph: Graph, info: ModelInfo) -> Graph:
    """The graph as TensorRT gets it: every output has a shape that the input's decides."""
    if refused := integer_ops(graph):
        raise UnavailableError(
            f"TensorRT cannot take {', '.join(refused)}; start from the float model"
        )
    if info.probe and info.probe.target != "tensorrt":
        raise UnavailableError(
            f"this INT8 model was made for {info.probe.target}, "
            "whose uint8 QuantizeLinear TensorRT "
            "cannot take; export the float model with --fmt trt --precision int8"
        )
    graph = graph.copy()
    if info.layout == "fast":
        best_k(graph, info)
        fix_shape(graph, info.fixed_batch, None)
    elif info.baked_nms:
        max_det = int(shape_of(graph.outputs[0])[1])
        suppress_in_graph(graph, info.classes, *info.baked_nms, max_det, static=True)
    return graph


def build_plan(
    library: Library,
    graph: Graph,
    info: ModelInfo,
    batch: BatchRange,
    sm: int,
    offline: bool = False,
) -> bytes:
    """`offline` builds for `sm` with no GPU present, which only TensorRT-RTX can do."""
    trt, checked, graph = library.api, library.checked, engine_graph(graph, info)
    builder = checked(trt.Builder(library.logger), "create a builder")
    strongly_typed = 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    network = checked(builder.create_network(flags=strongly_typed), "create a network")
    parser = trt.OnnxParser(network, library.logger)
    if not parser.parse(model=graph.to_model().SerializeToString()):
        reasons = [str(parser.get_error(index=at)) for at in range(min(3, parser.num_errors))]
        raise UnavailableError(f"{library} cannot take this graph: {'; '.join(reasons)[:800]}")

    config = checked(builder.create_builder_config(), "create a configuration")
    config.clear_flag(
        flag=trt.BuilderFlag.TF32
    )  # On by default, and not the FP32 that was asked for.
    if offline:
        config.num_compute_capabilities = 1
        checked(
            config.set_compute_capability(getattr(trt.ComputeCapability, f"SM{sm}"), 0),
            f"target sm{sm}",
        )
    if info.fixed_batch:
        batch = BatchRange(*[info.fixed_batch] * 3)
    largest = info.size.largest_wh(info.stride)
    smallest = largest if info.fixed_size else (info.stride, info.stride)
    shapes = [
        (count, height, width, 3) if takes_pixels(graph) else (count, 3, height, width)
        for count, (width, height) in (
            (batch.least, smallest),
            (batch.usual, largest),
            (batch.most, largest),
        )
    ]
    if not all(isinstance(side, int) for side in shape_of(graph.inputs[0])):
        profile = checked(builder.create_optimization_profile(), "create a profile")
        profile.set_shape(input=graph.inputs[0].name, min=shapes[0], opt=shapes[1], max=shapes[2])
        checked(config.add_optimization_profile(profile=profile) >= 0, "accept the profile")

    # TensorRT-RTX times its kernels on the device at load, and keeps no timing cache.
    timings = cache_dir("timings") / f"{library.version}-sm{sm}.cache"
    if library.flavour != RTX:
        stored = timings.read_bytes() if timings.is_file() else b""
        for content in dict.fromkeys((stored, b"")):  # A damaged or foreign cache starts afresh.
            cache = config.create_timing_cache(serialized_timing_cache=content)
            if cache is not None and config.set_timing_cache(cache=cache, ignore_mismatch=False):
                break
    with progress_bar() as update:
        config.progress_monitor = monitor = _monitor(trt, update)
        plan = builder.build_serialized_network(network=network, config=config)
    if monitor.interrupted:
        raise KeyboardInterrupt
    checked(plan, "build the engine")
    if library.flavour != RTX and (cache := config.get_timing_cache()) is not None:
        with suppress(OSError):
            write_file(timings, bytes(cache.serialize()))
    return bytes(plan)


def sized(info: ModelInfo, size: InputSize | None) -> ModelInfo:
    """The description of an engine for inputs up to `size`."""
    return (
        info if size is None or info.fixed_size else replace(info, size=size, fixed_size=size.exact)
    )


def _monitor(trt: Any, update: Update) -> Any:
    class Monitor(trt.IProgressMonitor):  # type: ignore[misc]
        interrupted = False

        def __init__(self) -> None:
            super().__init__()
            self.steps: dict[str, int] = {}

        def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
            self.steps[phase_name] = num_steps

        def step_complete(self, phase_name: str, step: int) -> bool:
            try:
                update(phase_name, step + 1, self.steps.get(phase_name))
            except KeyboardInterrupt:  # TensorRT would swallow it.
                self.interrupted = True
            return not self.interrupted

        def phase_finish(self, phase_name: str) -> None:
            self.steps.pop(phase_name, None)

    return Monitor()
