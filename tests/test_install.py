"""What users get: installed outside the checkout, from a wheel and from a git URL."""

import json
import shutil
import subprocess
import zipfile
from importlib import metadata
from pathlib import Path

import pytest

from tests.conftest import ROOT
from tests.helpers import python
from yolo_deploy.core.images import write_picture
from yolo_deploy.data.scenes import scene

FIRST_RESULT = """
import importlib.util, re, sys
from yolo_deploy import Detector
found = Detector(sys.argv[1])("a.jpg")
assert importlib.util.find_spec("torch") is None
print(len(found), re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.skipif(
    not shutil.which("git") or not Path("/proc").exists(), reason="needs git and Linux"
)
def test_a_wheel_detects_without_pytorch_and_a_git_url_exports(cli, tmp_path):
    shutil.copytree(
        ROOT / "yolo_deploy", "project/yolo_deploy", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, "project")
    for words in (
        "init -q",
        "add .",
        "-c user.name=test -c user.email=test@example.com commit -qm test",
    ):
        run("git", "-C", "project", *words.split())
    python("-m", "build", "--wheel", "--outdir", "dist", "project")
    (wheel,) = Path("dist").iterdir()
    assert {
        name.split("/")[0] for name in zipfile.ZipFile(wheel).namelist() if "dist-info" not in name
    } == {"yolo_deploy"}

    python("-m", "venv", "venv")
    install = "venv/bin/pip", "install", "--quiet", "--no-compile"
    run(*install, wheel)
    write_picture(Path("a.jpg"), scene(0, (1280, 720)).image)
    run("venv/bin/yolo-deploy", "detect", "demo", "a.jpg", "--json", "a.json")
    assert json.loads(Path("a.json").read_text())["detections"]
    assert "onnxruntime cpu fp32: passed" in run("venv/bin/yolo-deploy", "doctor", "--self-test")

    from yolo_deploy.benchmarks.latency import timing_source
    from yolo_deploy.exporters.export import export
    from yolo_deploy.exporters.options import ExportOptions

    export(timing_source("yolov5n"), ExportOptions(Path("yolov5n.onnx")), print)
    count, peak_kb = map(int, run("venv/bin/python", "-c", FIRST_RESULT, "yolov5n.onnx").split())
    assert count > 0
    assert peak_kb < 250_000

    run("venv/bin/pip", "uninstall", "--quiet", "--yes", "yolo-deploy")
    run(
        *install,
        f"yolo-deploy[export] @ git+file://localhost{tmp_path}/project",
        f"torch=={metadata.version('torch').split('+')[0]}",
    )
    assert "against PyTorch" in run("venv/bin/yolo-deploy", "export")
    shutil.rmtree("venv")
