"""The fused runtime: on a GPU where there is one, otherwise in Triton's interpreter."""

import itertools
import json
import os
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

pytest.importorskip("triton")

import torch

from benchmarks.kernels import H100
from tests.conftest import ROOT
from tests.helpers import assert_same, python
from yolo_deploy import CheckError, Detector, InputError
from yolo_deploy.benchmarks.latency import timing_source
from yolo_deploy.core import catalog, machine
from yolo_deploy.core.compare import both_ways
from yolo_deploy.core.device_frames import DeviceFrame, letterbox_table
from yolo_deploy.core.geometry import InputSize, place
from yolo_deploy.data.scenes import scene
from yolo_deploy.graph.from_torch import trunk_graph
from yolo_deploy.graph.layers import Conv
from yolo_deploy.graph.layouts import finish
from yolo_deploy.models.loading import architecture
from yolo_deploy.models.seeded import seed_weights
from yolo_deploy.models.yolov5 import P6, Scale, yolov5
from yolo_deploy.runtimes.fused import stem, tiles, tuning
from yolo_deploy.runtimes.fused.adapter import letterbox_launch
from yolo_deploy.runtimes.fused.launch import Launch
from yolo_deploy.runtimes.fused.machine_code import faults
from yolo_deploy.runtimes.fused.program import Program
from yolo_deploy.runtimes.source import Source

DEVICE = "cuda" if machine.gpus() else "cpu"
PICTURE = scene(0).image


def assert_agrees(source, precision, batch):
    with (
        Detector(source, "fused", precision=precision) as fused,
        Detector(source, "torch", "cpu") as plain,
    ):
        runtime = fused.pipeline.runtime
        for found, image in zip(runtime.run(batch, 0.0), batch, strict=True):
            wanted = plain.pipeline.runtime.run(image[None], 0.0)[0]
            assert found.scores.shape == wanted.scores.shape
            if precision == "fp32":
                assert np.allclose(found.xyxy, wanted.xyxy, rtol=1e-3, atol=0.02)
                assert np.allclose(found.scores, wanted.scores, atol=1e-4)
            both_ways(wanted, found, runtime.info.classes).require(precision, "fused")
        return runtime.run(batch, 1.0)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_every_row_agrees_at_an_odd_size_and_batch(precision):
    batch = np.stack([scene(seed, (160, 96)).image for seed in range(3)])
    nothing = assert_agrees(Source.open("demo"), precision, batch)
    assert [len(found.xyxy) for found in nothing] == [0, 0, 0]


def test_a_p6_model_with_odd_channel_counts():
    model = seed_weights(yolov5(Scale(0.33, 0.1875), P6, classes=130))
    assert_agrees(Source("p6", model), "fp32", scene(0, (128, 192)).image[None])


@pytest.mark.parametrize(
    "name",
    ["yolov5/tiny-v3.1.pt", "darknet/darknet-yolov4-csp.weights", "darknet/yolov4-tiny.weights"],
)
def test_other_activations_pools_and_routes(data, name):
    assert_agrees(Source.open(data / "weights" / name), "fp32", scene(0, (96, 64)).image[None])


@pytest.mark.parametrize("patches", [False, True])
def test_the_gpus_own_tiles_give_the_same_answers(monkeypatch, patches):
    """With channel counts that leave tiles part empty, and patches that overhang."""
    by_rule, used = tiles.by_rule, []

    def choose(problem, target=H100, *rest):
        tile = by_rule(problem, target._replace(processors=1), *rest)
        used.append((patches and tiles.with_patch(problem, tile)) or tile)
        return used[-1]

    if patches and DEVICE == "cuda" and machine.gpus()[0].sm < tiles.HOPPER:
        pytest.skip("needs a GPU with TMA")
    monkeypatch.setattr(tiles, "for_interpreter" if DEVICE == "cpu" else "by_rule", choose)
    model = seed_weights(yolov5(Scale(0.33, 0.375), classes=3))
    batch = np.stack([scene(seed, (96, 32)).image for seed in range(3)])
    assert_agrees(Source("odd", model), "fp16", batch)
    assert (sum(bool(tile.patch) for tile in used) > len(used) / 3) == patches


def tangled_cfg(seed):
    """Mostly 1x1 layers, joined, halved and added in every way that could trip a chain."""
    random, widths = np.random.default_rng(seed), []
    sections = ["[net]\nwidth=32\nheight=32\nchannels=3"]

    def conv(filters, size=1, stride=1, activation="leaky"):
        settings = f"filters={filters}\nsize={size}\nstride={stride}\nactivation={activation}"
        sections.append(f"[convolutional]\npad=1\n{settings}")
        widths.append(filters)

    conv(16, random.choice([1, 3, 5]), stride := random.choice([1, 2, 4]))
    conv(16, 3, 8 // stride)
    for kind in random.choice(["conv", "join", "half", "add", "back"], 14, p=[0.5] + [0.125] * 4):
        # Not a branch before its shortcut, which no kernel stores.
        others = [at for at in range(1, len(widths)) if "shortcut" not in [*sections, ""][at + 2]]
        other = random.choice(others[-4:])
        if kind == "join" and widths[-1] + widths[other] <= 64:
            pair = random.permutation([len(widths) - 1, other])
            sections.append(f"[route]\nlayers={pair[0]},{pair[1]}")
            widths.append(widths[-1] + widths[other])
        elif kind == "half" and widths[-1] % 2 == 0:
            sections.append(f"[route]\nlayers=-1\ngroups=2\ngroup_id={random.integers(2)}")
            widths.append(widths[-1] // 2)
        elif kind == "add":
            conv(widths[other])
            sections.append(f"[shortcut]\nfrom={other}\nactivation=linear")
            widths.append(widths[other])
        elif kind == "back":
            sections.append(f"[route]\nlayers={other}")
            widths.append(widths[other])
        else:
            conv(random.choice([6, 16, 24]), random.choice([1, 1, 1, 3]))
    for _ in range(2):  # Then a join of two results of one chain.
        conv(16, random.choice([1, 3]))
    sections.append("[route]\nlayers=-1,-2")
    conv(16)
    conv(7, activation="linear")
    return "\n".join([*sections, "[yolo]\nmask=0\nanchors=9,9\nclasses=2\nnum=1"])


@pytest.mark.parametrize("seed", range(1, 17))  # Some seeds give sums that are refused.
def test_chains_in_tangled_networks(seed):
    Path("a.cfg").write_text(tangled_cfg(seed))
    assert_agrees(timing_source("a.cfg"), "fp32", scene(seed, (32, 32)).image[None])


def test_tuning_keeps_the_fastest_tile_that_is_right(monkeypatch, fresh_cache):
    images = torch.from_numpy(scene(0, (64, 64)).image[None]).to(DEVICE)
    program = Program(*Source.open("demo").graph("fp16"), images.device, native=DEVICE == "cuda")
    launch = next(program.launches(images, None, None, None))
    slow, fast, wrong = (tiles.Tile(m, 64, 64, 4, 2) for m in (256, 128, 64))
    tiled = Launch.tiled
    monkeypatch.setattr(tiles, "options", lambda *_: [slow, fast, wrong])
    monkeypatch.setattr(tiles, "by_rule", lambda *_: slow)
    monkeypatch.setattr(tuning, "milliseconds", lambda option: option.tile.m)
    monkeypatch.setattr(  # The wrong one leaves most cells unwritten.
        Launch, "tiled", lambda *a: replace(tiled(*a), grid=(1,)) if a[1] == wrong else tiled(*a)
    )
    tuner = tuning.Tuner(H100, b"these kernels")
    tuner.tune(launch.tiled(slow), tuner.untried(launch))
    assert tuning.Tuner(H100, b"these kernels").tile(launch.problem) == fast
    assert not tuning.Tuner(H100, b"these kernels").untried(launch)
    assert tuning.Tuner(H100, b"other kernels").tile(launch.problem) == slow


@given(st.integers(1, 7), st.sampled_from([1, 2, 4]), st.data())
def test_the_widened_stem_is_the_same_convolution(size, stride, drawn):
    pad = drawn.draw(st.integers(max(0, size - stride + 1) // 2, size // 2))
    random = np.random.default_rng(size)
    weight, picture = (
        random.integers(-9, 9, (2, 3, size, size)),
        random.integers(0, 256, (8, 16, 3)),
    )
    wide, window = stem.widen(Conv("", [("", 2)], weight, None, np.zeros(2), stride, pad))
    planes = torch.from_numpy(picture).permute(2, 0, 1)[None]
    wanted = torch.conv2d(planes, torch.from_numpy(weight), None, stride, pad)[0].permute(1, 2, 0)
    padded = np.pad(picture.reshape(8, -1), ((pad, size), (12 * window.pad[1], 48)))
    for row, cell in itertools.product(range(8 // stride), range(4)):
        values = padded[row * stride :, 12 * cell + window.skip :][:size, : window.run]
        found = (wide.weight[:, 0] * values).sum((1, 2))
        assert found.tolist() == wanted[row, : 16 // stride].reshape(4, -1)[cell].tolist()


def test_the_real_yolov5n_in_fp16_with_thousands_of_candidates(data, yolov5n):
    picture, options = data / "coco128/images/000000000077.jpg", {"size": 320, "conf": 0.3}
    with Detector(yolov5n, "fused", precision="fp16", **options) as detector:
        assert_same(
            detector(picture), Detector(yolov5n, "torch", "cpu", **options)(picture), 1, 0.01
        )
        assert (
            len(detector.pipeline.runtime.run(PICTURE[None, :256, :320].copy(), 0.0)[0].xyxy)
            == 5040
        )


@pytest.mark.parametrize("name", catalog.YOLOV5_NAMES)
def test_all_ten_models_need_no_copy_and_no_upsampling(name):
    model = architecture(name)
    graph = trunk_graph(model)
    program = Program(graph, finish(graph, model.info), torch.device("meta"), native=True)
    steps, (stem_launch, *_) = program.layers.steps, program.steps
    assert stem_launch[0].stage.window.grain == 4
    assert [step.size for step in steps if not isinstance(step, Conv)] == [5, 5, 5]
    assert sum(len(step.outputs) == 2 for step in steps if isinstance(step, Conv)) == (
        11 if name.endswith("6") else 8
    )


@pytest.mark.parametrize(
    ("name", "operator"),
    [
        ("darknet-yolov2", "Softmax"),
        ("darknet-yolov4", "Sigmoid"),
        ("yolo-fastest-1.1", "Conv with groups"),
    ],
)
def test_other_graphs_are_refused_by_operator(data, name, operator):
    with pytest.raises(InputError, match=f"no kernel for {operator}"):
        Detector(data / f"weights/darknet/{name}.weights", "fused")


def test_fixed_shapes_and_the_yolov5_layout_run_and_built_in_nms_is_refused(cli):
    cli("export", "--layout", "yolov5", "--size", "96x64", "--batch", "2", "--precision", "fp16")
    with Detector("demo.onnx", "fused", conf=0.05) as detector:
        wanted = Detector("demo.onnx", "onnxruntime", "cpu", conf=0.05)(PICTURE)
        assert len(wanted)
        assert_same(detector(PICTURE), wanted, 1, 0.02)
    cli("export", "--layout", "boxes", "--out", "boxes.onnx")
    with pytest.raises(InputError, match="no kernel for NonMaxSuppression"):
        Detector("boxes.onnx", "fused")


def test_a_wrong_plan_is_caught_before_it_is_used(fresh_cache):
    with Detector("demo", "fused", size=64, precision="fp32") as detector:
        detector.pipeline.runtime.program.steps[3][0].bias += 1
        with pytest.raises(CheckError, match="fused plan"):
            detector(PICTURE)
    assert not list(fresh_cache.glob("checked/*"))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.float32])
def test_resizing_on_the_device_is_within_a_grey_level_of_opencv(dtype):
    sizes_wh, random = (
        [(1280, 720), (37, 91), (333, 200), (160, 100), (1, 1)],
        np.random.default_rng(0),
    )
    images = [random.integers(0, 256, (*size_wh[::-1], 3), np.uint8) for size_wh in sizes_wh]
    placements = [place(wh, InputSize(160, 100, exact=True), 1, "letterbox") for wh in sizes_wh]
    tensors = [torch.from_numpy(image).to(DEVICE) for image in images]
    frames = [DeviceFrame(t.data_ptr(), t.shape, t.stride(), 1, t) for t in tensors]
    out = torch.zeros(len(images), 100, 160, 3, dtype=dtype, device=DEVICE)
    table = torch.from_numpy(letterbox_table(frames, placements)).to(DEVICE)
    launch = letterbox_launch(table, out, 4096)
    launch.arguments.update(out=out.view(torch.uint8), value_bytes=dtype.itemsize)
    launch()
    if dtype != torch.uint8:
        out = (255 * out.view(-1, 3, 100, 160).flip(1).permute(0, 2, 3, 1).float()).round()
    wanted = np.stack([p.apply(image) for p, image in zip(placements, images, strict=True)])
    assert np.abs(out.cpu().numpy() - wanted.astype(int)).max() <= 1


def launched(*arguments):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    environment = {key: value for key, value in os.environ.items() if key != "TRITON_INTERPRET"}
    output = python("-m", "tests.launch_kernels", *arguments, cwd=ROOT, env=environment).stdout
    return [json.loads(line) for line in output.splitlines()]


@pytest.mark.parametrize(
    ("model", "batch", "sm", "patches"),
    [
        ("yolov5m", 32, 80, []),
        ("yolov5n", 1, 89, []),
        ("yolov5s", 32, 90, []),
        ("yolov5s", 1, 90, [1]),
    ],
)
def test_kernels_compile_to_tensor_core_code_and_launch(model, batch, sm, patches):
    kernels = launched(model, "fp16", batch, sm, *patches)
    assert {kernel["kernel"] for kernel in kernels} == {"conv", "pool", "head", "letterbox"}
    assert any(kernel["patch"] for kernel in kernels) == bool(patches)
    for kernel in kernels:
        ptx, name = kernel.pop("ptx"), kernel["kernel"]
        assert kernel["spilled"] <= 128, kernel
        assert kernel["loaded"]
        assert not kernel["faults"]
        if name == "conv":
            assert ("wgmma" if sm == 90 else "mma") in ptx, kernel
            assert "tanh.approx" in ptx
            assert ("cp.async.bulk.tensor" in ptx) == bool(kernel["patch"])
        if name in ("conv", "pool"):
            assert not re.search(r"(ld|st)\.global\.b(8|16) ", ptx), kernel
        if name != "letterbox":
            assert kernel["attributes"] == ((batch, sm) == (1, 90))
            first = re.search(r"griddepcontrol\.wait|(ld|st)\.global|cp\.async", ptx)[0]
            assert (first == "griddepcontrol.wait") == bool(kernel["attributes"]), kernel


@pytest.mark.parametrize(
    ("address", "pending", "fault"),
    [("UR6", 0, None), ("UR6", 1, "overwrites an input"), ("UR8", 0, "never set")],
)
def test_the_assemblers_faults_would_be_seen(address, pending, fault):
    program = [
        f"UMOV {address}, 0x400",
        "UMOV UR7, 0x40",
        "LDSM.16.M88.4 R8, [R4]",
        "HGMMA.64x64x16.F32 R24, R8, gdesc[UR4], R24, gsb0",
        f"WARPGROUP.DEPBAR.LE gsb0, {pending:#x}",
        "@P0 BRA 0x20",
        "EXIT",
    ]
    found = faults("".join(f"/*{16 * at:04x}*/ {line} ;\n" for at, line in enumerate(program)))
    assert [fault in line for line in found] == [True] * bool(fault)
