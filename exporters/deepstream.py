"""Writes the files that DeepStream's nvinfer needs for a model.

    yolo-deploy export best.pt --layout boxes --size 640x384
    python exporters/deepstream.py best.onnx deepstream/

The `boxes` rows are those that the DeepStream-Yolo project's parser reads; build its library
into the folder. These files have not been run under DeepStream.
"""

import argparse
import shutil
from pathlib import Path

from yolo_deploy import InputError, YoloDeployError
from yolo_deploy.core.files import write_file
from yolo_deploy.core.metadata import ModelInfo
from yolo_deploy.runtimes.source import Source

_FP16_MODE, _NO_CLUSTERING = 2, 4


def config(info: ModelInfo, conf: float, batch: int) -> str:
    letterbox = int(info.resize == "letterbox")
    settings = {
        "gie-unique-id": 1,
        "onnx-file": "model.onnx",
        "model-engine-file": f"model.onnx_b{batch}_gpu0_fp16.engine",
        "labelfile-path": "labels.txt",
        "batch-size": batch,
        "network-type": 0,
        "network-mode": _FP16_MODE,
        "num-detected-classes": info.classes,
        "net-scale-factor": 1 / 255,
        "model-color-format": 0,
        "maintain-aspect-ratio": letterbox,
        "symmetric-padding": letterbox,
        "cluster-mode": _NO_CLUSTERING,
        "parse-bbox-func-name": "NvDsInferParseYolo",
        "custom-lib-path": "libnvdsinfer_custom_impl_Yolo.so",
    }
    lines = "".join(f"{key}={setting}\n" for key, setting in settings.items())
    # Above zero, so that the rows of padding are dropped.
    return f"[property]\n{lines}\n[class-attrs-all]\npre-cluster-threshold={max(conf, 1e-6)}\n"


def write_files(model: Path, folder: Path, batch: int) -> None:
    info = Source.open(model).info if model.suffix.lower() == ".onnx" else None
    if info is None or not info.baked_nms or not info.fixed_size or info.precision != "fp32":
        raise InputError(f"{model}: export FP32 ONNX with --layout boxes and --size WIDTHxHEIGHT")
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty")
    # nvinfer splits a line of labels at semicolons.
    write_file(
        folder / "labels.txt",
        "".join(" ".join(n.replace(";", ",").split()) + "\n" for n in info.labels),
    )
    write_file(
        folder / "config_infer_primary.txt",
        config(info, info.baked_nms[0], info.fixed_batch or batch),
    )
    shutil.copyfile(model, folder / "model.onnx")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("model", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--batch", type=int, default=1, help="the number of cameras")
    arguments = parser.parse_args()
    try:
        write_files(arguments.model, arguments.folder, arguments.batch)
    except YoloDeployError as error:
        parser.exit(error.exit_status, f"error: {error}\n")
    print(f"Wrote {arguments.folder}")


if __name__ == "__main__":
    main()
