"""The fused runtime: on a GPU where there is one, otherwise in Triton's interpreter."""

import json
import os

import numpy as np
import pytest

pytest.importorskip("triton")

import torch

from tests.conftest import ROOT
from tests.helpers import assert_same, python
from yolo_deploy import CheckError, Detector, InputError
from yolo_deploy.benchmarks.latency import timing_source
from yolo_deploy.core import catalog, machine
from yolo_deploy.core.compare import both_ways
from yolo_deploy.core.geometry import InputSize, place
from yolo_deploy.data.scenes import scene
from yolo_deploy.graph.from_torch import trunk_graph
from yolo_deploy.graph.layers import Conv
from yolo_deploy.graph.layouts import finish
from yolo_deploy.models.loading import architecture
from yolo_deploy.models.seeded import seed_weights
from yolo_deploy.models.yolov5 import P6, Scale, yolov5
from yolo_deploy.runtimes.fused import tiles
from yolo_deploy.runtimes.fused.adapter import letterbox_launch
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


def test_the_gpus_own_tiles_give_the_same_answers(monkeypatch):
    monkeypatch.setattr(tiles, "for_interpreter", lambda problem: tiles.by_rule(problem, 2))
    assert_agrees(Source.open("demo"), "fp32", scene(0, (64, 32)).image[None])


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
    steps = Program(
        graph, finish(graph, model.info), torch.device("meta"), native=True
    ).layers.steps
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


def test_a_wrong_plan_is_caught_before_it_is_used(fresh_cache):
    with Detector("demo", "fused", size=64, precision="fp32") as detector:
        detector.pipeline.runtime.program._constants[3]["bias"] += 1
        with pytest.raises(CheckError, match="fused plan"):
            detector(PICTURE)
    assert not list(fresh_cache.glob("checked/*"))


@pytest.mark.parametrize("size_wh", [(1280, 720), (37, 91), (333, 200), (160, 100)])
def test_resizing_on_the_device_is_within_a_grey_level_of_opencv(size_wh):
    image = np.random.default_rng(0).integers(0, 256, (*size_wh[::-1], 3), np.uint8)
    placement = place(size_wh, InputSize(160, 160), 32, "letterbox")
    frame = torch.from_numpy(image).to(DEVICE)
    wanted = placement.apply(image).astype(int)
    with Detector("demo", "fused") as detector:
        from yolo_deploy.runtimes.torch_cuda import PlannedRuntime

        for resize in (
            lambda *a: letterbox_launch(*a)(),
            lambda *a: PlannedRuntime.letterbox(detector.pipeline.runtime, *a),
        ):
            resize(
                frame, placement, out := torch.zeros(wanted.shape, dtype=torch.uint8, device=DEVICE)
            )
            assert np.abs(out.cpu().numpy() - wanted).max() <= 1


def compiled(*arguments):
    environment = {key: value for key, value in os.environ.items() if key != "TRITON_INTERPRET"}
    output = python("-m", "tests.compile_kernels", *arguments, cwd=ROOT, env=environment).stdout
    return [json.loads(line) for line in output.splitlines()]


def test_kernels_compile_to_tensor_core_code():
    kernels = compiled("yolov5s", "fp16", 32, 80, 89, 90)
    assert {kernel["kernel"] for kernel in kernels} == {"conv", "pool", "head", "letterbox"}
    assert max(kernel["shared"] for kernel in kernels) <= 99 * 1024
    for kernel in (kernel for kernel in kernels if kernel["kernel"] == "conv"):
        assert kernel["wgmma" if kernel["sm"] == 90 else "mma"], kernel
        assert kernel["tanh.approx"]


@pytest.mark.gpu
@pytest.mark.parametrize("runtime", ["fused", "torch"])
def test_frames_on_the_gpu_and_flat_memory(runtime):
    source = timing_source("demo")
    with Detector(source, runtime, "cuda") as detector:
        assert_same(detector(torch.from_numpy(PICTURE).cuda()), detector(PICTURE), 1, 0.03)
        frames, reserved = [scene(0, (320, height)).image for height in range(40, 320, 20)], []
        for calls in (200, 10_000):
            for at in range(calls):
                detector(frames[at % len(frames)])
            reserved.append(torch.cuda.memory_reserved())
        assert reserved[1] == reserved[0]
