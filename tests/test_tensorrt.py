"""The adapter, through a stand-in for the engine; CUDA is real where there is a GPU."""

import itertools
import json
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

pytest.importorskip("cuda.bindings")

from tests import cuda_stand_in, tensorrt_stand_in
from tests.conftest import ROOT
from tests.helpers import assert_same, python, wait_until
from yolo_deploy import CheckError, Detector, InputError
from yolo_deploy.core import machine
from yolo_deploy.core.device_frames import DEFAULT_STREAM, recognised
from yolo_deploy.core.images import write_picture
from yolo_deploy.data.scenes import scene
from yolo_deploy.exporters.conformance import conform
from yolo_deploy.runtimes.tensorrt import cuda, letterbox, library
from yolo_deploy.runtimes.tensorrt.letterbox import PTX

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


def test_conformance_also_covers_resizing_on_the_gpu(monkeypatch):
    assert conform("tensorrt", "cuda", "fp32")
    table = letterbox.letterbox_table
    monkeypatch.setattr(
        letterbox, "letterbox_table", lambda *a: table(*a) + 9 * (np.arange(10) == 8)
    )
    with pytest.raises(CheckError, match="frames on the GPU"):
        conform("tensorrt", "cuda", "fp32")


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


@pytest.fixture
def app():
    """An app's own use of CUDA, whose context is current."""
    with (own := cuda.Cuda(0)).current():
        yield own


def on_device(app, image, protocol, view=lambda array: array):
    """`view` of an array in GPU memory that a stream has yet to write."""
    address = int(app.call("cuMemAlloc", image.nbytes))
    stream = app.stream if protocol == "interface" else DEFAULT_STREAM
    app.call("cuMemcpyHtoDAsync", address, image.ctypes.data, image.nbytes, stream)
    # NumPy describes the memory, and never reads it.
    array = view(
        cuda_stand_in.bytes_at(address, image.nbytes).view(image.dtype).reshape(image.shape)
    )
    if protocol == "interface":
        interface = array.__array_interface__ | {"stream": int(stream)}
        return SimpleNamespace(__cuda_array_interface__=interface)
    maker = threading.current_thread()

    def export(stream):
        assert (stream, threading.current_thread()) == (DEFAULT_STREAM, maker)
        return array.__dlpack__()

    return SimpleNamespace(__dlpack_device__=lambda: (2, 0), __dlpack__=export)


@pytest.mark.parametrize("protocol", ["interface", "dlpack"])
@pytest.mark.parametrize("layout", ["fast", "yolov5"])
def test_frames_on_the_gpu_in_the_apps_own_context(cli, app, wanted, layout, protocol):
    cli("export", "--fmt", "trt", "--precision", "fp32", "--batch", "2-3", "--layout", layout)
    padded = np.pad(PICTURES[1], ((3, 2), (5, 9), (0, 1)))
    planar_rgb = PICTURES[2].transpose(2, 0, 1)[::-1].copy()
    frames = [
        on_device(app, PICTURES[0], protocol),
        on_device(app, padded, protocol, lambda array: array[3:-2, 5:-9, :3]),
        on_device(app, planar_rgb, protocol, lambda array: array[::-1].transpose(1, 2, 0)),
    ]
    with Detector("demo.engine") as detector:
        before = int(app.call("cuCtxGetCurrent"))
        for found, reference in zip(detector.batch(frames * 2), wanted[:3] * 2, strict=True):
            assert len(found)
            assert_same(found, reference, 0.5, 0.01)
        assert int(app.call("cuCtxGetCurrent")) == before
        with pytest.raises(InputError, match=r"uint8.*got float32 \(8, 8, 3\)"):
            detector(on_device(app, np.zeros((8, 8, 3), np.float32), protocol))


@pytest.mark.skipif(REAL_GPU, reason="counts the stand-in driver's copies")
def test_a_frame_on_the_gpu_never_comes_to_the_host(app, demo_onnx):
    picture, driver = scene(0, (1280, 720)).image, cuda.load_driver()
    with Detector(demo_onnx, "tensorrt") as detector:
        copied = []
        for frame in (picture, on_device(app, picture, "interface")):
            driver.downloaded = 0
            assert len(detector(frame))
            copied.append(driver.downloaded)
    assert abs(copied[1] - copied[0]) < 1000


@pytest.mark.skipif(REAL_GPU, reason="marks the stand-in driver's memory")
def test_a_frame_in_another_context_is_copied_first(app, demo_onnx, wanted):
    upside_down, driver = PICTURES[0][::-1].copy(), cuda.load_driver()
    frame = on_device(app, upside_down, "interface", lambda array: array[::-1])
    start, size = recognised(frame).span()
    driver.foreign, before = range(start, start + size), set(driver.live)
    with Detector(demo_onnx, "tensorrt") as detector:
        for _ in range(2):
            assert_same(detector(frame), wanted[0], 0.01, 1e-4)
    assert set(driver.live) == before


@pytest.mark.skipif(REAL_GPU, reason="counts the stand-in driver's allocations")
def test_memory_stays_flat_over_calls_of_varying_size(demo_onnx):
    pictures, held = [scene(0, (320, height)).image for height in range(20, 200, 30)], []
    with Detector(demo_onnx, "tensorrt") as detector:
        for _ in range(4):
            for count, picture in itertools.product((3, 1), pictures[::-1]):
                detector.batch([picture] * count)
            held.append(len(cuda.load_driver().live))
    assert held[1] == held[3]


def test_the_carried_kernel_is_current_and_assembles_from_volta_to_blackwell():
    triton = pytest.importorskip("triton")
    from yolo_deploy.runtimes.fused.precompile import heading

    assert PTX.read_text().startswith(heading())
    for sm in (70, 75, 87, 90, 120):
        subprocess.run([triton.knobs.nvidia.ptxas.path, f"-arch=sm_{sm}", PTX], check=True)


REAL_BINDINGS = """
import runpy, sys, pytest
if not {real_gpu}:
    from tests.libcuda_stand_in import Library
    driver = Library({folder!r})
from tests import test_tensorrt as t
assert t.REAL_GPU
t.install_stand_in(pytest.MonkeyPatch())
"""


def through_real_bindings(script, *arguments):
    """In a process where NVIDIA's own bindings call the driver, or a stand-in for it."""
    if not REAL_GPU and (sys.platform != "linux" or not shutil.which("cc")):
        pytest.skip("needs Linux and a C compiler")
    start = REAL_BINDINGS.format(real_gpu=REAL_GPU, folder=str(Path.cwd()))
    return python("-c", start + script, *arguments, cwd=ROOT).stdout


def test_nvidias_bindings_take_every_argument(demo_onnx, wanted):
    script = """
with (app := t.cuda.Cuda(0)).current(), t.Detector(sys.argv[1], "tensorrt") as detector:
    for frame in (t.PICTURES[1], t.on_device(app, t.PICTURES[1], "dlpack")) * 2:
        print(*detector(frame).labels)
"""
    assert through_real_bindings(script, demo_onnx).splitlines() == [" ".join(wanted[1].labels)] * 4


def test_the_pycuda_app(demo_onnx, wanted):
    if not find_spec("pycuda"):
        pytest.skip("needs pycuda, which builds wherever nvcc is present")
    write_picture(picture := Path("a.png").resolve(), PICTURES[1])
    script = 'runpy.run_path("runtimes/pycuda_app.py", run_name="__main__")'
    rows = json.loads(through_real_bindings(script, demo_onnx, picture))["detections"]
    assert [row["label"] for row in rows] == wanted[1].labels
