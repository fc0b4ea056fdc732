import ast
import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.helpers import assert_matches_reference, assert_same
from tests.test_checkpoints import GENERATIONS
from yolo_deploy import Detector, InputError
from yolo_deploy.core import catalog, machine
from yolo_deploy.core.images import as_bgr, find_pictures
from yolo_deploy.data.scenes import scene
from yolo_deploy.exporters import export as exporter
from yolo_deploy.graph import head, layouts, passes
from yolo_deploy.graph.editor import attributes, shape_of
from yolo_deploy.graph.precision import trunk
from yolo_deploy.graph.session import run_once
from yolo_deploy.runtimes.source import Source
from yolo_deploy.runtimes.tensorrt.build import engine_graph

REFERENCES = {
    **{name: name for name in ("yolov5n", "yolov5n-v6.0", "yolov5n-focus-v5.0")},
    **{f"tiny-{name}": f"tiny-{name}" for name in GENERATIONS},
    "user-dna-origami": "dna-origami",
    "user-dna-origami-sample": "dna-origami",
    "user-shop-cabinet": "shop-cabinet",
}
PICTURE = scene(3).image


@pytest.fixture(scope="module")
def wanted():
    with Detector(catalog.DEMO_CHECKPOINT, "torch", "cpu") as detector:
        return detector(PICTURE)


@pytest.mark.parametrize(("name", "checkpoint"), REFERENCES.items())
def test_exports_match_upstreams_detections(data, cli, name, checkpoint):
    cli("export", data / f"weights/yolov5/{checkpoint}.pt", "--out", "a.onnx")
    assert_matches_reference(data, name, "a.onnx")


def test_focus_and_spp_become_a_6x6_stem_and_sppf(data, cli):
    cli("export", data / "weights/yolov5/yolov5n-focus-v5.0.pt", "--out", "a.onnx")
    graph = Source.open("a.onnx").stored[0]
    kernels = [(node.op_type, attributes(node).get("kernel_shape")) for node in trunk(graph)]
    assert next(kernel for kind, kernel in kernels if kind == "Conv") == [6, 6]
    assert [kernel for kind, kernel in kernels if kind == "MaxPool"] == [[5, 5]] * 3
    assert not {"Slice", "BatchNormalization"} & dict(kernels).keys()
    assert_matches_reference(data, "yolov5n", "a.onnx")


@pytest.mark.parametrize("layout", ["fast", "yolov5", "boxes"])
@pytest.mark.parametrize(
    "options",
    [
        "",
        "--precision fp16",
        "--batch 3 --size 320x256",
        "--fmt openvino",
        "--fmt openvino --precision fp16 --batch 2",
    ],
)
def test_every_layout_and_shape_detects_alike(cli, wanted, layout, options):
    out = "a.xml" if "openvino" in options else "a.onnx"
    assert (
        "Verified" in cli("export", "demo", "--layout", layout, *options.split(), "--out", out).out
    )
    loose = 100 if "fp16" in options else 1
    with Detector(out, device="cpu") as detector:
        assert detector.names == wanted.names
        for found in detector.batch([PICTURE] * 4):
            assert_same(found, wanted, 0.01 * loose, 1e-4 * loose)


def test_other_consumers_get_the_documented_tensors(cli):
    cli(
        "export",
        "demo",
        "--layout",
        "yolov5",
        "--size",
        "320x256",
        "--batch",
        "1",
        "--out",
        "rows.onnx",
    )
    model = onnx.load("rows.onnx")
    assert [(t.name, shape_of(t)) for t in (*model.graph.input, *model.graph.output)] == [
        ("images", [1, 3, 256, 320]),
        ("output0", [1, 5040, 10]),
    ]
    assert (
        ast.literal_eval({entry.key: entry.value for entry in model.metadata_props}["names"])[0]
        == "bolt"
    )
    cli("export", "demo", "--layout", "boxes", "--conf", "0.5", "--out", "boxes.onnx")
    graph, info = Source.open("boxes.onnx").stored
    pictures = np.stack(
        [scene(1, (320, 256)).image, np.zeros((256, 320, 3)), scene(2, (320, 256)).image]
    )
    images = pictures[..., ::-1].transpose(0, 3, 1, 2) / 255
    boxes = run_once(graph, images, "boxes")[0]
    assert boxes.shape == (3, 300, 6)
    assert boxes[0, 0, 4] > 0.5
    assert not boxes[1].any()
    assert not boxes[boxes[..., 4] <= 0.5].any()
    assert np.array_equal(run_once(engine_graph(graph, info), images, "static")[0], boxes)
    with pytest.raises(InputError, match="built in"):
        Detector("boxes.onnx", conf=0.1)


def test_static_nms_equals_the_operator_in_crowded_photographs(data, cli, yolov5n):
    cli("export", yolov5n, "--layout", "boxes", "--conf", "0.01", "--out", "a.onnx")
    graph, info = Source.open("a.onnx").stored

    pictures = [as_bgr(path)[:320, :320] for path in find_pictures(data / "coco-val")[:8]]
    images = (
        np.stack([p for p in pictures if p.shape[:2] == (320, 320)])[..., ::-1].transpose(
            0, 3, 1, 2
        )
        / 255
    )
    wanted = run_once(graph, images, "operator")[0]
    assert (wanted[..., 4] > 0).sum() > 50
    assert np.array_equal(run_once(engine_graph(graph, info), images, "static")[0], wanted)


def swap_colours(graph):
    stem = next(node for node in graph.nodes() if node.op_type == "Conv")
    graph.constants[stem.input[1]] = graph.constants[stem.input[1]][:, ::-1]
    passes.feed_pixels(graph)


@pytest.mark.parametrize("fault", ["colours", "grid", "suppression", "overflow"])
def test_a_wrong_export_exits_1_and_leaves_the_old_file(cli, monkeypatch, fault):
    options = ["--layout", "boxes"] if fault == "suppression" else []
    if fault == "colours":
        monkeypatch.setattr(layouts, "feed_pixels", swap_colours)
    elif fault == "grid":
        cells = head.cells_xy
        monkeypatch.setattr(
            head, "cells_xy", lambda graph, *rest: graph.op("Add", cells(graph, *rest), 0.1)
        )
    elif fault == "suppression":
        suppress = layouts.suppress
        monkeypatch.setattr(
            layouts,
            "suppress",
            lambda graph, classes, conf, _, most: suppress(graph, classes, conf, 0.99, most),
        )
    else:
        halve, options = exporter.to_half, ["--precision", "fp16"]

        def overflowing(graph):
            stem = next(node for node in graph.nodes() if node.op_type == "Conv")
            graph.constants[stem.input[1]] = graph.constants[stem.input[1]] * 1e5
            halve(graph)

        monkeypatch.setattr(exporter, "to_half", overflowing)
    Path("a.onnx").write_text("before")
    cli("export", "demo", "--out", "a.onnx", *options, status=1)
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("a.onnx", "before")]


@pytest.mark.parametrize("layout", ["fast", "yolov5", "boxes"])
def test_nvidias_builder_makes_an_engine_of_each_layout(cli, layout):
    pytest.importorskip("tensorrt_rtx")
    said = cli("export", "--fmt", "trt", "--gpu-arch", "sm86", "--layout", layout).out
    assert "demo model" in said
    assert "Built, not verified" in said
    described = json.loads(Path("demo.engine.json").read_text())
    assert (described["precision"], described["layout"], described["engine"]["gpu"]) == (
        "fp16",
        layout,
        "sm86",
    )
    assert Path("demo.engine").stat().st_size > 800_000
    assert "not verified" in cli("info", "demo.engine").out


@pytest.mark.parametrize("options", ["--precision fp32 --batch 1,2,8", "--batch 2 --size 320x192"])
def test_engines_from_onnx(cli, demo_onnx, options):
    pytest.importorskip("tensorrt_rtx")
    cli(
        "export",
        demo_onnx,
        "--fmt",
        "trt",
        "--gpu-arch",
        "8.9",
        *options.split(),
        "--out",
        "a.engine",
    )
    assert Source.open("a.engine").described().fixed_size == ("320x192" in options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--fmt trt --gpu-arch sm70", "yolo-deploy export MODEL.onnx --fmt trt"),
        ("--gpu-arch sm86", "--fmt trt"),
        ("--size 100x100", "try 128x128"),
        ("--batch 0", "from 1 to"),
        ("--batch 1-8", "for engines"),
        ("--conf 0.3", "--layout boxes"),
        ("--precision int8", "--data"),
        ("--out a.engine", "ends in .onnx"),
        ("--data absent", "absent"),
    ],
)
def test_refusals(cli, options, message):
    assert message in cli("export", "demo", *options.split(), status=2).err
    assert not list(Path().iterdir())


@pytest.mark.skipif(bool(machine.gpus()), reason="about machines without a GPU")
def test_without_a_gpu_it_says_how_to_go_on(cli):
    assert "--gpu-arch sm86" in cli("export", "--fmt", "trt", status=2).err


def test_users_files_are_not_overwritten_unasked(cli, demo_onnx):
    shutil.copy(demo_onnx, "mine.onnx")
    assert "also an input" in cli("export", "mine.onnx", status=2).err
    Path("demo.onnx").write_text("someone else's")
    assert "--out" in cli("export", status=2).err
