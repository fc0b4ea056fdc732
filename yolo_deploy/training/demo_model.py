"""Trains the bundled demo model: `python -m yolo_deploy.training.demo_model OUT.safetensors`."""

import logging
import sys
import tempfile
from pathlib import Path

import torch

from yolo_deploy.data.scenes import NAMES, write_scenes
from yolo_deploy.exporters.export import export
from yolo_deploy.exporters.options import ExportOptions
from yolo_deploy.models.checkpoint import load_checkpoint, save_checkpoint
from yolo_deploy.models.yolov5 import Scale, yolov5
from yolo_deploy.runtimes.source import Source
from yolo_deploy.training.cluster import join
from yolo_deploy.training.run_folder import BEST
from yolo_deploy.training.settings import Hyper, Settings
from yolo_deploy.training.trainer import Trainer

SCALE = Scale(depth=0.33, width=0.125)
TRAIN_SEEDS, VAL_SEEDS = range(1_000_000, 1_003_000), range(2_000_000, 2_000_150)
"""Far from the small seeds that the demo and the tests draw fresh scenes from."""


def train_demo_model(out: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch, join("auto") as cluster:
        folder = Path(scratch)
        data = write_scenes(folder / "scenes", train=TRAIN_SEEDS, val=VAL_SEEDS)
        save_checkpoint(yolov5(SCALE, classes=len(NAMES)), start := folder / "start.safetensors")
        hyper = Hyper(
            lr0=0.02, warmup_epochs=1, cls=4.0, obj=2.0, scale=0.3, flipud=0.5, close_mosaic=0.15
        )
        settings = Settings(str(start), str(data), 14, "320", scratch=True, hyper=hyper)
        Trainer(folder / "run", settings, cluster).run()
        save_checkpoint(load_checkpoint(folder / "run" / BEST), out, torch.float16)
    graph = out.with_suffix(".onnx")  # For installs without PyTorch.
    export(Source.open(out), ExportOptions(graph), print)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    train_demo_model(Path(sys.argv[1]))
