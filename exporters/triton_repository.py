"""Lays out an exported model as a Triton Inference Server model repository.

    yolo-deploy export best.pt --layout boxes --size 640x640
    python exporters/triton_repository.py best.onnx models/

The config is checked against Triton's own schema, but has not been loaded by a running server.
"""

import argparse
import re
import shutil
from pathlib import Path

from yolo_deploy import InputError, YoloDeployError
from yolo_deploy.core.files import write_file
from yolo_deploy.core.metadata import ModelInfo
from yolo_deploy.runtimes.source import Source

_PLATFORMS = {
    ".onnx": ("onnxruntime_onnx", "model.onnx"),
    ".engine": ("tensorrt_plan", "model.plan"),
}


def config(name: str, platform: str, info: ModelInfo, max_batch: int) -> str:
    height, width = (info.size.height, info.size.width) if info.fixed_size else (-1, -1)
    output = [300, 6] if info.layout == "boxes" else [-1, 5 + info.classes]
    # With a fixed batch Triton cannot batch requests, and the batch is part of the shape.
    leading = [info.fixed_batch] if info.fixed_batch else []
    return (
        f'name: "{name}"\nplatform: "{platform}"\nmax_batch_size: {0 if leading else max_batch}\n'
        f'input [{{ name: "images" data_type: TYPE_FP32 dims: {[*leading, 3, height, width]} }}]\n'
        f'output [{{ name: "output0" data_type: TYPE_FP32 dims: {leading + output} }}]\n'
    ) + ("" if leading else "dynamic_batching { }\n")


def write_repository(model: Path, repository: Path, name: str, max_batch: int) -> Path:
    info = Source.open(model).described() if model.suffix.lower() in _PLATFORMS else None
    if info is None or info.head is None or info.layout == "fast":
        raise InputError(f"{model}: export an ONNX file or engine with --layout boxes or yolov5")
    if info.engine and info.engine.flavour != "tensorrt":
        raise InputError(f"{model}: Triton loads standard TensorRT plans, not TensorRT-RTX's")
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]*", name):
        raise InputError(f"{name!r} cannot be a model's name; pass --name with letters and digits")
    if (folder := repository / name).exists():
        raise InputError(f"{folder} exists already")
    platform, file = _PLATFORMS[model.suffix.lower()]
    (folder / "1").mkdir(parents=True)
    shutil.copyfile(model, folder / "1" / file)
    write_file(
        folder / "labels.txt", "".join(" ".join(label.split()) + "\n" for label in info.labels)
    )
    write_file(folder / "config.pbtxt", config(name, platform, info, max_batch))
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("model", type=Path)
    parser.add_argument("repository", type=Path)
    parser.add_argument("--name", help="by default the file's")
    parser.add_argument(
        "--max-batch", type=int, default=32, help="for an engine, at most its profile's"
    )
    arguments = parser.parse_args()
    try:
        name = arguments.name or arguments.model.stem
        print(
            "Wrote "
            f"{write_repository(arguments.model, arguments.repository, name, arguments.max_batch)}"
        )
    except YoloDeployError as error:
        parser.exit(error.exit_status, f"error: {error}\n")


if __name__ == "__main__":
    main()
