import json
import re
import shutil
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

from tests.helpers import assert_same
from yolo_deploy import Detector, InputError
from yolo_deploy.core import catalog
from yolo_deploy.core.compare import both_ways
from yolo_deploy.core.images import write_picture
from yolo_deploy.data.scenes import scene, write_scenes
from yolo_deploy.exporters.int8 import budget
from yolo_deploy.exporters.int8.calibration import calibrate
from yolo_deploy.exporters.int8.placement import Placement, Rounded
from yolo_deploy.exporters.int8.rounding import compensated
from yolo_deploy.exporters.verify import dense_of, reference_of
from yolo_deploy.graph.editor import HALF, attributes
from yolo_deploy.graph.files import with_metadata
from yolo_deploy.graph.precision import integer_ops
from yolo_deploy.models.checkpoint import load_checkpoint
from yolo_deploy.runtimes.source import Source
from yolo_deploy.training import qat

INT8 = "--precision", "int8", "--device", "cpu", "--data"


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("int8"), val=range(300, 400)).parent


@pytest.fixture(scope="module")
def for_tensorrt(pictures, tmp_path_factory):
    from yolo_deploy.exporters.export import export
    from yolo_deploy.exporters.options import ExportOptions

    out = tmp_path_factory.mktemp("int8") / "a.onnx"
    export(
        Source.open("demo"),
        ExportOptions(
            out, precision="int8", data=pictures, max_drop=3, runtime="fused", device="cpu"
        ),
        print,
    )
    return out


def map_of(cli, model, data):
    cli("val", model, "--data", data, "--json", "val.json")
    return json.loads(Path("val.json").read_text())


@pytest.mark.parametrize(
    ("options", "out"),
    [
        ("", "a.onnx"),
        ("--runtime onnxruntime", "a.onnx"),
        ("--fmt openvino", "a.xml"),
        ("--runtime openvino --layout yolov5", "a.onnx"),
    ],
)
def test_the_budget_holds_on_fresh_pictures(cli, pictures, tmp_path, options, out):
    said = cli(
        "export", "demo", *INT8, pictures, *options.split(), "--max-drop", "2.5", "--out", out
    ).out
    assert all(word in said for word in ("interval", "spanner (", "Whole call", "MB"))
    fresh = write_scenes(tmp_path / "fresh", val=range(700, 800))
    exact, quantised = map_of(cli, catalog.DEMO_GRAPH, fresh), map_of(cli, out, fresh)
    assert (quantised["precision"], quantised["runtime"]) == (
        "int8",
        "native" if not options else "openvino" if "openvino" in options else "onnxruntime",
    )
    assert exact["map"] - quantised["map"] < 0.025
    if not options:  # As on a device that has no native runtime.
        assert len(Detector(out, "onnxruntime", "cpu")(scene(0).image)) > 5


@pytest.mark.parametrize(
    "runtime",
    ["native", "onnxruntime", pytest.param("openvino", marks=pytest.mark.slow)],
)
def test_yolov5n_calibrated_on_coco128_keeps_its_accuracy(cli, data, yolov5n, runtime):
    cli("export", yolov5n, *INT8, data / "coco128", "--runtime", runtime, "--out", "a.onnx")
    assert map_of(cli, "a.onnx", data / "coco-val")["map"] >= 0.3063 - 0.01


def test_a_plain_folder_is_judged_by_agreement(cli, pictures):
    shutil.copytree(pictures / "images", "plain")
    assert "Agreement" in cli("export", "demo", *INT8, "plain", "--max-drop", "4").out


def test_a_sensitive_layer_is_found_and_alone_returned_to_float(cli, pictures, monkeypatch):
    def crushing(*arguments):
        return calibrate(*arguments) | {"layers.5.conv": (-0.01, 0.05)}

    monkeypatch.setattr(budget, "calibrate", crushing)
    said = cli(
        "export",
        "demo",
        *INT8,
        pictures,
        "--runtime",
        "openvino",
        "--max-drop",
        "3",
        "--out",
        "a.onnx",
    ).out
    assert len(re.findall("layers in float", said)) == 2
    graph = Source.open("a.onnx").stored[0]
    assert graph.producers["layers.5.conv"].input[1] in graph.constants
    assert graph.producers["layers.3.conv"].input[1] not in graph.constants


def test_a_budget_that_cannot_be_met_exits_1_and_writes_nothing(cli, pictures, monkeypatch):
    monkeypatch.setattr(
        budget, "calibrate", lambda *given: dict.fromkeys(calibrate(*given), (-0.01, 0.05))
    )
    assert (
        "cannot keep within"
        in cli("export", "demo", *INT8, pictures, "--size", "160", "--max-drop", "8", status=1).err
    )
    assert not list(Path().iterdir())


def test_a_budget_finer_than_the_data_says_how_many_pictures_it_takes(cli, pictures):
    message = cli("export", "demo", *INT8, pictures, "--max-drop", "0.01", status=2).err
    assert int(re.search(r"about ([\d,]+)", message)[1].replace(",", "")) > 10_000


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda at: scene(at % 9).image, "at least 64 different"),
        (lambda at: np.full((99, 99, 3), at, np.uint8), "blank"),
    ],
)
def test_repeated_or_blank_pictures_are_refused(cli, make, message):
    for at in range(70):
        write_picture(
            Path(f"set/{at}.jpg"), make(at) if at % 2 or message != "blank" else make(at + 100)
        )
    assert message in cli("export", "demo", *INT8, "set", status=2).err


def test_calibration_memory_does_not_grow_with_the_pictures(demo_onnx):
    placement, peaks = Placement(Source.open(demo_onnx).stored[0], "openvino"), []
    for count in (3, 30):
        tracemalloc.start()
        calibrate(placement, (scene(seed, (160, 160)).image[None] for seed in range(count)))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.1 * peaks[0]


def test_compensated_rounding_beats_the_nearest():
    rng = np.random.default_rng(0)
    x = np.c_[rng.normal(1, 1, (2000, 12)) @ rng.normal(0, 1, (12, 90)), np.ones(2000)]
    weight, bias = rng.normal(0, 1, (8, 10, 3, 3)).astype(np.float32), np.zeros(8, np.float32)

    def error(rounded):
        return np.std(
            x
            @ np.c_[
                rounded.integers.reshape(8, -1) * rounded.scales[:, None] - weight.reshape(8, -1),
                rounded.bias,
            ].T
        )

    careful = compensated(weight, bias, x.T @ x, 63)
    assert np.abs(careful.integers).max() <= 63
    assert error(careful) < 0.5 * error(Rounded.nearest(weight, bias, 63))


def test_the_graph_keeps_the_qdq_rules_of_tensorrt_10_and_11(for_tensorrt):
    graph = Source.open(for_tensorrt).stored[0]
    model = onnx.shape_inference.infer_shapes(onnx.load(for_tensorrt), strict_mode=True)
    types = {value.name: value.type.tensor_type.elem_type for value in model.graph.value_info}
    assert graph.opsets[""] >= 19
    assert not integer_ops(graph)

    def scale(name):
        return float(graph.constants[graph.producers[name].input[1]])

    readers = graph.readers()
    quantised = [node for node in graph.nodes() if node.op_type == "QuantizeLinear"]
    assert len(quantised) > 100
    for node in quantised:
        step, zero = (graph.constants[name] for name in node.input[1:])
        assert (step.dtype, zero.dtype, zero.any(), (step > 0).all()) == (
            np.float16,
            np.int8,
            False,
            True,
        )
        assert [reader.op_type for reader in readers[node.output[0]]] == ["DequantizeLinear"]
        if node.input[0] in graph.constants:
            assert (attributes(node)["axis"], graph.constants[node.input[0]].dtype) == (
                0,
                np.float16,
            )
        else:
            maker = graph.producers[node.input[0]]
            assert (step.ndim, types[node.input[0]]) == (0, HALF)
            assert maker.op_type not in ("Conv", "Sigmoid")
            if maker.op_type in ("Concat", "MaxPool"):
                assert {scale(name) for name in maker.input} == {float(step)}
            if (
                maker.op_type == "Add"
                and graph.producers[maker.input[0]].op_type == "DequantizeLinear"
            ):
                assert scale(maker.input[0]) == scale(maker.input[1])
    convs = [node for node in graph.nodes() if node.op_type == "Conv"]
    assert all(graph.constants[conv.input[2]].dtype == np.float16 for conv in convs)
    assert all(
        conv.input[1] in graph.constants for conv in convs if conv.output[0].startswith("head")
    )


def test_nvidias_builder_makes_the_int8_engine(cli, pictures):
    pytest.importorskip("tensorrt_rtx")
    said = cli(
        "export", "--fmt", "trt", "--gpu-arch", "sm86", *INT8, pictures, "--max-drop", "3"
    ).out
    assert "simulated" in said
    assert json.loads(Path("demo.engine.json").read_text())["precision"] == "int8"


def test_fused_int8_agrees_with_the_graph_and_compiles_to_integer_tensor_cores(for_tensorrt):
    from tests.test_fused import launched

    batch = scene(1, (192, 128)).image[None]
    with (
        Detector(for_tensorrt, "fused") as fused,
        Detector(for_tensorrt, "onnxruntime", "cpu") as plain,
    ):
        difference = both_ways(*(d.pipeline.runtime.run(batch, 0.0)[0] for d in (fused, plain)), 5)
    assert np.median(difference.pixels) < 0.5
    assert np.median(difference.scores) < 0.02
    integer = [
        kernel
        for sm in (80, 90)
        for kernel in launched(for_tensorrt, "int8", 32, sm)
        if kernel["element_bytes"] == 1
    ]
    assert integer
    assert all(".s8.s8" in kernel["ptx"] for kernel in integer)
    assert all(kernel["loaded"] != bool(kernel["faults"]) for kernel in integer)


def test_a_tensorrt_style_model_under_openvino_is_right_or_refused(data, cli, yolov5n):
    cli(
        "export",
        yolov5n,
        *INT8,
        data / "coco128",
        "--runtime",
        "tensorrt",
        "--size",
        "320",
        "--max-drop",
        "5",
        "--out",
        "a.onnx",
    )
    picture = data / "coco128/images/000000000077.jpg"
    wanted = Detector("a.onnx", device="cpu", conf=0.1)(picture)
    assert wanted.scores[0] > 0.5
    try:
        found = Detector("a.onnx", "openvino", conf=0.1)(picture)
    except InputError as refusal:
        assert "gives other answers" in str(refusal)  # noqa: PT017
    else:
        assert_same(found[:1], wanted[:1], 8, 0.1)


def test_the_probe_refuses_a_model_that_has_drifted(for_tensorrt):
    graph, info = Source.open(for_tensorrt).stored
    conv = graph.producers["layers.3.conv"]
    conv.input[2] = graph.constant(graph.constants[conv.input[2]] - 2)
    onnx.save(with_metadata(graph.to_model(), info), "drifted.onnx")
    with pytest.raises(InputError, match="gives other answers"):
        Detector("drifted.onnx", device="cpu")


@pytest.mark.parametrize(
    ("target", "domain"),
    [
        ("native", "layers.5.conv"),
        ("openvino", "layers.5.conv"),
        ("tensorrt", "layers.2.blocks.0.reduce.conv"),
        ("onnxruntime", "layers.7.conv result"),
    ],
)
def test_qat_rounds_where_the_export_does(pictures, target, domain):
    model = qat.prepare(
        load_checkpoint(catalog.DEMO_CHECKPOINT), sorted(pictures.rglob("*.jpg"))[:8], target
    )
    # One range that clips hard, so that its exact place shows above the rounding noise.
    ranges = model.info.ranges | {f"{target}:{domain}": (-0.3, 0.3)}
    model = replace(model, info=replace(model.info, ranges=ranges))
    image = scene(0, (128, 128)).image
    source = Source("model", model)
    exact = reference_of(source)(image)
    exported = dense_of(*qat.quantised_source(model, target).stored, "")(image)
    qat.fake_quantise(model, target)
    assert (
        np.abs(reference_of(source)(image) - exported).mean()
        < 0.3 * np.abs(exact - exported).mean()
    )


def test_a_qat_run_hands_its_ranges_to_the_export(cli, scenes_yaml, pictures):
    options = "--qat", "--epochs", "1", "--device", "cpu", "--out", "run"
    cli("train", "demo", "--data", scenes_yaml, *options)
    model = load_checkpoint(Path("run/best.safetensors"))
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in model.network.modules())
    cli("export", "run/best.safetensors", *INT8, pictures, "--max-drop", "5", "--out", "a.onnx")
    graph = Source.open("a.onnx").stored[0]
    (low, high) = model.info.ranges["native:layers.3.conv"]
    step = graph.constants[graph.producers[graph.producers["layers.3.conv"].input[0]].input[1]]
    assert step == pytest.approx((high - low) / 255)
