"""`yolo-deploy export`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from yolo_deploy.cli import shared
from yolo_deploy.cli.shared import say
from yolo_deploy.core.errors import InputError


def export(
    model: Annotated[str | None, Argument(help=shared.MODEL_HELP)] = None,
    fmt: Annotated[Literal["onnx", "trt", "openvino"], Option(help="The kind of file.")] = "onnx",
    precision: Annotated[
        Literal["fp32", "fp16", "int8"] | None,
        Option(help="By default fp16 for engines, otherwise fp32."),
    ] = None,
    size: Annotated[
        str | None, Option(help="The default longest side (640), or a fixed WIDTHxHEIGHT.")
    ] = None,
    batch: Annotated[
        str | None, Option(help="A fixed N; for engines also LEAST-MOST or LEAST,USUAL,MOST.")
    ] = None,
    layout: Annotated[
        Literal["fast", "yolov5", "boxes", "yolov8"] | None,
        Option(
            help=(
                "fast (default) for Detector, yolov5 for existing "
                "consumers, boxes with NMS built in."
            )
        ),
    ] = None,
    data: Annotated[
        Path | None, Option(help="Pictures to verify on, and to calibrate INT8 on.")
    ] = None,
    max_drop: Annotated[float, Option(help="The mAP points that INT8 may lose.")] = 1.0,
    runtime: Annotated[
        Literal["native", "onnxruntime", "openvino", "tensorrt", "fused"] | None,
        Option(help="For INT8 ONNX: what will run it. By default the CPU's best."),
    ] = None,
    gpu_arch: Annotated[
        str | None, Option(help="Build an engine without a GPU, for sm75 to sm121.")
    ] = None,
    device: shared.Device = "auto",
    conf: Annotated[float | None, Option(help="For boxes: the score to exceed (0.25).")] = None,
    iou: Annotated[float | None, Option(help="For boxes: the NMS overlap (0.45).")] = None,
    names: shared.Names = None,
    cfg: shared.Cfg = None,
    out: Annotated[Path | None, Option(help="By default the model's name, in this folder.")] = None,
) -> None:
    """Write a model as ONNX, a TensorRT engine or OpenVINO, and verify it."""
    from yolo_deploy.core import catalog
    from yolo_deploy.exporters import export as exporter
    from yolo_deploy.exporters.options import SUFFIXES, ExportOptions, parse_batch
    from yolo_deploy.runtimes.tensorrt.build import parse_arch

    arch = parse_arch(gpu_arch) if gpu_arch else None
    batches = parse_batch(batch) if batch else None
    if model is None:
        say(
            "No MODEL given, so this exports the bundled demo model. For your own: "
            "yolo-deploy export best.pt"
        )
    source = shared.open_source(model or catalog.DEMO_NAME, cfg, layout)
    own = "fp32" if source.only_runtime else source.info.precision
    usual = "fp16" if fmt == "trt" and own == "fp32" else own
    if out is None:
        tag = f"-{precision}" if model and precision not in (None, usual) else ""
        out = Path(Path(source.label).stem + tag + SUFFIXES[fmt])
        _check_replaceable(out.with_name(f"{out.name}.json") if fmt == "trt" else out, out)
    shared.protect(out, [source.path])
    options = ExportOptions(
        out,
        fmt,
        precision or usual,
        size,
        batches,
        layout,
        data,
        max_drop,
        runtime,
        device,
        arch,
        conf,
        iou,
        names,
    )
    info = exporter.export(source, options, say)
    written = sum(
        path.stat().st_size for path in [out] + [out.with_suffix(".bin")] * (fmt == "openvino")
    )
    say(
        f"Wrote {out}: {info.precision}, {info.layout} layout, size {info.size}, "
        f"{written / 1e6:.1f} MB."
    )


def _check_replaceable(described_in: Path, out: Path) -> None:
    """Only our own earlier export is replaced unasked."""
    if out.is_file() and not (
        described_in.is_file() and b"format_version" in described_in.read_bytes()
    ):
        raise InputError(f"{out} exists and is not one of our exports; name the output with --out")
