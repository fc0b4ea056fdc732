"""ONNX files, ours and other exporters'."""

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from yolo_deploy.core.errors import InputError, first_line
from yolo_deploy.core.files import check_file
from yolo_deploy.core.foreign import describe_foreign
from yolo_deploy.core.metadata import METADATA_KEY, Layout, ModelInfo
from yolo_deploy.graph.editor import FLOAT, HALF, Graph, shape_of
from yolo_deploy.graph.precision import precision_of
from yolo_deploy.graph.session import run_once


def with_metadata(model: onnx.ModelProto, info: ModelInfo) -> onnx.ModelProto:
    properties = {METADATA_KEY: info.to_json()}
    if info.layout == "yolov5":  # Where existing consumers look.
        properties |= {"stride": str(info.stride), "names": str(dict(enumerate(info.labels)))}
    onnx.helper.set_model_props(model, properties)
    return model


def read_onnx(path: Path, layout: Layout | None = None) -> tuple[Graph, ModelInfo]:
    """`layout` settles what another exporter's file leaves ambiguous."""
    check_file(path)
    try:
        model = onnx.load(path, format="protobuf")
        graph = Graph(model)
    except (DecodeError, onnx.checker.ValidationError, ValueError, TypeError) as error:
        raise InputError(f"{path}: not a whole ONNX model: {first_line(error)}") from None
    if not graph.inputs or not graph.outputs:
        raise InputError(f"{path}: not a whole ONNX model: it has no input or no output")
    # Old YOLOv5 exports add their raw five-dimensional maps after the decoded rows.
    graph.outputs[1:] = [output for output in graph.outputs[1:] if len(shape_of(output)) != 5]
    properties = {entry.key: entry.value for entry in model.metadata_props}
    if METADATA_KEY in properties:
        return graph, ModelInfo.from_json(properties[METADATA_KEY], path)

    shape = shape_of(graph.inputs[0])
    floats = graph.inputs[0].type.tensor_type.elem_type in (FLOAT, HALF)
    if len(graph.inputs) > 1 or not floats:
        raise InputError(f"{path}: expected one float input of RGB pictures, as YOLO exports have")
    info = describe_foreign(
        path,
        properties,
        [side if isinstance(side, int) else None for side in shape],
        [shape_of(output) for output in graph.outputs],
        precision_of(graph),
        layout,
        lambda images: run_once(graph, images, path)[0],
    )
    return graph, info
