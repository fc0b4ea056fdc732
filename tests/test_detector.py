import gc
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from tests.helpers import assert_same, python
from yolo_deploy import CheckError, Detector, InputError
from yolo_deploy.core import catalog, machine, parallel
from yolo_deploy.core.boxes import iou
from yolo_deploy.core.errors import UnavailableError
from yolo_deploy.core.extras import import_openvino
from yolo_deploy.core.timing import Timing
from yolo_deploy.data.scenes import scene
from yolo_deploy.exporters.conformance import configurations, conform
from yolo_deploy.runtimes import selection
from yolo_deploy.runtimes.base import Request
from yolo_deploy.runtimes.onnxruntime import OnnxCpu, OnnxGpu
from yolo_deploy.runtimes.source import Source
from yolo_deploy.runtimes.torch import TorchPlanned

PICTURES = [
    scene(seed, size).image for seed, size in enumerate([(416, 312), (300, 500), (640, 200)] * 4)
]


@pytest.fixture(scope="module")
def detector(demo_onnx):
    with Detector(demo_onnx, "onnxruntime", "cpu", threads=2) as opened:
        yield opened


@pytest.mark.parametrize(
    ("runtime", "device", "precision"),
    [pytest.param(*c, marks=[pytest.mark.gpu] * (c[1] != "cpu")) for c in configurations()],
)
def test_conformance(runtime, device, precision):
    try:
        assert conform(runtime, device, precision)
    except UnavailableError as error:
        if device == "cpu" or runtime in ("torch", "fused"):
            raise
        pytest.skip(str(error))


def test_conformance_fails_a_runtime_that_is_two_pixels_off(monkeypatch):
    infer = OnnxCpu.infer
    monkeypatch.setattr(
        OnnxCpu, "infer", lambda *arguments: infer(*arguments) + np.float32([2] + [0] * 9)
    )
    with pytest.raises(CheckError):
        conform("onnxruntime", "cpu", "fp32")


@pytest.mark.parametrize("adapter", ["onnxruntime", "torch"])
def test_the_gpu_adapters_logic_on_the_cpu(detector, monkeypatch, adapter):
    source, request = Source.open(catalog.DEMO_CHECKPOINT), Request(None, "fp32", 1)
    runtime = (
        TorchPlanned(source.model, request)
        if adapter == "torch"
        else OnnxGpu(source, request, ("CPUExecutionProvider", {}))
    )
    monkeypatch.setattr(selection, "_load", lambda *_: runtime)
    for found, picture in zip(
        Detector(source, adapter, "cpu").batch(PICTURES[:9]), PICTURES, strict=False
    ):
        assert_same(found, detector(picture), 0.01, 1e-4)
    everything = runtime.run(np.zeros((1, 320, 320, 3), np.uint8), 0.0)[0]
    assert (len(everything.xyxy), everything.dropped) == (3000, 3300)


def test_the_demo_model_finds_what_the_scene_holds(detector):
    image, boxes, class_ids = scene(0)
    found = detector(image)
    assert (found.xyxy.dtype, found.scores.dtype, found.class_ids.dtype) == (
        np.float32,
        np.float32,
        np.int64,
    )
    overlaps = iou(boxes, found.xyxy)
    assert overlaps.max(1).min() > 0.6
    assert np.array_equal(found.class_ids[overlaps.argmax(1)], class_ids)


@pytest.mark.parametrize("runtime", ["native", "onnxruntime", "openvino"])
def test_eight_threads_and_any_batch_give_the_serial_results(demo_onnx, runtime):
    with (
        Detector(demo_onnx, runtime, "cpu", conf=0.01, threads=2) as detector,
        ThreadPoolExecutor(8) as pool,
    ):
        serial = [detector(picture) for picture in PICTURES]
        batches = pool.map(
            lambda count: detector.batch(PICTURES[:count]), [0, 1, 2, 3, 7, 12, 12, 12]
        )
        for results in [list(pool.map(detector, PICTURES * 4)), *batches]:
            for found, wanted in zip(results, serial * 4, strict=False):
                assert_same(found, wanted)


def test_thresholds_filters_and_names(detector, demo_onnx):
    everything = detector(PICTURES[0])
    label = everything.labels[0]

    def run(**options):
        return Detector(demo_onnx, "onnxruntime", "cpu", **options)(PICTURES[0])

    assert set(run(classes=[label]).labels) == {label} != set(everything.labels)
    assert set(run(conf={label: 1.0}).labels) == set(everything.labels) - {label}
    assert_same(run(max_det=2), everything[:2])
    assert run(names=list("abcde")).labels == ["abcde"[index] for index in everything.class_ids]
    assert len(run(classes=[])) == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"conf": 25}, "from 0 to 1"),
        ({"iou": float("nan")}, "from 0 to 1"),
        ({"classes": ["unicorn"]}, "unicorn"),
        ({"classes": [5]}, "no class 5"),
        ({"names": ["a"]}, "1 class names"),
        ({"names": []}, "empty"),
        ({"runtime": "tflite"}, "tflite"),
        ({"runtime": "torch"}, "runs checkpoints"),
        ({"device": "tpu"}, "tpu"),
        ({"device": "cuda:99"}, "cuda:99 was asked for"),
        ({"precision": "int8"}, "--precision int8"),
        ({"max_det": 0}, "max_det"),
        ({"threads": 0}, "threads"),
    ],
)
def test_bad_options(demo_onnx, options, message):
    with pytest.raises(InputError, match=message):
        Detector(demo_onnx, **{"runtime": "onnxruntime", **options})


@pytest.mark.skipif(bool(machine.gpus()), reason="about machines without a GPU")
@pytest.mark.parametrize("options", [{"device": "cuda"}, {"runtime": "tensorrt"}])
def test_a_gpu_request_never_becomes_a_cpu_run(demo_onnx, options):
    with pytest.raises(InputError, match="GPU"):
        Detector(demo_onnx, **options)


def test_misuse(demo_onnx):
    with Detector(demo_onnx, "onnxruntime") as detector:
        with pytest.raises(InputError, match="several pictures"):
            detector.batch(PICTURES[0])
        with pytest.raises(InputError, match="uint8"):
            detector.batch([*PICTURES, PICTURES[0] / 255])
        assert len(detector(np.zeros((1, 5000, 3), np.uint8))) == 0
    with pytest.raises(InputError, match="closed"):
        detector(PICTURES[0])


@pytest.mark.parametrize(
    ("limit", "wanted"), [("max", 8), ("250000", 3), ("50000", 1), ("9000000", 8)]
)
def test_a_containers_cpu_limit_bounds_the_threads(monkeypatch, tmp_path, limit, wanted):
    (path := tmp_path / "cpu.max").write_text(f"{limit} 100000\n")
    monkeypatch.setattr(parallel, "_CPU_LIMIT", path)
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: 8)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16))
    assert parallel.cores.__wrapped__() == wanted


def test_openvinos_first_run_goes_alone(demo_onnx, monkeypatch):
    request, events = import_openvino().InferRequest, []
    infer = request.infer

    def slowly(*arguments, **options):
        events.append("began")
        time.sleep(0.2)
        events.append("ended")
        return infer(*arguments, **options)

    monkeypatch.setattr(request, "infer", slowly)
    monkeypatch.setattr("yolo_deploy.runtimes.openvino._has_run", threading.Event())
    Detector(demo_onnx, "openvino", threads=2).batch(PICTURES[:1] * 2)
    assert events == ["began", "ended"] * 2


def test_auto_races_once_and_remembers(demo_onnx, fresh_cache, monkeypatch):
    first = Detector(demo_onnx, device="cpu")
    (record,) = (fresh_cache / "choices").iterdir()
    assert (record.read_text(), first.precision) == (first.runtime, "fp32")
    monkeypatch.setattr(selection, "_race", None)
    for winner in ("openvino", "onnxruntime", "native"):
        record.write_text(winner)
        assert Detector(demo_onnx, device="cpu").runtime == winner


@pytest.mark.parametrize("fastest", ["native", "onnxruntime", "openvino"])
def test_auto_keeps_the_winner_and_closes_the_rest(demo_onnx, fresh_cache, monkeypatch, fastest):
    def race(calls, *_):
        return {name: Timing(1 + (name != fastest), 2, 1) for name in calls}

    def load(name, source, request):
        runtime = OnnxCpu(source, request)
        runtime.name, runtime.close = name, lambda: closed.append(name)
        return runtime

    closed = []
    monkeypatch.setattr(selection, "race", race)
    monkeypatch.setattr(selection, "_load", load)
    assert Detector(demo_onnx, device="cpu").runtime == fastest
    assert sorted([*closed, fastest]) == ["native", "onnxruntime", "openvino"]


def test_auto_passes_over_a_gpu_runtime_that_fails_at_its_first_run(demo_onnx, monkeypatch, caplog):
    def load(name, source, request):
        runtime = OnnxCpu(source, request)
        runtime.name = name
        if name != "torch":
            runtime.infer = lambda *_: open("no C compiler")  # noqa: PTH123, SIM115
        return runtime

    monkeypatch.setattr(machine, "gpus", lambda: (machine.Gpu("Any", 86),))
    monkeypatch.setattr(selection, "_load", load)
    assert Detector(demo_onnx).runtime == "torch"
    assert "fused runtime failed" in caplog.text


def test_a_size_off_the_stride_is_refused_before_any_race(demo_onnx):
    with pytest.raises(InputError, match="try 128x128"):
        Detector(demo_onnx, size="100x100")


def test_tiles_find_small_objects_once(demo_onnx):
    parts = [scene(seed) for seed in range(16)]
    image = np.vstack(
        [np.hstack([part.image for part in parts[at : at + 4]]) for at in range(0, 16, 4)]
    )
    truth = np.concatenate(
        [
            part.boxes_xyxy + np.tile([at % 4 * 416, at // 4 * 312], 2)
            for at, part in enumerate(parts)
        ]
    )
    class_ids = np.concatenate([part.class_ids for part in parts])

    def claims(found, boxes, classes):
        return ((iou(boxes, found.xyxy) > 0.3) & (classes[:, None] == found.class_ids)).sum(1)

    whole, tiled = (
        claims(Detector(demo_onnx, tile=tile)(image), truth, class_ids) for tile in (False, 416)
    )
    seamless = np.concatenate(
        [claims(Detector(demo_onnx)(part.image), *part[1:]) for part in parts]
    )
    assert (tiled > 0).mean() > max(0.9, (whole > 0).mean() + 0.2)
    assert (tiled > 1).mean() < (seamless > 1).mean() + 0.03


def test_tta_finds_the_same_objects(detector, demo_onnx):
    plain, merged = detector(PICTURES[0]), Detector(demo_onnx, tta=True)(PICTURES[0])
    assert iou(scene(0).boxes_xyxy, merged.xyxy).max(1).min() > 0.6
    assert iou(merged.xyxy[merged.scores > 0.5], scene(0).boxes_xyxy).max(1).min() > 0.5
    assert merged.scores[:5].sum() > plain.scores[:5].sum()


@pytest.mark.parametrize("runtime", ["native", "onnxruntime", "openvino"])
def test_open_and_close_leave_nothing_behind(demo_onnx, runtime):
    def cycle():
        with Detector(demo_onnx, runtime, "cpu", size=64, threads=2) as detector:
            detector.batch(PICTURES[:1] * 3)
        gc.collect()
        return threading.active_count(), psutil.Process().num_fds(), psutil.Process().num_threads()

    before = [cycle() for _ in range(2)][-1]
    after = [cycle() for _ in range(6)][-1]
    assert all(late <= early for early, late in zip(before, after, strict=True))


def test_running_is_quiet_and_needs_no_pytorch(demo_onnx):
    script = f"""
import os, sys, cv2, numpy
threads = cv2.getNumThreads()
from yolo_deploy import Detector
for runtime in ("native", "onnxruntime", "openvino"):
    Detector({str(demo_onnx)!r}, runtime)(numpy.zeros((9, 9, 3), "uint8"))
assert cv2.getNumThreads() == threads and "torch" not in sys.modules
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1" and sys.modules["openvino_telemetry"] is None
"""
    done = python("-c", script)
    assert done.stdout + done.stderr == ""
