"""The GPU branches of the `fused` and `torch` runtimes; without a GPU, on a stand-in for CUDA."""

from types import SimpleNamespace

import numpy as np
import pytest

pytest.importorskip("triton")
pytest.importorskip("cuda.bindings")

import torch

from tests import torch_cuda_stand_in
from tests.helpers import assert_same
from yolo_deploy import Detector, InputError
from yolo_deploy.benchmarks.latency import timing_source
from yolo_deploy.core import machine
from yolo_deploy.data.scenes import scene
from yolo_deploy.runtimes.fused import tiles, tuning

REAL_GPU = bool(machine.gpus())
PICTURES = [scene(seed, (192, 64)).image for seed in range(3)]
BY_RULE = tiles.by_rule
OPTIONS = {"size": 96, "conf": 0.02, "precision": "fp32"}


@pytest.fixture
def wanted():
    with Detector("demo", "onnxruntime", "cpu", **OPTIONS) as detector:
        results = detector.batch(PICTURES)
    assert all(results)
    return results


@pytest.fixture
def gpu(wanted, monkeypatch):
    if not REAL_GPU:
        torch_cuda_stand_in.install(monkeypatch, gpus=2)
        monkeypatch.setattr(tiles, "by_rule", lambda problem, *_: tiles.for_interpreter(problem))


def on_device(array, stream=None):
    """With NumPy's strides, which may be negative."""
    whole = array if array.base is None else array.base
    held = torch.from_numpy(whole).to("cuda" if REAL_GPU else "cpu")
    address = held.data_ptr() + array.ctypes.data - whole.ctypes.data
    interface = array.__array_interface__ | {"data": (address, False), "stream": stream}
    return SimpleNamespace(__cuda_array_interface__=interface, held=held)


@pytest.mark.parametrize("runtime", ["fused", "torch"])
def test_replayed_graphs_take_host_and_device_frames(gpu, wanted, runtime):
    stream = torch.cuda.Stream(0).cuda_stream if REAL_GPU else 77
    frames = [
        on_device(PICTURES[0].copy(), stream),
        on_device(PICTURES[1][::-1, :, ::-1].copy()[::-1, :, ::-1]),
        on_device(np.pad(PICTURES[2], ((1, 2), (3, 4), (0, 1)))[1:-2, 3:-4, :3]),
    ]
    with Detector("demo", runtime, "cuda", **OPTIONS) as detector:
        replays = torch_cuda_stand_in.Graph.replays
        for found, reference in zip(detector.submit(PICTURES).result(), wanted, strict=True):
            assert_same(found, reference, 0.01, 1e-4)
        for found, reference in zip(detector.batch(frames[::-1]), wanted[::-1], strict=True):
            assert_same(found, reference, 0.01, 1e-4)  # Halving is exact.
    if not REAL_GPU:
        assert torch_cuda_stand_in.Graph.replays == replays + 2
        assert set(torch_cuda_stand_in.awaited) == {1, stream}


def test_a_lone_large_batch_runs_in_two_parts_that_warmup_has_captured(gpu, wanted):
    with Detector("demo", "torch", "cuda", **OPTIONS) as detector:
        detector.warmup((192, 64), 21)
        plans = set(detector.pipeline.runtime._plans)
        for found, reference in zip(detector.batch(PICTURES * 7), wanted * 7, strict=True):
            assert_same(found, reference, 0.01, 1e-4)
        assert set(detector.pipeline.runtime._plans) == plans
    assert sorted(shape[0] for shape in plans) == [8, 16, 32]


def test_a_plan_made_in_the_apps_inference_mode_works_outside_it(gpu, wanted):
    with torch.inference_mode():
        detector = Detector("demo", "torch", "cuda", **OPTIONS)
        detector(PICTURES[0])
    with detector:
        assert_same(detector(PICTURES[1]), wanted[1], 0.01, 1e-4)
        detector.pipeline.runtime.network_only(np.zeros((1, 32, 96, 3), np.uint8), 0.25, False)()


def test_a_tile_that_does_not_load_gives_way_to_the_next(gpu, monkeypatch):
    monkeypatch.setattr(tiles, "by_rule", BY_RULE)
    with Detector("demo", "fused", "cuda") as detector:
        runtime = detector.pipeline.runtime
        images = torch.empty(8, 640, 640, 3, dtype=torch.uint8, device=runtime.device)

        def tiles_unless(refused):
            monkeypatch.setattr(runtime, "_load", lambda some: [not refused(x) for x in some])
            return [launch.tile for launch in runtime.launches(images, 0.25) if launch.tile]

        assert 128 in {tile.m for tile in tiles_unless(lambda _: False)}
        assert {tile.m for tile in tiles_unless(lambda x: x.tile and x.tile.m > 64)} == {64}
        with pytest.raises(InputError, match="cannot compile the fused runtime's head kernel"):
            tiles_unless(lambda x: x.kernel.__name__ == "head")
        with pytest.raises(InputError, match="no tile"):
            tiles_unless(lambda x: x.tile)


def test_tuning_is_done_once(gpu, wanted, monkeypatch, fresh_cache):
    monkeypatch.setenv("YOLO_DEPLOY_TUNE", "1")
    timed, measure = [], tuning.milliseconds if REAL_GPU else lambda _: 1.0
    monkeypatch.setattr(tuning, "milliseconds", lambda run: timed.append(run.tile) or measure(run))
    monkeypatch.setattr(tiles, "options", lambda *a, real=tiles.options: real(*a)[:1])
    counts = []
    for _ in range(2):
        with Detector("demo", "fused", "cuda", **OPTIONS) as detector:
            assert_same(detector(PICTURES[0]), wanted[0], 0.01, 1e-4)
        counts.append(len(timed))
    assert counts[0] == counts[1] > 20


@pytest.mark.gpu
@pytest.mark.parametrize("runtime", ["fused", "torch"])
def test_tensors_as_frames_and_flat_memory(runtime):
    picture = scene(0).image
    with Detector(timing_source("demo"), runtime, "cuda") as detector:
        assert_same(detector(torch.from_numpy(picture).cuda()), detector(picture), 1, 0.03)
        frames, reserved = [scene(0, (320, height)).image for height in range(40, 320, 20)], []
        for calls in (200, 10_000):
            for at in range(calls):
                detector(frames[at % len(frames)])
            reserved.append(torch.cuda.memory_reserved())
        assert reserved[1] == reserved[0]
