"""From a model to a verified file. A file gets its name only after it has passed."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from yolo_deploy.core import machine
from yolo_deploy.core.arrays import Array
from yolo_deploy.core.errors import InputError, UnavailableError
from yolo_deploy.core.extras import import_onnxruntime, import_openvino, require
from yolo_deploy.core.geometry import InputSize
from yolo_deploy.core.images import as_bgr
from yolo_deploy.core.metadata import METADATA_KEY, EngineInfo, ModelInfo
from yolo_deploy.core.options import DEFAULT_CONF, fraction, make_viewer, with_names
from yolo_deploy.core.parallel import cores
from yolo_deploy.data.datasets import open_dataset
from yolo_deploy.data.scenes import scene
from yolo_deploy.exporters.int8.budget import int8_runtime, quantise
from yolo_deploy.exporters.options import TARGETS, ExportOptions
from yolo_deploy.exporters.verify import dense_of, padded, reference_of, verify
from yolo_deploy.graph.editor import Graph
from yolo_deploy.graph.files import with_metadata
from yolo_deploy.graph.layouts import finish
from yolo_deploy.graph.passes import fix_shape
from yolo_deploy.graph.precision import to_half, widen
from yolo_deploy.runtimes import openvino
from yolo_deploy.runtimes.base import Request
from yolo_deploy.runtimes.cpu import lower_for_cpu
from yolo_deploy.runtimes.selection import open_natively, open_runtime, parse_device
from yolo_deploy.runtimes.source import Source
from yolo_deploy.runtimes.tensorrt import library as tensorrt
from yolo_deploy.runtimes.tensorrt.build import BatchRange, build_plan, engine_graph
from yolo_deploy.runtimes.tensorrt.engine_file import digest, write_engine
from yolo_deploy.runtimes.tensorrt.loading import build_here

Say = Callable[[str], object]
_CHECKED_PICTURES = 8


def export(source: Source, options: ExportOptions, say: Say) -> ModelInfo:
    _check_machine(options)
    graph, info = _float_graph(source, options)
    if options.precision == "int8" != info.precision and options.data is None:
        raise InputError("INT8 needs --data: pictures like those that the model will see")
    if options.fmt == "trt":
        engine_graph(graph, info)  # Refuses at once what TensorRT cannot take.
    pictures = _pictures(options.data)
    images, reference = padded(pictures, info), reference_of(source)
    origin = "PyTorch" if source.model else source.label

    def check(candidate: Source, runtime: str, what: str, stored: bool) -> None:
        with closing(open_runtime(candidate, runtime, "cpu")) as opened:
            dense = dense_of(*candidate.graph(opened.info.precision), what) if stored else None
            report(what, verify(reference, dense, opened, images))

    def report(what: str, lines: list[str]) -> None:
        kind = "of your" if options.data else "generated"
        heading = f"Verified {what} against {origin} on {len(images)} {kind} pictures:"
        say("\n  ".join([heading, *lines]))

    if options.precision == "fp16" and info.precision == "fp32":
        to_half(graph)
        info = replace(info, precision="fp16")
    quantising = options.precision == "int8" and info.precision != "int8"
    if quantising or options.fmt == "trt":
        unwritten = Source(source.label, stored=(graph, info))
        check(unwritten, "onnxruntime", f"the {info.precision} graph", stored=True)
    if quantising:
        if options.fmt == "onnx" and options.runtime is None:
            options = replace(
                options, runtime=int8_runtime(Source(source.label, stored=(graph, info)))
            )
        graph, info = quantise(graph, info, options, say)

    if options.fmt == "trt":
        return _write_engine(graph, info, options, images, say)
    with _staged(options.out) as path:
        if options.fmt == "onnx":
            model = with_metadata(graph.to_model(), info)
            onnx.checker.check_model(model)
            path.write_bytes(model.SerializeToString())
        else:
            _write_openvino(graph, info, path)
        if quantising:  # Its accuracy was measured above; loading checks the file against that.
            runtime = "onnxruntime" if TARGETS[options.runner] == "tensorrt" else options.runner
            open_runtime(Source.open(path), runtime, "cpu").close()
        else:
            written, name = Source.open(path), options.out.name
            check(written, options.runner, name, options.fmt == "onnx")
            if options.fmt == "onnx" and (native := open_natively(written)):
                with closing(native):
                    lines = verify(reference, None, native, images)
                report(f"{name} under the native runtime", lines)
    return info


def _check_machine(options: ExportOptions) -> None:
    if options.fmt == "openvino":
        import_openvino()
    elif options.gpu_arch:
        tensorrt.find_library(tensorrt.RTX)
    elif options.fmt == "trt":
        if not machine.gpus() or parse_device(options.device) is None:
            raise UnavailableError(
                "an engine is built for a GPU, and none is in use here. Either name its "
                "architecture "
                "(--gpu-arch sm86; needs the [tensorrt-rtx] extra), "
                "or export to ONNX and run this on "
                "the device: yolo-deploy export MODEL.onnx --fmt trt"
            )
        tensorrt.find_library()


def _float_graph(source: Source, options: ExportOptions) -> tuple[Graph, ModelInfo]:
    if source.only_runtime:
        raise InputError(
            f"{source.label} is compiled already; export from its checkpoint or ONNX file"
        )
    info = with_names(source.info, options.names)
    size = make_viewer(info, options.size, tta=False, tile=False).size
    # A Darknet model's own size is exact, but only a size that the user names is made the only one.
    fixed = info.fixed_size or (options.size is not None and InputSize.parse(options.size).exact)
    batch = (
        options.batch.most if options.batch and options.batch.least == options.batch.most else None
    )
    if info.fixed_batch and options.batch and batch != info.fixed_batch:
        raise InputError(f"{source.label} is fixed at a batch of {info.fixed_batch}")
    if options.precision != info.precision and (info.precision, options.precision) not in (
        ("fp32", "fp16"),
        ("fp32", "int8"),
    ):
        raise InputError(
            f"{source.label} is {info.precision} already; export {options.precision} from "
            "its checkpoint"
        )
    if source.model:
        require("export", "onnxsim")
        import_onnxruntime()  # Quietly, before onnxsim does it.
        import onnxsim

        from yolo_deploy.graph.from_torch import trunk_graph

        if options.layout == "yolov8":
            raise InputError(
                "--layout yolov8 describes other exporters' files; choose fast, yolov5 or boxes"
            )
        if options.layout == "boxes" and (info.nms != "greedy" or source.model.head.parents):
            raise InputError(
                "--layout boxes does plain NMS of the best class, which this model does not use"
            )
        graph = trunk_graph(source.model)
        conf = fraction("conf", DEFAULT_CONF if options.conf is None else options.conf)
        iou = fraction("iou", 0.45 if options.iou is None else options.iou)
        info = finish(graph, info, options.layout or "fast", conf, iou)
        fix_shape(graph, None, (size.width, size.height) if fixed else None)
        graph = Graph(onnxsim.simplify(graph.to_model())[0])
    else:
        if options.layout not in (None, info.layout) or (options.conf, options.iou) != (None, None):
            raise InputError(
                f"{source.label} keeps its {info.layout} layout; export another from its checkpoint"
            )
        graph = source.graph(info.precision)[0]
        fix_shape(graph, None, (size.width, size.height) if fixed else None)
    fix_shape(graph, batch, None)
    thresholds = () if info.baked_nms else info.thresholds
    return graph, replace(
        info,
        size=size,
        fixed_size=fixed,
        fixed_batch=batch or info.fixed_batch,
        thresholds=thresholds,
    )


def _pictures(data: Path | None) -> list[Array]:
    if data is None:
        return [scene(seed, size_wh).image for seed, size_wh in enumerate(((640, 480), (360, 640)))]
    samples = open_dataset(data).everything()
    if not samples:
        raise InputError(f"{data}: no pictures")
    chosen = np.unique(np.linspace(0, len(samples) - 1, _CHECKED_PICTURES).astype(int))
    return [as_bgr(samples[at].path) for at in chosen]


@contextmanager
def _staged(out: Path) -> Iterator[Path]:
    """A path of the same name in a scratch folder, whose files move into place on success."""
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=out.parent) as scratch:
        yield Path(scratch, out.name)
        for file in sorted(Path(scratch).iterdir()):
            file.replace(out.with_name(file.name))


def _write_openvino(graph: Graph, info: ModelInfo, path: Path) -> None:
    graph = graph.copy()
    if info.layout == "fast":
        lower_for_cpu(graph, info)
    else:
        widen(graph)
    model = openvino.convert(graph, path.name)
    model.set_rt_info(info.to_json(), METADATA_KEY)
    import_openvino().save_model(model, path, compress_to_fp16=info.precision == "fp16")


def _write_engine(
    graph: Graph, info: ModelInfo, options: ExportOptions, images: list[Array], say: Say
) -> ModelInfo:
    batch = options.batch or BatchRange()
    if options.gpu_arch:
        library = tensorrt.find_library(tensorrt.RTX)
        plan = build_plan(library, graph, info, batch, options.gpu_arch, offline=True)
        built = EngineInfo(
            library.flavour, library.version, f"sm{options.gpu_arch}", digest(plan), False
        )
        info = replace(info, engine=built)
        say(
            f"Built, not verified: the engine was not run. It loads only in {library}, on "
            f"sm{options.gpu_arch}."
        )
    else:
        request = Request(parse_device(options.device), info.precision, cores())
        (plan, described, _), difference = build_here(
            graph, info, batch, request, [image[None] for image in images]
        )
        assert described is not None
        info = described
        if len(difference.scores):
            say(f"Verified the engine against its graph: {difference}")
        else:
            say(
                "Built, not verified: the engine found nothing to compare. Pass --data "
                "with your pictures."
            )
    write_engine(options.out, plan, info)
    return info
