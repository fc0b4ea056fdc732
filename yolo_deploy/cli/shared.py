"""Options and habits that the commands share."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from yolo_deploy.core.errors import InputError
from yolo_deploy.core.text import printable

if TYPE_CHECKING:
    from yolo_deploy.core.metadata import Layout
    from yolo_deploy.runtimes.source import Source

MODEL_HELP = (
    "A .pt, .safetensors, .weights, .onnx, .engine or .xml file, a name such as yolov5s, or demo."
)
DATA_HELP = "A YOLO data.yaml, a COCO .json, or a VOC or YOLO folder."

Model = Annotated[str, Argument(help=MODEL_HELP)]
Runtime = Annotated[
    str, Option(help="auto, native, onnxruntime, openvino, tensorrt, fused or torch.")
]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Size = Annotated[str | None, Option(help="The longest side (640), or an exact WIDTHxHEIGHT.")]
Precision = Annotated[
    Literal["fp32", "fp16", "int8"] | None, Option(help="By default the model's own.")
]
Threads = Annotated[int | None, Option(help="The cores to use. By default all.")]
Names = Annotated[Path | None, Option(help="A file of class names, one to a line.")]
Cfg = Annotated[str | None, Option(help="For Darknet weights: their cfg file, or a model name.")]
ForeignLayout = Annotated[
    Literal["yolov5", "yolov8", "boxes"] | None,
    Option(help="For another exporter's file: its output, if that is ambiguous."),
]
Nms = Annotated[
    Literal["greedy", "diou", "soft"] | None, Option(help="By default the model's own.")
]
Tta = Annotated[bool, Option("--tta", help="Merge three rescaled and mirrored passes.")]
Tile = Annotated[bool, Option("--tile", help="Also run overlapping tiles, for large pictures.")]
TileSize = Annotated[int | None, Option(help="A tile's side in pixels. By default the input size.")]
JsonFile = Annotated[Path | None, Option("--json", help="Write the results to this file.")]


def say(text: object) -> None:
    print(printable(str(text)), flush=True)


def complain(error: object) -> None:
    print(f"error: {printable(str(error))}", file=sys.stderr)


def fetch_if_named(model: str) -> None:
    from yolo_deploy.core import catalog
    from yolo_deploy.core.extras import require

    name = model.lower()
    if name in catalog.YOLOV5_NAMES and not catalog.cached_weights(name).is_file():
        require("export", "torch", "safetensors")
        from yolo_deploy.models.upstream import load_upstream

        say(f"Downloading {name} to {catalog.cached_weights(name)}. {catalog.LICENCE}")
        catalog.download(name, load_upstream)


def open_source(model: str, cfg: str | None, layout: "Layout | None") -> "Source":
    from yolo_deploy.runtimes.source import Source

    fetch_if_named(model)
    return Source.open(model, cfg, layout)


def protect(output: Path | None, inputs: Iterable[str | Path | None]) -> None:
    """Refuse, before any work, an output that is a folder or one of the inputs."""
    if output is None or not output.exists():
        return
    if output.is_dir():
        raise InputError(f"{output} is a folder; name a file")
    if any(path and Path(path).exists() and output.samefile(path) for path in inputs):
        raise InputError(f"{output} is also an input; writing there would destroy it")


def write_json(path: Path | None, content: object) -> None:
    from yolo_deploy.core.files import write_file

    if path:
        write_file(path, json.dumps(content, indent=1) + "\n")
