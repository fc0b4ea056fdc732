"""The native runtime, for every instruction set that this processor can run."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

pytest.importorskip("llvmlite")

from tests.helpers import assert_same, python
from yolo_deploy import CheckError, Detector
from yolo_deploy.benchmarks.latency import timing_source
from yolo_deploy.core.compare import both_ways
from yolo_deploy.core.errors import UnavailableError
from yolo_deploy.data.scenes import scene
from yolo_deploy.exporters.int8.calibration import calibrate
from yolo_deploy.exporters.int8.placement import Placement
from yolo_deploy.graph.editor import FLOAT, UINT8, Graph, value
from yolo_deploy.graph.layer_reader import read_layers
from yolo_deploy.graph.session import run_once
from yolo_deploy.models.seeded import seed_weights
from yolo_deploy.models.yolov5 import P6, Scale, yolov5
from yolo_deploy.runtimes.base import Request
from yolo_deploy.runtimes.native import program
from yolo_deploy.runtimes.native.adapter import Native
from yolo_deploy.runtimes.native.compiler import Processor, processor
from yolo_deploy.runtimes.native.packing import aligned
from yolo_deploy.runtimes.native.plan import Plan
from yolo_deploy.runtimes.native.team import Team
from yolo_deploy.runtimes.native.winograd import Tiling
from yolo_deploy.runtimes.onnxruntime import OnnxCpu
from yolo_deploy.runtimes.source import Source

FLOAT_CPUS = [Processor(lanes, False) for lanes in (8, 16) if lanes <= processor().lanes]
PICTURE = scene(0).image


def assert_agrees(source, cpu, size_wh, threads=2):
    request, image = Request(None, source.info.precision, threads), scene(0, size_wh).image[None]
    found, wanted = (
        runtime.run(image, -1)[0]
        for runtime in (Native(source, request, cpu), OnnxCpu(source, request))
    )
    assert found.scores.shape == wanted.scores.shape
    assert np.allclose(found.xyxy, wanted.xyxy, rtol=1e-3, atol=0.05)
    assert np.allclose(found.scores, wanted.scores, atol=1e-4)


def start():
    graph = Graph()
    graph.inputs.append(value("images", UINT8, [1, "height", "width", 3]))
    return graph, graph.op("Transpose", graph.op("Cast", "images", to=FLOAT), perm=[0, 3, 1, 2])


def conv(graph, x, weight, stride=1, **settings):
    size = weight.shape[2]
    usual = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [(size - 1) // 2] * 4}
    bias = np.linspace(-1, 1, len(weight), dtype=np.float32)
    return graph.op("Conv", x, weight.astype(np.float32), bias, **usual | settings)


def computed(graph, y, image, cpu, threads=1, usual_pixels=10**6):
    """One map by our kernels, in a workspace that is full of NaN and has guards; and by ORT."""
    graph.outputs = [value(y, FLOAT, None)]
    plan = Plan(
        program.Program(read_layers(graph, [y]), cpu, usual_pixels), *image.shape[:2], threads
    )
    guard, team = 4096, Team(cpu, threads)
    memory = aligned((plan.bytes + 2 * guard,), np.uint8)
    memory[:] = 255
    plan.layout.feed(workspace := memory[guard:-guard], image)
    team.run(plan, workspace)
    team.close()
    assert (np.r_[memory[:guard], memory[-guard:]] == 255).all()
    (found,) = plan.layout.features(workspace)
    return found.transpose(0, 3, 1, 2), run_once(graph, image[None], "")[0]


@pytest.mark.parametrize("cpu", FLOAT_CPUS, ids=str)
@settings(max_examples=120)
@given(
    widths=st.lists(st.sampled_from([1, 5, 16, 24, 33, 48, 64, 80, 130]), min_size=3, max_size=3),
    stem=st.sampled_from([(6, 2), (3, 2), (3, 1), (1, 1), (7, 2)]),
    window=st.sampled_from([(1, 1), (3, 1), (3, 1), (3, 2), (3, 2), (5, 1), (1, 2)]),
    cells=st.tuples(st.integers(1, 14), st.integers(1, 14)),
    threads=st.sampled_from([1, 2, 3, 16]),
    usual_pixels=st.sampled_from([1, 3000, 10**6]),
)
def test_random_networks(cpu, widths, stem, window, cells, threads, usual_pixels):
    rng, (graph, x), (a, b, c) = np.random.default_rng(0), start(), widths

    def layer(x, channels, filters, size, stride=1, gain=1.0):
        weight = rng.normal(0, gain / (size * channels**0.5), (filters, channels, size, size))
        y = conv(graph, x, weight, stride)
        return graph.op("Mul", y, graph.op("Sigmoid", y))

    x = layer(layer(x, 3, a, *stem, gain=0.01), a, b, *window)
    x = graph.op("Add", x, layer(x, b, b, 3))
    coarse = graph.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    rule = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    fine = graph.op("Resize", coarse, "", np.float32([1, 1, 2, 2]), mode="nearest", **rule)
    x = layer(graph.op("Concat", fine, x, axis=1), 2 * b, c, 1)
    y = layer(graph.op("Concat", layer(x, c, a, 1), layer(x, c, b, 1), axis=1), a + b, c, 3)
    shape = *(2 * stem[1] * window[1] * side for side in cells), 3
    image = rng.integers(0, 256, shape, np.uint8)
    found, wanted = computed(graph, y, image, cpu, threads, usual_pixels)
    assert np.abs(found - wanted).max() < 1e-4 * max(1, np.abs(wanted).max())


@pytest.mark.parametrize("cpu", FLOAT_CPUS, ids=str)
@pytest.mark.parametrize("name", ["silu", "mish", "hardswish", "leaky"])
def test_activations_over_the_whole_range(cpu, name):
    graph, x = start()
    gains = np.array([0.003, 0.05, 1, 1e4, 1e20])[:, None] * [1, -1]
    x = conv(graph, x, gains.reshape(-1, 1, 1, 1) * np.eye(3)[0].reshape(3, 1, 1))
    gates = {
        "silu": lambda: graph.op("Sigmoid", x),
        "mish": lambda: graph.op("Tanh", graph.op("Softplus", x)),
        "hardswish": lambda: graph.op("HardSigmoid", x, alpha=1 / 6, beta=0.5),
    }
    y = graph.op("Mul", x, gates[name]()) if name in gates else graph.op("LeakyRelu", x, alpha=0.1)
    image = np.arange(256, dtype=np.uint8).repeat(3).reshape(16, 16, 3)
    exact = gains.reshape(-1, 1, 1) * image[..., 0] + np.linspace(-1, 1, 10)[:, None, None]
    softplus = np.logaddexp(0, exact)
    wanted = (
        exact
        * {
            "silu": -np.expm1(-softplus),
            "mish": np.tanh(softplus),
            "hardswish": np.clip(exact / 6 + 0.5, 0, 1),
            "leaky": np.where(exact > 0, 1, 0.1),
        }[name]
    )
    assert np.allclose(computed(graph, y, image, cpu)[0][0], wanted, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("tiling", [Tiling(4, 1), Tiling(3, 1), Tiling(2, 2)], ids=str)
def test_winograds_matrices_convolve(tiling):
    cells, taps = np.random.default_rng(0).random(tiling.points), np.array([2.0, -3, 5])
    found = tiling.outputs @ ((tiling.filters @ taps) * (tiling.inputs @ cells))
    assert np.allclose(found, np.correlate(cells, taps)[:: tiling.stride])


@pytest.mark.parametrize("cpu", FLOAT_CPUS, ids=str)
def test_a_p6_model_with_odd_channel_counts(cpu):
    model = seed_weights(yolov5(Scale(0.33, 0.1875), P6, classes=130))
    assert_agrees(Source("p6", model), cpu, (128, 192))


@pytest.mark.parametrize(
    "name",
    ["yolov5/tiny-v3.1.pt", "darknet/darknet-yolov4-csp.weights", "darknet/yolov4-tiny.weights"],
)
def test_other_activations_pools_and_routes(data, name):
    assert_agrees(Source.open(data / "weights" / name), processor(), (96, 64))


@pytest.mark.parametrize("name", ["yolov5n-stock", "yolov8n"])
def test_other_exporters_files(data, name):
    path, picture = data / f"weights/onnx/{name}.onnx", data / "coco128/images/000000000257.jpg"
    found = Detector(path, "native")(picture)
    assert len(found) > 5
    assert_same(found, Detector(path, "onnxruntime", "cpu")(picture), 0.05, 1e-4)


def test_layers_past_the_memory_limit_run_directly(monkeypatch):
    monkeypatch.setattr(program, "MOST_WINOGRAD_BYTES", 2 * 1024**2)
    source = timing_source("yolov5n")
    packed = Native(source, Request(None, "fp32", 1), processor()).program.packed.values()
    assert 1024**2 < sum(p.weights.nbytes for p in packed if p.tiling) <= 2 * 1024**2
    assert_agrees(source, processor(), (96, 160))


def quantised(demo_onnx, target, floats=()):
    graph, info = Source.open(demo_onnx).stored
    placement = Placement(graph, target)
    ranges = calibrate(placement, [scene(seed, (416, 320)).image[None] for seed in range(4)])
    names = [domain.name for domain in placement.domains]
    graph = placement.apply(ranges, [names[at] for at in floats])
    return Source("int8", stored=(graph, replace(info, precision="int8")))


@pytest.mark.parametrize("floats", [(), (0, 3, 9, 10, 20, 30)], ids=["whole", "mixed"])
def test_int8_follows_its_graph_alike_on_every_instruction_set(demo_onnx, floats):
    source, request = quantised(demo_onnx, "native", floats), Request(None, "int8", 2)
    image = scene(9, (416, 320)).image[None]
    wanted = OnnxCpu(source, request).run(image, 0.0)[0]
    results = [
        Native(source, request, cpu).run(image, 0.0)[0] for cpu in {*FLOAT_CPUS, processor()}
    ]
    exact = OnnxCpu(Source.open(demo_onnx), Request(None, "fp32", 2)).run(image, 0.0)[0]
    for found in results:
        both_ways(wanted, found, 5).require("int8", "native")
        error, own = (np.abs(c.scores - exact.scores).mean() for c in (found, wanted))
        assert error < 1.3 * own
        assert np.abs(found.scores - wanted.scores).mean() < own


def test_weights_that_could_saturate_are_refused_without_vnni(demo_onnx):
    with pytest.raises(UnavailableError, match="without VNNI"):
        Native(quantised(demo_onnx, "tensorrt"), Request(None, "int8", 1), Processor(8, False))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g, x: conv(g, x, np.ones((4, 9, 1, 1))), "weights do not fit"),
        (lambda g, x: conv(g, x, np.ones((4, 4, 3, 3)), group=2), "groups"),
        (lambda g, x: conv(g, x, np.ones((4, 8, 3, 3)), pads=[0] * 4), "this padding"),
        (lambda g, x: conv(g, x, np.ones((4, 8, 3, 3)), dilations=[2, 2]), "dilated"),
        (lambda g, x: g.op("Mul", x, g.op("HardSigmoid", x)), "HardSigmoid"),
        (lambda g, x: g.op("Resize", x, "", np.float32([1, 1, 2, 2]), mode="linear"), "Resize"),
        (lambda g, x: g.op("Concat", x, conv(g, x, np.ones((4, 8, 1, 1)), 2), axis=1), "Concat"),
        (lambda g, x: g.op("Add", x, conv(g, x, np.ones((1, 8, 1, 1)))), "different shapes"),
        (lambda g, x: g.slice(x, 8, 12, axis=1), "of nothing"),
    ],
)
def test_what_the_kernels_would_misread_is_refused(build, message):
    graph, x = start()
    y = build(graph, conv(graph, x, np.ones((8, 3, 3, 3))))
    with pytest.raises(UnavailableError, match=message):
        read_layers(graph, [y])


def test_auto_moves_on_from_a_graph_that_is_refused(data):
    path = data / "weights/darknet/yolo-fastest-1.1.weights"
    with pytest.raises(UnavailableError, match="Conv with groups"):
        Detector(path, "native")
    assert Detector(path, device="cpu").runtime in ("onnxruntime", "openvino")


def test_results_do_not_depend_on_threads_or_on_earlier_calls(demo_onnx):
    pictures = [scene(seed, (100 + 90 * seed, 416)).image for seed in range(8)]
    wanted = [Detector(demo_onnx, "native", threads=1)(picture) for picture in pictures]
    with Detector(demo_onnx, "native", threads=5) as detector, ThreadPoolExecutor(8) as pool:
        for found, alone in zip(pool.map(detector, pictures * 20), wanted * 20, strict=True):
            assert_same(found, alone)


def test_nan_weights_are_noticed(demo_onnx):
    graph, info = Source.open(demo_onnx).stored
    name = graph.producers["layers.3.conv"].input[1]
    graph.constants[name] = graph.constants[name] * np.float32("nan")
    with pytest.raises(CheckError, match="NaN"):
        Detector(Source("nan", stored=(graph, info)), "native")(PICTURE)


def test_the_callers_floating_point_mode_is_left_alone(demo_onnx):
    Detector(demo_onnx, "native")(PICTURE)
    assert np.float32(2e-38) / np.float32(8) > 0


def test_a_damaged_or_missing_kernel_cache_is_made_again(demo_onnx, fresh_cache):
    script = (
        "from yolo_deploy import Detector; from yolo_deploy.data.scenes import scene; "
        f"print(Detector({str(demo_onnx)!r}, 'native')(scene(0).image).to_dicts())"
    )
    first = python("-c", script).stdout
    kernels = {path: path.read_bytes() for path in (fresh_cache / "kernels").iterdir()}
    for at, (path, content) in enumerate(kernels.items()):
        path.write_bytes(content[:-9] if at % 2 else b"")
    assert python("-c", script).stdout == first
    assert kernels == {path: path.read_bytes() for path in kernels}
    nowhere = os.environ | {"YOLO_DEPLOY_CACHE": str(next(iter(kernels)))}
    assert python("-c", script, env=nowhere).stdout == first


def test_a_forked_child_gets_the_same_result(demo_onnx):
    script = f"""
import os
from yolo_deploy import Detector
from yolo_deploy.data.scenes import scene
detector, image = Detector({str(demo_onnx)!r}, "native", threads=2), scene(0).image
wanted = detector(image).to_dicts()
if not (child := os.fork()):
    os._exit(0 if wanted and detector(image).to_dicts() == wanted else 1)
assert os.waitpid(child, 0)[1] == 0
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


def test_auto_moves_on_where_new_machine_code_is_forbidden(demo_onnx):
    """As under systemd's MemoryDenyWriteExecute."""
    script = f"""
import ctypes, sys
if ctypes.CDLL(None).prctl(65, 1, 0, 0, 0):  # PR_SET_MDWE, from Linux 6.3.
    sys.exit(77)
sys.modules["openvino"] = None
from yolo_deploy import Detector
from yolo_deploy.data.scenes import scene
detector = Detector({str(demo_onnx)!r}, device="cpu")
print(detector.runtime, len(detector(scene(0).image)) > 5)
"""
    done = python("-c", script, check=False)
    if done.returncode == 77:
        pytest.skip("this kernel cannot forbid it")
    assert done.stdout.split() == ["onnxruntime", "True"], done.stderr
