"""The adapter, through a stand-in for the engine; CUDA is real where there is a GPU."""

import json
import runpy
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

pytest.importorskip("cuda.bindings")

from tests import cuda_stand_in, tensorrt_stand_in
from tests.conftest import ROOT
from tests.helpers import assert_same, wait_until
from yolo_deploy import CheckError, Detector, InputError
from yolo_deploy.core import machine
from yolo_deploy.core.images import write_picture
from yolo_deploy.data.scenes import scene
from yolo_deploy.exporters.conformance import conform
from yolo_deploy.runtimes.tensorrt import cuda, library

PICTURES = [scene(seed, size).image for seed, size in enumerate([(320, 200), (200, 400)] * 4)]
REAL_GPU = bool(machine.gpus())


def install_stand_in(patch):
    stand_in = library.Library(library.STANDARD, tensorrt_stand_in)
    patch.setattr(library, "find_library", lambda flavour=None: stand_in)
    if not REAL_GPU:
        driver = cuda_stand_in.Driver()
        patch.setattr(cuda, "load_driver", lambda: driver)
        patch.setattr(machine, "gpus", lambda: (machine.Gpu("Stand-in GPU", 86),))


@pytest.fixture(autouse=True)
def _stand_in(monkeypatch, fresh_cache):
    install_stand_in(monkeypatch)
    tensorrt_stand_in.builds.clear()
    tensorrt_stand_in.faults.clear()


@pytest.fixture
def wanted(demo_onnx):
    return Detector(demo_onnx, "onnxruntime", "cpu").batch(PICTURES)


def test_conformance():
    assert conform("tensorrt", "cuda", "fp32")


@pytest.mark.parametrize(
    "options",
    [
        "--batch 1-3",
        "--batch 2-5 --layout yolov5",
        "--batch 3 --layout boxes",
        "--precision fp16 --batch 1-2",
    ],
)
def test_any_number_of_images_from_any_thread_on_any_profile(cli, wanted, options):
    said = cli("export", "--fmt", "trt", "--precision", "fp32", *options.split()).out
    assert "Verified the engine" in said
    loose = 100 if "fp16" in options else 1
    with Detector("demo.engine") as detector, ThreadPoolExecutor(4) as pool:
        assert (detector.runtime, detector.precision) == (
            "tensorrt",
            "fp16" if loose > 1 else "fp32",
        )
        for results in (detector.batch(PICTURES), pool.map(detector, PICTURES)):
            for found, reference in zip(results, wanted, strict=True):
                assert_same(found, reference, 0.01 * loose, 1e-4 * loose)
    if not REAL_GPU:
        assert cuda.load_driver().graph_launches > 4
        assert not cuda.load_driver().live
    with pytest.raises(InputError, match="sizes up to 320"):
        Detector("demo.engine", size=640)


@pytest.mark.parametrize("prefixed", [False, True])
def test_other_tools_plans(cli, prefixed):
    cli("export", "--layout", "yolov5", "--size", "320x320", "--batch", "2")
    plan = tensorrt_stand_in.make_plan(onnx.load("demo.onnx").SerializeToString(), None)
    header = json.dumps(
        {"task": "detect", "stride": 32, "names": dict(enumerate("abcde"))}
    ).encode()
    Path("a.engine").write_bytes((len(header).to_bytes(4, "little") + header) * prefixed + plan)
    with Detector("a.engine") as detector:
        assert detector.names == tuple("abcde" if prefixed else "01234")
        assert_same(
            detector.batch(PICTURES[:3])[2],
            Detector("demo.onnx", device="cpu")(PICTURES[2]),
            0.01,
            1e-4,
        )


def test_an_onnx_file_builds_once_for_each_size_and_a_damaged_cache_heals(demo_onnx, fresh_cache):
    def start(size=None):
        Detector(demo_onnx, "tensorrt", size=size).close()
        return len(tensorrt_stand_in.builds)

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(start, [None, None])) == [1, 1]
    (engine,) = fresh_cache.glob("engines/*.engine")
    engine.write_bytes(engine.read_bytes()[:-9])
    assert [start(), start(), start(160)] == [2, 2, 3]
    (timings,) = fresh_cache.glob("timings/*")
    assert timings.read_bytes() == b"+++"
    timings.write_bytes(b"damaged")
    assert (start(192), timings.read_bytes()) == (4, b"+")


def test_a_process_killed_mid_build_leaves_a_sound_cache(demo_onnx, wanted):
    import subprocess

    script = f"""
import pathlib, time, pytest
from tests import test_tensorrt as t
t.install_stand_in(pytest.MonkeyPatch())
sign = pathlib.Path({str(Path.cwd() / "building")!r})
t.tensorrt_stand_in.make_plan = lambda *_: (sign.touch(), time.sleep(300))
t.Detector({str(demo_onnx)!r}, "tensorrt")
"""
    with (
        subprocess.Popen([sys.executable, "-c", script], cwd=ROOT) as builder,
        ThreadPoolExecutor(1) as pool,
    ):
        wait_until(Path("building").exists)
        second = pool.submit(Detector, demo_onnx, "tensorrt")
        time.sleep(0.5)
        waited = not tensorrt_stand_in.builds
        builder.kill()
        assert waited
        assert_same(second.result()(PICTURES[0]), wanted[0], 0.01, 1e-4)


def test_a_wrong_engine_is_neither_written_nor_cached(cli, demo_onnx, fresh_cache):
    tensorrt_stand_in.faults.add("answers")
    cli("export", "--fmt", "trt", "--precision", "fp32", status=1)
    with pytest.raises(CheckError, match="does not match"):
        Detector(demo_onnx, "tensorrt")
    assert not list(Path().rglob("*.engine*"))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("parse", "Frobnicate"),
        ("build", "out of workspace"),
        ("context", "create a context"),
        ("address", "bind images"),
        ("execute", "run the engine"),
    ],
)
def test_every_none_and_false_becomes_a_message(demo_onnx, fault, message):
    tensorrt_stand_in.faults.add(fault)
    with pytest.raises(InputError, match=message):
        Detector(demo_onnx, "tensorrt")


def test_an_engine_that_cannot_be_captured_still_runs(demo_onnx, wanted):
    tensorrt_stand_in.faults.add("capture")
    with Detector(demo_onnx, "tensorrt") as detector:
        for _ in range(3):
            assert_same(detector(PICTURES[0]), wanted[0], 0.01, 1e-4)


def test_a_mismatch_names_both_sides(cli, monkeypatch):
    cli("export", "--fmt", "trt")
    monkeypatch.setattr(tensorrt_stand_in, "__version__", "11.4.0")
    install_stand_in(monkeypatch)
    with pytest.raises(
        InputError, match=r"built by TensorRT 10\.3\.0 for .+, and this is TensorRT 11\.4\.0 on "
    ):
        Detector("demo.engine")


def test_frames_on_the_gpu_in_the_apps_own_context(demo_onnx, wanted):
    class Frame:
        def __init__(self, image):
            self.shape = image.shape
            self.dtype = image.dtype
            address = int(app.call("cuMemAlloc", image.nbytes))
            app.call("cuMemcpyHtoD", address, image.ctypes.data, image.nbytes)
            self.__cuda_array_interface__ = {
                "shape": image.shape,
                "typestr": "|u1",
                "data": (address, False),
                "version": 3,
            }

    app = cuda.Cuda(0)
    with app.current(), Detector(demo_onnx, "tensorrt") as detector:
        before = int(app.call("cuCtxGetCurrent"))
        for found, reference in zip(
            detector.batch([Frame(p) for p in PICTURES]), wanted, strict=True
        ):
            assert_same(found, reference, 0.01, 1e-4)
        assert int(app.call("cuCtxGetCurrent")) == before
        with pytest.raises(InputError, match="uint8"):
            detector(Frame(np.zeros((8, 8, 3), np.float32)))


@pytest.mark.gpu
def test_the_pycuda_app(demo_onnx, wanted, monkeypatch, capsys):
    pytest.importorskip("pycuda")
    write_picture(Path("a.png"), PICTURES[0])
    monkeypatch.setattr(sys, "argv", ["pycuda_app.py", str(demo_onnx), "a.png"])
    runpy.run_path(str(ROOT / "runtimes/pycuda_app.py"), run_name="__main__")
    rows = json.loads(capsys.readouterr().out)["detections"]
    assert [row["label"] for row in rows] == wanted[0].labels
