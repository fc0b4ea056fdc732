"""ONNX Runtime sessions that never fall back to another device."""

from pathlib import Path
from typing import Any

from onnx import helper

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.errors import InputError, first_line
from yolo_deploy.core.extras import import_onnxruntime
from yolo_deploy.core.parallel import cores
from yolo_deploy.graph.editor import Graph


def open_session(
    model: bytes,
    source: object,
    threads: int | None = None,
    provider: Any = "CPUExecutionProvider",
    profile: Path | None = None,
) -> Any:
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or cores()
    options.log_severity_level = 4
    options.enable_profiling, options.profile_file_prefix = bool(profile), str(profile)
    # Idle workers would otherwise spin on the cores that resizing, decoding and the app need.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    try:
        return onnxruntime.InferenceSession(model, options, [provider], enable_fallback=0)
    except Exception as error:  # Its error classes share no narrower base.
        raise InputError(f"{source}: ONNX Runtime cannot load it: {first_line(error)}") from None


def input_dtype(graph: Graph) -> Any:
    return helper.tensor_dtype_to_np_dtype(graph.inputs[0].type.tensor_type.elem_type)


def run_once(graph: Graph, images: Array, source: object) -> list[Array]:
    session = open_session(graph.to_model().SerializeToString(), source)
    try:
        outputs: list[Array] = session.run(
            None, {graph.inputs[0].name: images.astype(input_dtype(graph))}
        )
    except Exception as error:
        raise InputError(f"{source}: ONNX Runtime cannot run it: {first_line(error)}") from None
    return outputs
