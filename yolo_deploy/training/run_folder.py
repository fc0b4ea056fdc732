"""A run's folder. Every file in it is replaced atomically, so a kill at any moment loses little."""

import csv
import io
import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import filelock
import msgspec
from torch import Tensor

from yolo_deploy.core.errors import InputError
from yolo_deploy.core.files import MAX_MODEL_BYTES, write_file
from yolo_deploy.models.checkpoint import header_of, model_from, read_tensors, write_tensors
from yolo_deploy.models.network import Model
from yolo_deploy.training.settings import Settings

RUN_FORMAT_VERSION = 1
BEST, LAST, STATE = "best.safetensors", "last.safetensors", "state.safetensors"
_AVERAGE, _LOCK = "average.", ".lock"


@dataclass
class Progress:
    settings: Settings
    data_digest: str
    epoch: int = 0
    step: int = 0
    updates: int = 0
    loss_sums: list[float] = field(default_factory=lambda: [0.0] * 3)
    scaler: dict[str, Any] = field(default_factory=dict)
    history: list[dict[str, float]] = field(default_factory=list)
    format_version: int = RUN_FORMAT_VERSION

    @property
    def best(self) -> dict[str, float]:
        return max(self.history, key=fitness)

    @property
    def finished(self) -> bool:
        patience = self.settings.patience
        stale = bool(patience and self.history) and self.epoch - self.best["epoch"] >= patience
        return self.epoch >= self.settings.epochs or stale


def fitness(row: Mapping[str, float]) -> float:
    return 0.9 * row["map"] + 0.1 * row["map50"]


def new_folder(out: Path | None) -> Path:
    """`out` if it is empty; by default the next free `runs/trainN`."""
    if out is None:
        for number in itertools.count(1):
            if not (out := Path("runs", f"train{number}")).exists():
                break
    assert out is not None
    if out.exists() and (out.is_file() or any(p.name != _LOCK for p in out.iterdir())):
        raise InputError(f"{out} is not empty; pass --resume to continue its run, or another --out")
    return out


def latest_folder() -> Path:
    if not (states := sorted(Path("runs").glob(f"*/{STATE}"), key=lambda p: p.stat().st_mtime)):
        raise InputError("no run to resume under runs/; name its folder with --out")
    return states[-1].parent


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with filelock.FileLock(folder / _LOCK, timeout=0):
            for unfinished in folder.glob(".*.part.*"):
                unfinished.unlink()
            yield
    except filelock.Timeout:
        raise InputError(f"{folder}: another process is training here") from None


def save_state(
    folder: Path, average: Model, tensors: dict[str, Tensor], progress: Progress
) -> None:
    averaged = {_AVERAGE + name: tensor for name, tensor in average.network.state_dict().items()}
    header = header_of(average) | {"progress": msgspec.json.encode(progress).decode()}
    write_tensors(folder / STATE, averaged | tensors, header)


def load_state(folder: Path) -> tuple[Model, dict[str, Tensor], Progress]:
    if not (path := folder / STATE).is_file():
        raise InputError(f"{folder}: no run to resume; it has no {STATE}")
    tensors, header = read_tensors(path, 3 * MAX_MODEL_BYTES)
    try:
        stored = msgspec.json.decode(header.get("progress", ""))
        if stored["format_version"] > RUN_FORMAT_VERSION:
            raise InputError(f"{path}: written by a newer release; upgrade yolo-deploy")
        progress = msgspec.convert(stored, Progress)
    except (msgspec.DecodeError, KeyError, TypeError) as error:
        raise InputError(f"{path}: not a training state: {error}") from None
    averaged = {n.removeprefix(_AVERAGE): t for n, t in tensors.items() if n.startswith(_AVERAGE)}
    return model_from(averaged, header, path), tensors, progress


def write_table(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(
        {k: f"{v:.6g}" if isinstance(v, float) else v for k, v in row.items()} for row in rows
    )
    write_file(path, text.getvalue())
