"""The training loop."""

import ctypes
import hashlib
import logging
import platform
import time
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader

from yolo_deploy.core.errors import CheckError, InputError
from yolo_deploy.core.images import as_bgr
from yolo_deploy.core.parallel import cores
from yolo_deploy.core.progress import progress_bar
from yolo_deploy.data.datasets import class_names, open_dataset
from yolo_deploy.data.samples import Faults, Sample
from yolo_deploy.evaluation import Evaluation, evaluate, scoring_detector, truths_for
from yolo_deploy.models.checkpoint import load_checkpoint, save_checkpoint
from yolo_deploy.models.network import Model
from yolo_deploy.runtimes.source import Source
from yolo_deploy.training import plots, qat, run_folder
from yolo_deploy.training.batches import Batch, Batches, Pictures
from yolo_deploy.training.cluster import Cluster
from yolo_deploy.training.learner import Learner
from yolo_deploy.training.run_folder import BEST, LAST, Progress
from yolo_deploy.training.settings import Settings
from yolo_deploy.training.start import starting_model

SAVE_SECONDS = 300.0
"""Within a long epoch, the state is saved about this often."""
_CHECK_STEPS = 20
"""Reading the loss makes the host wait for a GPU, so it is read only this often."""
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4

logger = logging.getLogger("yolo_deploy")


class Trainer:
    def __init__(
        self, folder: Path, settings: Settings | None, cluster: Cluster, compiled: bool = False
    ) -> None:
        """Without `settings`, continue the run in `folder`.

        Every fault of the data is found here.
        """
        self.folder, self.cluster, resumed = folder, cluster, settings is None
        if settings is None:
            model, saved, self.progress = run_folder.load_state(folder)
            settings = self.progress.settings
        if settings.batch % cluster.processes:
            raise InputError(
                f"--batch {settings.batch} cannot be split over {cluster.processes} processes"
            )
        dataset = open_dataset(Path(settings.data))
        train, val = dataset.for_training(settings.seed)
        self.val = [sample for sample in val if sample.picture_class is None]
        names, digest = class_names(dataset, train + val), _digest(train + val)
        self.truths = truths_for(dataset, self.val, names)
        faults = Faults()
        faults.each(lambda sample: as_bgr(sample.path).shape, self.val if cluster.leads else ())
        faults.raise_any()
        if not resumed:
            model = starting_model(settings, names, train)
            self.progress = Progress(settings, digest)
            if settings.qat:
                model = qat.prepare(model, [sample.path for sample in train], settings.qat)
        elif digest != self.progress.data_digest:
            raise InputError(
                f"{settings.data} has changed since this run began; start a new run from "
                f"{folder / LAST}"
            )
        for note in dataset.notes if cluster.leads else ():
            logger.info("%s", note)

        self.batches = Batches(
            Pictures(train, model.info), settings, cluster.rank, cluster.processes
        )
        self.learner = Learner(model, settings, self.batches.steps, cluster, compiled)
        if resumed:
            with torch.no_grad():
                for name, tensor in self.learner.state().items():
                    tensor.copy_(saved[name])
            self.learner.updates = self.progress.updates
            if self.progress.scaler:
                self.learner.scaler.load_state_dict(self.progress.scaler)

    def run(self) -> Progress:
        progress, cluster = self.progress, self.cluster
        _keep_freed_memory()
        steady = torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=True)
        with run_folder.claimed(self.folder) if cluster.leads else nullcontext(), steady:
            self._save()
            steps, epochs = self.batches.steps, progress.settings.epochs
            keys = (
                divmod(at, steps)
                for at in range(progress.epoch * steps + progress.step, epochs * steps)
            )
            batches = iter(self._loader(keys))
            while not progress.finished:
                row = self._epoch(batches)
                if cluster.leads:
                    matches = self._validate(self.learner.average).matches
                    row |= {"map": matches.map, "map50": matches.map50}
                progress.history.append(cluster.share(row))
                progress.epoch, progress.step, progress.loss_sums = progress.epoch + 1, 0, [0.0] * 3
                self._record()
                self._save()
            if cluster.leads:
                best = load_checkpoint(self.folder / BEST)
                plots.write_all(
                    self.folder, progress.history, self._validate(best), self.val, best.info.labels
                )
        return progress

    def _loader(self, keys: Iterable[tuple[int, int]]) -> Iterable[Batch]:
        """On a CPU the network needs every core, and a batch costs a tenth of a step."""
        on_gpu = self.cluster.device.type == "cuda"
        workers = min(16, max(1, cores() // min(self.cluster.processes, 8) - 1)) if on_gpu else 0
        return DataLoader(
            self.batches,
            None,
            sampler=keys,
            num_workers=workers,
            pin_memory=on_gpu,
            collate_fn=_as_is,
        )

    def _epoch(self, batches: Iterable[Batch]) -> dict[str, float]:
        progress, learner, steps = self.progress, self.learner, self.batches.steps
        sums = torch.tensor(progress.loss_sums, device=self.cluster.device)
        first, title = progress.step, f"Epoch {progress.epoch + 1}/{progress.settings.epochs}"
        started = saved = time.monotonic()
        unread, shown = 0, title
        with progress_bar() if self.cluster.leads else nullcontext(lambda *_: None) as show:
            for step, batch in zip(range(first, steps), batches, strict=False):
                terms, updated = learner.learn(batch, progress.epoch, step)
                sums, unread = sums + terms, unread + 1
                if updated and (unread >= _CHECK_STEPS or step + 1 == steps):
                    progress.step, progress.loss_sums, unread = step + 1, self._checked(sums), 0
                    shown = f"{title}, loss {sum(progress.loss_sums) / (step + 1):.4f}"
                    if time.monotonic() - saved > SAVE_SECONDS and step + 1 < steps:
                        self._save()
                        saved = time.monotonic()
                show(shown, step + 1, steps)
        losses = {
            k: v / steps
            for k, v in zip(("box", "objectness", "classes"), progress.loss_sums, strict=True)
        }
        speed = (steps - first) * progress.settings.batch / (time.monotonic() - started)
        rate = learner.optimiser.param_groups[0]["lr"]
        return {"epoch": progress.epoch + 1, **losses, "lr": rate, "images_per_s": speed}

    def _checked(self, sums: torch.Tensor) -> list[float]:
        peaks = torch._foreach_norm(list(self.learner.parameters.values()))
        state = self.cluster.mean(torch.cat([sums, torch.stack(peaks).detach().sum()[None]]))
        if not state.isfinite().all():
            raise CheckError(
                f"the loss stopped being finite in epoch {self.progress.epoch + 1}. The last good "
                f"weights are intact in {self.folder}; try a lower lr0, or --no-amp"
            )
        return state[:3].tolist()

    def _validate(self, model: Model) -> Evaluation:
        device, target = self.cluster.device, self.progress.settings.qat
        source = qat.quantised_source(model, target) if target else Source(str(self.folder), model)
        on_gpu = device.type == "cuda" and not target
        runtime, where = ("torch", str(device)) if on_gpu else ("onnxruntime", "cpu")
        with scoring_detector(
            source, runtime=runtime, device=where, precision=source.info.precision
        ) as detector:
            return evaluate(detector, [sample.path for sample in self.val], self.truths)

    def _record(self) -> None:
        if not self.cluster.leads:
            return
        row = self.progress.history[-1]
        for name in (BEST, LAST) if row is self.progress.best else (LAST,):
            save_checkpoint(self.learner.average, self.folder / name)
        run_folder.write_table(self.folder / "metrics.csv", self.progress.history)
        logger.info(
            (
                "Epoch %d/%d  box %.4f  objectness %.4f  classes %.4f  mAP50-95 %.1f  mAP50 "
                "%.1f  %.0f images/s"
            ),
            *(
                row["epoch"],
                self.progress.settings.epochs,
                row["box"],
                row["objectness"],
                row["classes"],
            ),
            *(100 * row["map"], 100 * row["map50"], row["images_per_s"]),
        )

    def _save(self) -> None:
        if self.cluster.leads:
            learner, progress = self.learner, self.progress
            progress.updates, progress.scaler = learner.updates, learner.scaler.state_dict()
            run_folder.save_state(self.folder, learner.average, learner.state(), progress)


def _keep_freed_memory() -> None:
    """Stop glibc from handing activations' memory back to the kernel after every step.

    Faulting it in again took a sixth of a step (yolov5n, size 320, batch 16, two AVX2 cores).
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def _as_is(batch: Any) -> Any:
    return batch


def _digest(samples: Sequence[Sample]) -> str:
    digest = hashlib.sha256()
    for sample in samples:
        digest.update(
            repr(sample.path.name).encode()
            + sample.boxes_xyxy.tobytes()
            + sample.class_ids.tobytes()
        )
    return digest.hexdigest()
