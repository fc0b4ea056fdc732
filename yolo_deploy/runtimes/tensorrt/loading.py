"""Opens an engine file, or builds an engine for a graph once and keeps it in the user's cache."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import filelock

from yolo_deploy.core import machine
from yolo_deploy.core.arrays import Array
from yolo_deploy.core.compare import Difference
from yolo_deploy.core.errors import InputError, UnavailableError
from yolo_deploy.core.files import cache_dir
from yolo_deploy.core.metadata import EngineInfo, ModelInfo
from yolo_deploy.graph.editor import Graph
from yolo_deploy.graph.passes import feed_pixels
from yolo_deploy.runtimes.base import Request, Runtime
from yolo_deploy.runtimes.crosscheck import crosscheck, scenes
from yolo_deploy.runtimes.source import Source
from yolo_deploy.runtimes.tensorrt import library as libraries
from yolo_deploy.runtimes.tensorrt.adapter import TensorRT
from yolo_deploy.runtimes.tensorrt.build import BatchRange, build_plan, sized
from yolo_deploy.runtimes.tensorrt.cuda import Cuda
from yolo_deploy.runtimes.tensorrt.engine_file import EngineFile, digest, read_engine, write_engine
from yolo_deploy.runtimes.tensorrt.library import Library

logger = logging.getLogger("yolo_deploy")


def load(source: Source, request: Request) -> Runtime:
    if request.gpu is None:
        raise UnavailableError(
            f"{source.label}: TensorRT runs on an NVIDIA GPU, and none is in use here"
        )
    if source.only_runtime is None or source.path is None:
        return _cached(source, request)
    file = read_engine(source.path)
    built = file.info.engine if file.info else None
    library = libraries.find_library(built.flavour if built else None)
    try:
        return TensorRT(library, file, request, source.label, source.layout)
    except UnavailableError as error:
        origin = (
            f"by {libraries.name(built.flavour, built.version)} for {built.gpu}"
            if built
            else "elsewhere"
        )
        raise UnavailableError(
            f"{source.label} was built {origin}, and this is {library} on "
            f"{machine.gpus()[request.gpu]}. "
            f"Build it again here: yolo-deploy export MODEL.onnx --fmt trt ({error})"
        ) from None


def build_here(
    graph: Graph,
    info: ModelInfo,
    batch: BatchRange,
    request: Request,
    samples: Sequence[Array] = (),
) -> tuple[EngineFile, Difference]:
    """Build for a GPU of this machine, and hold the engine to its graph before anyone uses it."""
    library, gpu = libraries.find_library(), machine.gpus()[request.gpu or 0]
    cuda = Cuda(request.gpu or 0)
    try:
        with cuda.current():
            plan = build_plan(library, graph, info, batch, gpu.sm)
    finally:
        cuda.close()
    runtime = TensorRT(library, EngineFile(plan, info, {}), request, "the new engine")
    try:
        generated = scenes(min(2, runtime.batch), info.size.largest_wh(info.stride))
        # Thrice, so that the plain run, the capture and the replay are all checked.
        difference = crosscheck(
            lambda b: runtime.run(b, 0.0),
            graph,
            info,
            [generated] * 3 + [*samples],
            "the new engine",
        )
    finally:
        runtime.close()
    described = EngineInfo(
        library.flavour, library.version, str(gpu), digest(plan), len(difference.scores) > 0
    )
    return EngineFile(plan, replace(info, engine=described), {}), difference


def _cached(source: Source, request: Request) -> Runtime:
    library: Library = libraries.find_library()
    graph, info = source.graph(request.precision)
    feed_pixels(graph)
    info = sized(info, request.size)
    facts = (
        f"{library} {machine.gpus()[request.gpu or 0]} {info.size} {info.fixed_size} {BatchRange()}"
    )
    path = (
        cache_dir("engines")
        / f"{digest(graph.to_model().SerializeToString() + facts.encode())[:32]}.engine"
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    # The system frees the lock of a killed process, and a half-written file never gets this name.
    with filelock.FileLock(path.with_suffix(".lock")):
        try:
            return TensorRT(library, read_engine(path)._replace(info=info), request, source.label)
        except InputError:
            logger.warning(
                "building a TensorRT engine for %s; this is done once and can take minutes",
                source.label,
            )
        file, _ = build_here(graph, info, BatchRange(), request)
        assert file.info is not None
        write_engine(path, file.plan, file.info)
    return TensorRT(library, file, request, source.label)
