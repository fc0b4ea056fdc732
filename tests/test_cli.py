import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import av
import pytest

from tests.helpers import python, write_video
from yolo_deploy import Detector
from yolo_deploy.benchmarks import report, table
from yolo_deploy.benchmarks.eager import cost
from yolo_deploy.benchmarks.latency import timing_source
from yolo_deploy.core import catalog, extras, machine
from yolo_deploy.core.files import write_file
from yolo_deploy.core.images import as_bgr, write_picture
from yolo_deploy.data.scenes import scene
from yolo_deploy.models.loading import architecture


@pytest.fixture
def pictures():
    for seed, name in enumerate(["a.jpg", "über/写真.PNG", "z.png"]):
        write_picture(Path("in", name), scene(seed).image)
    return Path("in")


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def test_detect_over_pictures_folders_and_video(cli, pictures, demo_onnx):
    write_video("clip.mkv", 6)
    write_picture(Path("other/a.jpg"), scene(9).image)
    cli(
        "detect",
        demo_onnx,
        pictures,
        "other/a.jpg",
        "clip.mkv",
        "--save",
        "out",
        "--json",
        "found.jsonl",
        "--runtime",
        "onnxruntime",
    )
    found = lines("found.jsonl")
    assert [line["frame"] for line in found] == [0] * 4 + list(range(6))
    wanted = Detector(demo_onnx, "onnxruntime")("in/a.jpg").to_dicts()
    assert found[0] == {
        "source": "in/a.jpg",
        "frame": 0,
        "width": 416,
        "height": 312,
        "detections": wanted,
    }
    assert {str(path) for path in Path("out").rglob("*.*")} == {
        f"out/{n}" for n in ("a.jpg", "a-2.jpg", "z.png", "über/写真.PNG", "clip.mp4")
    }
    assert (as_bgr("out/z.png") != as_bgr("in/z.png")).any()
    with av.open("out/clip.mp4") as container:
        assert [frame.time for frame in container.decode(video=0)] == pytest.approx(
            [at / 10 for at in range(6)]
        )


def test_one_unreadable_picture_is_reported_and_the_rest_are_kept(cli, pictures):
    Path("in/b.jpg").write_bytes(Path("in/a.jpg").read_bytes()[:3000])
    outcome = cli("detect", "demo", pictures, "--json", "found.jsonl", status=2)
    assert outcome.err == "error: in/b.jpg: the picture is damaged or cut short\n"
    assert len(lines("found.jsonl")) == 3


def test_detect_never_writes_over_its_inputs(cli, pictures):
    assert "overwrite" in cli("detect", "demo", pictures, "--save", pictures, status=2).err
    assert "also an input" in cli("detect", "demo", pictures, "--json", "in/a.jpg", status=2).err
    for _ in range(2):
        assert cli("detect", "demo", pictures, "--save", "in/out").out.count("in/") == 3
    Path("empty").mkdir()
    assert "no pictures" in cli("detect", "demo", "empty", status=2).err


def test_names_cannot_drive_the_terminal(cli, pictures):
    Path("names.txt").write_text("".join(f"\x1b[2J{name}\n" for name in "abcde"))
    assert "\x1b" not in cli("detect", "demo", pictures, "--names", "names.txt").out


def test_labels_survive_an_ascii_terminal(pictures, demo_onnx):
    Path("names.txt").write_text("ä\nö\nü\nß\né\n", encoding="utf-8")
    command = "-m", "yolo_deploy", "detect", demo_onnx, pictures, "--names", "names.txt"
    assert r"\xf6" in python(*command, env=os.environ | {"PYTHONIOENCODING": "ascii"}).stdout


def test_results_go_through_links_and_into_pipes():
    Path("link").symlink_to("target")
    write_file(Path("link"), "a")
    assert (Path("link").is_symlink(), Path("target").read_text()) == (True, "a")
    os.mkfifo("pipe")
    with ThreadPoolExecutor(1) as pool:
        received = pool.submit(Path("pipe").read_text)
        write_file(Path("pipe"), "b")
        assert received.result() == "b"


def test_a_missing_extra_is_named_in_one_line(cli, monkeypatch):
    Path("best.pt").touch()
    monkeypatch.setattr(extras, "installed", lambda module: module != "torch")
    assert (
        cli("export", "best.pt", status=2).err
        == "error: torch is not installed: install yolo-deploy with its [export] extra\n"
    )


def test_help_imports_nothing_heavy():
    imported = python("-X", "importtime", "-m", "yolo_deploy", "--help")
    assert "export" in imported.stdout
    assert not {"numpy", "cv2", "torch", "onnx"} & set(imported.stderr.split())


def test_info(cli, demo_onnx):
    assert "bolt, nut, washer, gear, spanner" in cli("info", demo_onnx).out
    assert "7,235,389" in cli("info", "yolov5s").out


def test_doctor(cli, monkeypatch):
    said = cli("doctor", "--self-test").out
    assert said.count("cpu fp32: passed") == 4
    monkeypatch.setattr(
        machine, "version", lambda name: "1" if name.startswith("onnxruntime") else None
    )
    assert "overwrite each other" in cli("doctor").out


def test_bench_records(cli, fresh_cache, demo_onnx):
    shutil.copy(demo_onnx, model := "<b>|a.onnx")
    options = "--size", "160", "--seconds", "0", "--runtime", "onnxruntime", "--device", "cpu"
    said = cli(
        "bench",
        "yolov5n",
        model,
        "--batch",
        "1,3",
        *options,
        "--json",
        "a.json",
        "--html",
        "a.html",
        "--markdown",
        "a.md",
    ).out
    records = json.loads(Path("a.json").read_text())
    assert [(r["batch"], r["seeded"], r["input"]) for r in records] == [
        (b, s, "160x96") for s in (True, False) for b in (1, 3)
    ]
    assert all(
        r["call_p99_ms"] >= r["call_ms"] > 0 < r["network_ms"] and r["hardware"]["cores"]
        for r in records
    )
    assert "Seeded weights" in said
    assert not (fresh_cache / "weights").exists()
    assert "<b>" not in Path("a.html").read_text()
    assert r"\<b\>\|a.onnx" in Path("a.md").read_text()
    extra = cli(
        "bench",
        demo_onnx,
        *options,
        "--profile",
        "--fps",
        "5",
        "--source",
        write_video("a.mp4", 5),
        "--seconds",
        "0.3",
    ).out
    assert "cameras at 5 frames a second" in extra
    assert "layers.0.conv" in extra
    assert "from 1 to 1024" in cli("bench", "--batch", "1,5000", status=2).err


@pytest.mark.parametrize("name", ["yolov5n", "yolov5s6", "yolov4-tiny"])
def test_seeded_weights_give_a_realistic_number_of_candidates(name):
    with Detector(timing_source(name), "onnxruntime", size=640) as detector:
        padded = detector.pipeline.viewer((1280, 720))[0][0].placement.apply(
            scene(0, (1280, 720)).image
        )
        counts = [
            (
                detector.pipeline.runtime.run(padded[None], conf)[0].scores.max(1, initial=0) > conf
            ).sum()
            for conf in (0.25, 0.001)
        ]
    assert 10 <= counts[0] <= 400
    assert 300 <= counts[1] <= 6000


def dies_on_the_second(cell):
    if cell.model == "yolov5s":
        os.kill(os.getpid(), 9)
    return table.measure_cell(replace(cell, model="yolov5n"))


def test_the_table_marks_a_row_that_dies_and_goes_on():
    cells = table.cells(
        ["yolov5s", "yolov5n"],
        "cpu",
        None,
        runtime="onnxruntime",
        precision=None,
        threads=None,
        seconds=0,
    )
    dead, alive = records = list(table.run_table(cells, dies_on_the_second))
    assert "memory" in dead["error"]
    assert (round(alive["params_m"], 1), round(alive["gflops"], 1)) == (1.9, 4.5)
    assert alive["eager_ms"] > 0
    assert "out of memory" in str(report.tabulate(records))
    assert "<svg" in report.to_html(records)


@pytest.mark.parametrize("name", catalog.YOLOV5_NAMES)
def test_parameters_and_flops_are_the_published_ones(name):
    parameters, flops = cost(model := architecture(name))
    if name == "yolov5l6":  # The one that agrees only with its BatchNorm unfolded.
        parameters = sum(parameter.numel() for parameter in model.network.parameters())
    assert (round(parameters / 1e6, 1), round(flops / 1e9, 1)) == table.PUBLISHED[name][-2:]


def test_the_native_profile_has_every_kind_of_layer(cli, demo_onnx):
    options = "--runtime", "native", "--seconds", "0", "--profile", "--json", "a.json"
    assert "winograd" in cli("bench", demo_onnx, *options).out
    (record,) = json.loads(Path("a.json").read_text())
    assert {layer["kind"] for layer in record["layers"]} == {"direct", "winograd", "pool"}
    assert all(layer["ms"] > 0 for layer in record["layers"])
