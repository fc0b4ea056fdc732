import copy

import numpy as np
import onnx
import pytest

from tests.helpers import assert_rows, assert_same, detections_for, reference
from yolo_deploy import Detector, InputError
from yolo_deploy.core.boxes import iou
from yolo_deploy.core.foreign import describe_foreign
from yolo_deploy.data.scenes import scene


@pytest.mark.parametrize("name", ["yolov8n", "yolo26n"])
def test_ultralytics_files_match_within_fp16_error(data, name):
    stored = reference(data, f"{name}-onnx")
    for found, rows in detections_for(data, stored, data / f"weights/onnx/{name}.onnx"):
        # FP16 boxes come in half pixels, which can carry a pair across the NMS threshold.
        overlaps = np.tril(iou(rows[:, :4], rows[:, :4]), -1).max(1)
        settled = rows[np.abs(overlaps - (stored["iou"] or -1)) > 0.01]
        assert len(rows) - 1 <= len(settled) <= len(found) <= len(rows)
        assert_rows(found, settled, pixels=1, score=0.005)


def test_upstreams_own_export_matches_its_checkpoint(data):
    for found, rows in detections_for(
        data, reference(data, "yolov5n"), data / "weights/onnx/yolov5n-stock.onnx"
    ):
        assert len(found) == len(rows)
        assert_rows(found, rows, pixels=1, score=0.005)


@pytest.mark.parametrize("name", ["yolov5n-stock", "yolov8n", "yolo26n"])
def test_they_run_without_metadata_and_build_engines(data, cli, name):
    path, picture = data / f"weights/onnx/{name}.onnx", data / "coco128/images/000000000077.jpg"
    model = onnx.load(path)
    del model.metadata_props[:]
    onnx.save(model, "bare.onnx")
    bare = Detector("bare.onnx", "openvino")(picture)
    assert_same(bare, Detector(path, "onnxruntime", "cpu")(picture), 0.1, 1e-3)
    assert bare.labels[0] == str(bare.class_ids[0])
    assert "Built" in cli("export", path, "--fmt", "trt", "--gpu-arch", "sm86").out


@pytest.fixture
def plain_rows(cli):
    cli("export", "demo", "--layout", "yolov5", "--out", "rows.onnx")
    model = onnx.load("rows.onnx")
    del model.metadata_props[:]
    onnx.save(model, "rows.onnx")
    return "rows.onnx"


def test_a_dynamic_graph_without_metadata(plain_rows):
    picture = scene(1).image
    assert_same(Detector(plain_rows, size=320)(picture), Detector("demo")(picture), 0.5, 0.01)


def test_dynamic_quantisation_runs_alone_and_tensorrt_refuses_it_by_name(plain_rows, cli):
    from onnxruntime.quantization import QuantType, quantize_dynamic

    quantize_dynamic(plain_rows, "dynamic.onnx", weight_type=QuantType.QUInt8)
    picture = scene(1).image
    with Detector("dynamic.onnx", "onnxruntime", size=320) as detector:
        assert detector.precision == "int8"
        alone = detector(picture)
        assert len(alone)
        assert_same(detector.batch([np.full_like(picture, 255), picture])[1], alone)
    assert (
        "ConvInteger"
        in cli("export", "dynamic.onnx", "--fmt", "trt", "--gpu-arch", "86", status=2).err
    )


def described(shape, layout=None, **properties):
    return describe_foreign("m", properties, [1, 3, 640, 640], [[1, *shape]], "fp32", layout)


@pytest.mark.parametrize(
    ("shape", "properties", "wanted"),
    [
        ((25200, 85), {}, ("yolov5", 80, 32)),
        ((25500, 7), {}, ("yolov5", 2, 64)),
        ((25200, 6), {"names": "['a']"}, ("yolov5", 1, 32)),
        ((84, 8400), {}, ("yolov8", 80, 32)),
        ((6, 8400), {}, ("yolov8", 2, 32)),
        ((300, 6), {"names": "{0: 'a'}"}, ("boxes", 1, 32)),
    ],
)
def test_layouts_from_shapes(shape, properties, wanted):
    info = described(shape, **properties)
    assert (info.layout, info.classes, info.stride) == wanted


def test_ambiguity_asks_and_other_tasks_are_refused():
    with pytest.raises(InputError, match="--layout"):
        described((25200, 6))
    assert described((25200, 6), "yolov5").classes == 1
    with pytest.raises(InputError, match="pose"):
        described((56, 8400), task="pose")
    with pytest.raises(InputError, match="--layout"):
        described((84, 8400), names="['a', 'b']")


@pytest.mark.parametrize("runtime", ["native", "onnxruntime", "openvino"])
@pytest.mark.parametrize("indirection", ["Identity", "Neg"])
def test_biases_that_are_shared_or_computed(demo_onnx, runtime, indirection):
    model = onnx.load(demo_onnx)
    nodes, steps = [], 1 if indirection == "Identity" else 2
    for node in model.graph.node:
        for _ in range(steps if node.op_type == "Conv" else 0):
            nodes.append(onnx.helper.make_node(indirection, [node.input[2]], [f"via{len(nodes)}"]))
            node.input[2] = nodes[-1].output[0]
        nodes.append(copy.copy(node))
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    onnx.save(model, "a.onnx")
    if (runtime, indirection) == ("native", "Neg"):
        with pytest.raises(InputError, match="no kernel for"):
            Detector("a.onnx", runtime)
    else:
        found, wanted = (Detector(m, runtime, "cpu")(scene(0).image) for m in ("a.onnx", demo_onnx))
        assert_same(found, wanted, 0.01, 1e-4)
