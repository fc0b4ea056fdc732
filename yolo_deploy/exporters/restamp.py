"""Changes a stored model's description without running it."""

from pathlib import Path
from xml.etree import ElementTree

import onnx

from yolo_deploy.core.errors import InputError
from yolo_deploy.core.files import atomic, write_file
from yolo_deploy.core.metadata import METADATA_KEY, ModelInfo
from yolo_deploy.runtimes.source import Source
from yolo_deploy.runtimes.tensorrt.engine_file import sidecar


def check_writable(source: Source) -> Path:
    if source.path is None or (source.model and source.path.suffix.lower() != ".safetensors"):
        raise InputError(
            f"{source.label} has no place for thresholds; export it and pass the exported file"
        )
    return source.path


def restamp(source: Source, info: ModelInfo) -> None:
    path = check_writable(source)
    if source.model:
        from yolo_deploy.models.checkpoint import read_tensors, write_tensors

        tensors, header = read_tensors(path)
        write_tensors(path, tensors, header | {METADATA_KEY: info.to_json()})
    elif source.only_runtime == "tensorrt":
        write_file(sidecar(path), info.to_json())
    elif source.only_runtime == "openvino":
        tree = ElementTree.parse(path)
        for entry in tree.iterfind("rt_info/*"):
            if METADATA_KEY in (entry.tag, entry.get("name")):
                entry.set("value", info.to_json())
        with atomic(path) as scratch:
            tree.write(scratch, "utf-8", xml_declaration=True)
    else:
        model = onnx.load(path, format="protobuf")
        properties = {entry.key: entry.value for entry in model.metadata_props}
        onnx.helper.set_model_props(model, properties | {METADATA_KEY: info.to_json()})
        write_file(path, model.SerializeToString())
