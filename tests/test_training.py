import csv
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from tests.helpers import free_port, python, wait_until
from yolo_deploy import Detector
from yolo_deploy.core import catalog
from yolo_deploy.core.images import write_picture
from yolo_deploy.data.datasets import open_dataset
from yolo_deploy.data.scenes import NAMES, scene
from yolo_deploy.exporters.verify import reference_of
from yolo_deploy.models.checkpoint import load_checkpoint, read_tensors
from yolo_deploy.runtimes.source import Source
from yolo_deploy.training import run_folder, trainer
from yolo_deploy.training.learner import Learner
from yolo_deploy.training.settings import Settings
from yolo_deploy.training.start import starting_model

QUICK = ("--size", "96", "--batch", "8", "--device", "cpu")


def metrics(folder):
    with (Path(folder) / "metrics.csv").open() as file:
        return [{key: float(cell) for key, cell in row.items()} for row in csv.DictReader(file)]


def assert_same_weights(first, second):
    ours, theirs = (read_tensors(Path(folder, run_folder.STATE))[0] for folder in (first, second))
    assert ours.keys() == theirs.keys()
    assert all(torch.equal(ours[name], theirs[name]) for name in ours)


def test_a_run_leaves_its_files_and_goes_straight_into_export(cli, scenes_yaml):
    before = {path: path.read_bytes() for path in scenes_yaml.parent.rglob("*") if path.is_file()}
    command = (
        "train",
        "demo",
        "--data",
        scenes_yaml,
        "--epochs",
        "2",
        "--freeze",
        "3",
        "--multi-scale",
        *QUICK,
    )
    cli(*command)
    run = Path("runs/train1")
    assert {"curves.png", "precision-recall.png", "confusion.png", "predictions.jpg"} < {
        p.name for p in run.iterdir()
    }
    assert [row["epoch"] for row in metrics(run)] == [1, 2]
    start, end = (
        load_checkpoint(path).network.state_dict()
        for path in (catalog.DEMO_CHECKPOINT, run / "last.safetensors")
    )
    for name in (name for name in start if "num_batches" not in name):
        assert torch.equal(start[name], end[name]) == (int(name.split(".")[1]) < 3), name
    assert "Verified" in cli("export", run / "best.safetensors").out
    assert "not empty" in cli(*command, "--out", run, status=2).err
    assert "differ: epochs" in cli("train", "--resume", "--epochs", "9", status=2).err
    assert before == {
        path: path.read_bytes() for path in scenes_yaml.parent.rglob("*") if path.is_file()
    }


def test_a_killed_run_ends_with_the_weights_of_an_uninterrupted_one(scenes_yaml):
    command = [
        "-m",
        "yolo_deploy",
        "train",
        "demo",
        "--data",
        str(scenes_yaml),
        "--epochs",
        "4",
        "--size",
        "96",
    ]
    command += [
        "--batch",
        "2",
        "--accumulate",
        "3",
        "--set",
        "dropblock=0.1",
        "--set",
        "mixup=0.5",
        "--device",
        "cpu",
    ]
    python(*command, "--out", "whole")
    with subprocess.Popen(
        [sys.executable, *command, "--out", "cut"], stdout=subprocess.DEVNULL
    ) as process:
        wait_until(
            lambda: (
                Path("cut/metrics.csv").exists() and run_folder.load_state(Path("cut"))[2].epoch
            ),
            200,
        )
        process.kill()
    assert not run_folder.load_state(Path("cut"))[2].finished
    python(*command, "--out", "cut", "--resume")
    assert_same_weights("whole", "cut")
    assert [row["box"] for row in metrics("cut")] == [row["box"] for row in metrics("whole")]


def test_a_long_epoch_resumes_from_within(cli, scenes_yaml, monkeypatch):
    monkeypatch.setattr(trainer, "SAVE_SECONDS", 0)
    monkeypatch.setattr(trainer, "_CHECK_STEPS", 1)
    command = "train", "demo", "--data", scenes_yaml, "--epochs", "1", *QUICK
    cli(*command, "--out", "whole")
    learn = Learner.learn
    with monkeypatch.context() as patch:
        patch.setattr(
            Learner,
            "learn",
            lambda self, batch, epoch, step: (
                sys.exit(9) if step == 2 else learn(self, batch, epoch, step)
            ),
        )
        cli(*command, "--out", "cut", status=9)
    assert run_folder.load_state(Path("cut"))[2].step == 2
    cli("train", "--resume", "--out", "cut", "--device", "cpu")
    assert_same_weights("whole", "cut")


def test_a_non_finite_loss_stops_with_good_weights(cli, scenes_yaml, monkeypatch):
    terms = Learner._terms
    monkeypatch.setattr(
        Learner, "_terms", lambda self, *rest: terms(self, *rest) * (np.nan if rest[-1] == 5 else 1)
    )
    assert (
        "finite"
        in cli("train", "demo", "--data", scenes_yaml, "--out", "run", *QUICK, status=1).err
    )
    assert run_folder.load_state(Path("run"))[2].epoch == 1
    assert Detector("run/best.safetensors").names[0] == "bolt"


def test_two_processes_train_one_model(scenes_yaml):
    launch = (
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    )
    options = (
        "train",
        "demo",
        "--data",
        scenes_yaml,
        "--epochs",
        "2",
        "--accumulate",
        "2",
        "--freeze",
        "23",
        *QUICK[:4],
    )
    python(*launch, "-m", "yolo_deploy", *options, "--device", "cpu", "--out", "two")
    python("-m", "yolo_deploy", *options, "--device", "cpu", "--out", "one")
    start, one, two = (
        load_checkpoint(Path(path)).network.state_dict()["layers.24.weight"]
        for path in (catalog.DEMO_CHECKPOINT, "one/last.safetensors", "two/last.safetensors")
    )
    assert (one - two).norm() < 0.3 * (one - start).norm()


def test_early_stopping_evolution_and_preview(cli, scenes_yaml):
    common = "train", "demo", "--data", scenes_yaml, *QUICK
    frozen = "--set", "lr0=0", "--set", "warmup_epochs=0", "--freeze", "23"
    cli(*common, *frozen, "--epochs", "30", "--patience", "1", "--out", "stale")
    assert len(metrics("stale")) < 10
    cli(*common, "--epochs", "1", "--evolve", "2", "--out", "search")
    first, second = csv.DictReader(Path("search/evolve.csv").read_text().splitlines())
    assert first["lr0"] == "0.01"
    assert any(first[name] != second[name] for name in ("lr0", "box", "cls", "obj"))
    cli(*common, "--hyp", "search/best-hyp.yaml", "--preview", "--out", "seen")
    assert sorted(path.name for path in Path("seen").iterdir()) == [
        f"preview{at}.jpg" for at in (1, 2, 3)
    ]


def test_faults_are_found_before_training(cli, scenes_yaml):
    shutil.copytree(scenes_yaml.parent, "set")
    command = "train", "demo", "--data", "set", *QUICK
    assert "lr0" in cli(*command, "--set", "lr0=fast", status=2).err
    picture = Path("set/images/train/7.jpg")
    picture.write_bytes(picture.read_bytes()[:2000])
    assert "7.jpg: the picture is damaged" in cli(*command, status=2).err
    Path("set/labels/train/3.txt").write_text("\n9 0.5 0.5 0.1 0.1")
    assert "3.txt:2: class 9" in cli(*command, status=2).err
    assert not Path("runs").exists()


BACKBONE = "[net]\nwidth=64\nheight=64\n" + "".join(
    f"[convolutional]\nbatch_normalize=1\nfilters={filters}\nsize=3\nstride={stride}\npad=1\nactivation=leaky\n"
    for filters, stride in ((8, 2), (16, 2), (32, 2), (32, 2), (32, 1))
)
OUTPUT = "[convolutional]\nfilters={}\nactivation=linear\n[{}]\nanchors={}\nnum=2\nclasses={}\n"
HEADS = {
    "yolov1": "[connected]\noutput=192\nactivation=linear\n[detection]\n"
    "classes=2\ncoords=4\nside=4\nnum=2\nsqrt=1\n",
    "yolov2": OUTPUT.format(14, "region", "1,1,2,2", 2) + "softmax=1\n",
    "yolo9000": OUTPUT.format(18, "region", "1,1,2,2", 4) + "softmax=1\ntree=a.tree\n",
    "yolov3": OUTPUT.format(14, "yolo", "16,16,32,32", 2),
    "yolov4": OUTPUT.format(14, "yolo", "16,16,32,32", 2) + "scale_x_y=1.1\n",
}


def write_blocks(first_class):
    """One red or blue block on noise."""
    rng = np.random.default_rng(0)
    for at in range(288):
        image = rng.integers(60, 120, (64, 64, 3), np.uint8)
        kind = at % 2
        size = rng.integers(18, 32, 2)
        corner, split = rng.integers(0, 64 - size), "train" if at < 256 else "val"
        cv2.rectangle(image, (*corner, *size), (255 * kind, 40, 255 - 255 * kind), -1)
        write_picture(path := Path(f"blocks/{split}/{at}.png"), image)
        box = " ".join(map(str, np.r_[corner + size / 2, size] / 64))
        classified = first_class and at % 16 < 2 and split == "train"
        path.with_suffix(".txt").write_text(f"{first_class + kind} {'' if classified else box}")


@pytest.mark.parametrize("family", HEADS)
def test_each_version_learns_with_its_own_loss(cli, family):
    write_blocks(2 * (family == "yolo9000"))
    Path("a.tree").write_text("block -1\nother -1\nred 0\nblue 0\n")
    Path("a.cfg").write_text(BACKBONE + HEADS[family])
    extras = [
        "cutmix=0.1",
        "dropblock=0.03",
        "label_smoothing=0.05",
        "adversarial=0.2",
        "cmbn=true",
    ] * (family == "yolov4")
    settings = [
        word
        for setting in ("mosaic=0", "scale=0.1", "hsv_s=0", "hsv_v=0", *extras)
        for word in ("--set", setting)
    ]
    cli(
        "train",
        "a.cfg",
        "--data",
        "blocks",
        "--epochs",
        "20",
        "--device",
        "cpu",
        "--out",
        "run",
        *settings,
    )
    assert load_checkpoint(Path("run/best.safetensors")).info.family == family
    assert max(row["map50"] for row in metrics("run")) > 0.8


def test_new_classes_keep_the_trained_boxes_and_the_known_classes(scenes_yaml):
    samples = open_dataset(scenes_yaml).for_validation()
    settings = Settings("demo", "", autoanchor=False)
    old, new = (starting_model(settings, names, samples) for names in (NAMES, ("cat", "Gear")))
    before, after = (
        reference_of(Source("", model))(scene(0, (64, 64)).image) for model in (old, new)
    )
    assert np.allclose(after[:, [0, 1, 2, 3, 4, 6]], before[:, [0, 1, 2, 3, 4, 8]], atol=1e-4)
