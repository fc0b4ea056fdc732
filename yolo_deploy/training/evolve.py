"""Searches for hyperparameters: each generation trains a mutation of one of the best so far."""

import logging
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import yaml

from yolo_deploy.core.files import write_file
from yolo_deploy.training import run_folder
from yolo_deploy.training.cluster import Cluster
from yolo_deploy.training.run_folder import STATE, Progress, fitness
from yolo_deploy.training.settings import Hyper, Settings
from yolo_deploy.training.trainer import Trainer

_BOUNDS = {
    "lr0": (1e-5, 0.1),
    "lrf": (0.01, 1.0),
    "momentum": (0.6, 0.98),
    "weight_decay": (0.0, 0.001),
    "warmup_epochs": (0.0, 5.0),
    "box": (0.02, 0.2),
    "cls": (0.2, 4.0),
    "obj": (0.2, 4.0),
    "anchor_t": (2.0, 8.0),
    "hsv_h": (0.0, 0.1),
    "degrees": (0.0, 45.0),
    "shear": (0.0, 10.0),
    **dict.fromkeys(("hsv_s", "hsv_v", "translate", "scale"), (0.0, 0.9)),
    **dict.fromkeys(("mosaic", "mixup", "copy_paste"), (0.0, 1.0)),
}
_PARENTS = 5

logger = logging.getLogger("yolo_deploy")


def mutate(hyper: Hyper, rng: np.random.Generator) -> Hyper:
    """By factors, so that whatever the user switched off stays off."""
    changes = {}
    for name, (low, high) in _BOUNDS.items():
        if (value := getattr(hyper, name)) and rng.random() < 0.8:
            spread = 0.02 if name == "momentum" else 0.25
            changes[name] = float(np.clip(value * np.exp(rng.normal(0, spread)), low, high))
    return replace(hyper, **changes)  # type: ignore[arg-type]


def evolve(folder: Path, settings: Settings, generations: int, cluster: Cluster) -> Progress:
    """Generations that `folder` already holds are kept, and an unfinished one is resumed."""
    runs: list[Progress] = []
    for generation in range(generations):
        place = folder / f"generation{generation}"
        rng = np.random.default_rng([settings.seed, generation])
        ranked = sorted(runs, key=lambda run: -fitness(run.best))[:_PARENTS]
        if cluster.share((place / STATE).exists()):
            progress = run_folder.load_state(place)[2]
            runs.append(progress if progress.finished else Trainer(place, None, cluster).run())
        else:
            parent = ranked[min(int(rng.geometric(0.5)), len(ranked)) - 1] if runs else None
            hyper = mutate(parent.settings.hyper, rng) if parent else settings.hyper
            runs.append(Trainer(place, replace(settings, hyper=hyper), cluster).run())
        best = max(runs, key=lambda run: fitness(run.best))
        if cluster.leads:
            rows = [
                {"generation": at, "map": run.best["map"], "map50": run.best["map50"]}
                | {name: getattr(run.settings.hyper, name) for name in _BOUNDS}
                for at, run in enumerate(runs)
            ]
            run_folder.write_table(folder / "evolve.csv", rows)
            write_file(
                folder / "best-hyp.yaml", yaml.safe_dump(msgspec.to_builtins(best.settings.hyper))
            )
            logger.info(
                "Generation %d of %d; the best is %d.",
                generation + 1,
                generations,
                runs.index(best),
            )
    return best
