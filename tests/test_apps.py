"""The programs in `runtimes/` and `exporters/`. The camera apps are in `test_streams.py`."""

import configparser
import os
import runpy
import shlex
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import cv2
import httpx
import psutil
import pytest

from tests.conftest import ROOT
from tests.helpers import free_port, listening, python, wait_until
from yolo_deploy import Detector
from yolo_deploy.data.scenes import scene, write_scenes

JPEGS = [cv2.imencode(".jpg", scene(seed).image)[1].tobytes() for seed in range(5)]


@pytest.fixture(scope="module")
def service(demo_onnx):
    port = free_port()
    limits = (
        "--max-queue",
        "4",
        "--max-bytes",
        "200000",
        "--max-pixels",
        "500000",
        "--runtime",
        "onnxruntime",
    )
    with subprocess.Popen(
        [sys.executable, ROOT / "runtimes/http_service.py", demo_onnx, "--port", str(port), *limits]
    ) as process:
        try:
            wait_until(lambda: listening(port))
            assert {
                c.laddr.ip
                for c in psutil.Process(process.pid).net_connections()
                if c.status == "LISTEN"
            } == {"127.0.0.1"}
            with httpx.Client(
                base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False
            ) as client:
                yield client
        finally:
            process.kill()


def test_the_service_sheds_load_and_never_mixes_up_answers(service, demo_onnx):
    wanted = [found.to_dicts() for found in Detector(demo_onnx, "onnxruntime").batch(JPEGS)]
    with ThreadPoolExecutor(40) as pool:
        replies = list(
            pool.map(lambda at: service.post("/detect", content=JPEGS[at % 5]), range(300))
        )
    statuses = Counter(reply.status_code for reply in replies)
    assert statuses.keys() == {200, 503}
    assert all(
        reply.json()["detections"] == wanted[at % 5]
        for at, reply in enumerate(replies)
        if reply.is_success
    )
    assert (
        f'detect_requests_total{{status="503"}} {statuses[503]}.0' in service.get("/metrics").text
    )
    assert service.get("/health").json()["queue"] == 0


def test_the_service_refuses_bad_bodies(service):
    large = cv2.imencode(".png", scene(0, (1000, 1000)).image * 0)[1].tobytes()
    bodies = [
        b"",
        b"text",
        JPEGS[0][:900],
        large,
        bytes(200_001),
        iter([bytes(150_000)] * 2),
        JPEGS[0],
    ]
    statuses = [service.post("/detect", content=body).status_code for body in bodies]
    assert statuses == [422, 422, 422, 422, 413, 413, 200]


def test_the_ray_job_survives_a_killed_worker(demo_onnx):
    pytest.importorskip("ray")
    import pyarrow.parquet

    write_scenes(Path("set"), val=range(40))
    for copy in range(30):
        Path(f"set/images/{copy}").mkdir()
        for path in Path("set/images/val").iterdir():
            os.link(path, f"set/images/{copy}/{path.name}")
    Path("set/images/bad.jpg").write_text("no")
    command = shlex.join(
        [
            sys.executable,
            str(ROOT / "runtimes/ray_job.py"),
            str(demo_onnx),
            "set/images",
            "out",
            "--workers",
            "1",
        ]
    )
    # In a network namespace of its own, Ray can reach nothing but itself.
    isolated = ["unshare", "--net", "sh", "-c"]
    if subprocess.run([*isolated, "ip link set lo up"], check=False).returncode:
        pytest.skip("needs the right to make a network namespace")
    with subprocess.Popen([*isolated, f"ip link set lo up && exec {command}"]) as job:

        def worker():
            for process in psutil.Process(job.pid).children(recursive=True):
                with suppress(psutil.Error):
                    if "MapWorker" in " ".join(process.cmdline()):
                        return process
            return None

        try:
            wait_until(lambda: list(Path().glob("out/*.parquet")), 300)
            wait_until(worker).kill()
            assert job.wait(300) == 0
        finally:
            job.terminate()
    rows = {row["source"]: row for row in pyarrow.parquet.read_table("out").to_pylist()}
    assert len(rows) == pyarrow.parquet.read_table("out").num_rows == 1241
    assert [Path(source).name for source, row in rows.items() if row["error"]] == ["bad.jpg"]
    picture = Path("set/images/29/3.jpg").resolve()
    assert [box["label"] for box in rows[str(picture)]["detections"]] == Detector(demo_onnx)(
        picture
    ).labels


@pytest.mark.parametrize(
    ("options", "batch", "dims"),
    [
        ("--layout boxes --size 320x256", 32, [3, 256, 320]),
        ("--layout yolov5 --batch 2", 0, [2, 3, -1, -1]),
    ],
)
def test_the_triton_repository_fits_tritons_schema(cli, options, batch, dims):
    from google.protobuf import text_format

    schema = pytest.importorskip("tritonclient.grpc.model_config_pb2")
    cli("export", *options.split())
    python(ROOT / "exporters/triton_repository.py", "demo.onnx", "models")
    config = text_format.Parse(Path("models/demo/config.pbtxt").read_text(), schema.ModelConfig())
    assert (config.max_batch_size, config.HasField("dynamic_batching"), config.input[0].dims) == (
        batch,
        batch > 0,
        dims,
    )
    assert Path("models/demo/1/model.onnx").read_bytes() == Path("demo.onnx").read_bytes()
    assert (
        python(
            ROOT / "exporters/triton_repository.py",
            "demo.onnx",
            "models",
            "--name",
            'a"b',
            check=False,
        ).returncode
        == 2
    )


def test_deepstream_files(cli, demo_onnx):
    assert (
        "--layout boxes"
        in python(ROOT / "exporters/deepstream.py", demo_onnx, "ds", check=False).stderr
    )
    cli("export", "--layout", "boxes", "--size", "320x256", "--conf", "0.4")
    python(ROOT / "exporters/deepstream.py", "demo.onnx", "ds", "--batch", "4")
    config = configparser.ConfigParser()
    config.read("ds/config_infer_primary.txt")
    assert (
        config["property"]["batch-size"],
        config["class-attrs-all"]["pre-cluster-threshold"],
    ) == ("4", "0.4")
    assert len(
        Path("ds", config["property"]["labelfile-path"]).read_text().split()
    ) == config.getint("property", "num-detected-classes")
    assert Path("ds", config["property"]["onnx-file"]).is_file()


def test_the_jetson_recipe_leaves_jetpacks_packages_alone():
    wanted = runpy.run_path(str(ROOT / "exporters/jetson.py"))["requirements"]("1.21.5", 12)
    assert {"numpy>=1.24,<2", "cuda-bindings==12.*"} < set(wanted)
    assert any(entry.startswith("onnxruntime") for entry in wanted)
    assert not any(entry.startswith(("opencv", "tensorrt", "torch")) for entry in wanted)
    venv, _, project, *_ = map(
        shlex.split,
        python(ROOT / "exporters/jetson.py", "my model.onnx", "--dry-run").stdout.splitlines(),
    )
    assert "--system-site-packages" in venv
    assert "--no-deps" in project
