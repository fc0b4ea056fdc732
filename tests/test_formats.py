"""Files that earlier releases stored still open, whole. The files in `formats/` never change."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import assert_rows
from yolo_deploy import Detector
from yolo_deploy.core.metadata import FORMAT_VERSION, ModelInfo
from yolo_deploy.models.checkpoint import load_checkpoint
from yolo_deploy.training import run_folder
from yolo_deploy.training.cluster import Cluster
from yolo_deploy.training.learner import Learner

FORMATS = Path(__file__).with_name("formats")
VERSIONS = range(1, FORMAT_VERSION + 1)


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("name", ["model.safetensors", "model.onnx", "model.xml"])
def test_stored_models_detect_as_they_did(version, name):
    folder = FORMATS / str(version)
    with Detector(folder / name, device="cpu", max_det=5) as detector:
        assert (detector.names, detector.info.thresholds) == (("a", "ß"), (0.01, 0.02))
        assert_rows(
            detector(folder / "picture.png"),
            np.array(json.loads((folder / "detections.json").read_text())),
            0.05,
            1e-3,
        )


@pytest.mark.parametrize("version", VERSIONS)
def test_a_stored_run_and_engine_description_open(version):
    import torch

    shutil.copytree(FORMATS / str(version), "run")
    model, tensors, progress = run_folder.load_state(Path("run"))
    assert (progress.epoch, progress.step, progress.settings.hyper.lr0) == (1, 2, 0.005)
    assert model.info == load_checkpoint(Path("run/model.safetensors")).info
    assert (
        Learner(model, progress.settings, 4, Cluster(torch.device("cpu")), False).state().keys()
        <= tensors.keys()
    )
    described = ModelInfo.from_json(Path("run/model.engine.json").read_text(), "engine")
    assert (described.engine.gpu, described.precision, described.layout) == ("sm86", "fp16", "fast")
