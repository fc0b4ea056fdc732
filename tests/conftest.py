import os
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import settings

from yolo_deploy.cli import main
from yolo_deploy.core import catalog, machine
from yolo_deploy.data.scenes import write_scenes

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("YOLO_DEPLOY_TEST_DATA", ROOT.parent / "shared" / "data"))

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
if not machine.gpus():
    os.environ["TRITON_INTERPRET"] = "1"
if "PYTEST_XDIST_WORKER" in os.environ:  # Spinning pools of parallel workers starve each other.
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not machine.gpus():
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["YOLO_DEPLOY_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def fresh_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("YOLO_DEPLOY_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def data():
    if not DATA.is_dir():
        pytest.skip("needs the real checkpoints and pictures; set YOLO_DEPLOY_TEST_DATA")
    return DATA


@pytest.fixture(scope="session")
def yolov5n(data):
    return data / "weights/yolov5/yolov5n.pt"


@pytest.fixture(scope="session")
def demo_onnx():
    return catalog.DEMO_GRAPH


@pytest.fixture(scope="session")
def scenes_yaml(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("scenes"), train=range(32), val=range(100, 124))


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and checks its exit status."""

    def run(*arguments, status=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        outcome = Outcome(stop.value.code or 0, *capsys.readouterr())
        assert outcome.status == status, outcome
        return outcome

    return run
