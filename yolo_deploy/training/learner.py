"""One training step: the loss, its gradient, the schedule, the optimiser and the average."""

import copy
import math
from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from yolo_deploy.models.decode import to_input
from yolo_deploy.models.network import Model
from yolo_deploy.training import regularise
from yolo_deploy.training.batches import Batch
from yolo_deploy.training.cluster import Cluster
from yolo_deploy.training.losses import loss_for
from yolo_deploy.training.qat import fake_quantise
from yolo_deploy.training.settings import Settings

NOMINAL_BATCH = 64
_FEWEST_UPDATES = 2000
"""Gradients are accumulated only as far as leaves this many updates; short runs need them all."""
_FEWEST_WARMUP_STEPS = 100
_EMA_DECAY, _EMA_RAMP = 0.9999, 2000
_MAX_GRADIENT = 10.0
_ADVERSARIAL_STEP = 4 / 255


class Learner:
    def __init__(
        self, model: Model, settings: Settings, steps: int, cluster: Cluster, compiled: bool
    ) -> None:
        """`steps` is the number of batches in an epoch."""
        self.settings, self.cluster, self.steps, hyper = settings, cluster, steps, settings.hyper
        self.network = model.network.to(cluster.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.average = Model(copy.deepcopy(self.network).eval().requires_grad_(False), model.info)
        self.loss, self.updates = loss_for(model.info, hyper), 0
        self._cross_norms = regularise.use_cross_batch_norm(self.network) if hyper.cmbn else []
        if hyper.dropblock:
            regularise.add_dropblock(self.network, hyper.dropblock)
        if settings.qat:
            fake_quantise(model, settings.qat)
        self.network.train().requires_grad_(True)
        for layer in self.network.layers[: settings.freeze]:
            layer.eval().requires_grad_(False)

        most = max(1, settings.epochs * steps // _FEWEST_UPDATES)
        self.accumulate = settings.accumulate or min(
            most, max(1, round(NOMINAL_BATCH / settings.batch))
        )
        self.parameters = {n: p for n, p in self.network.named_parameters() if p.requires_grad}
        groups: dict[str, list[Tensor]] = {"weights": [], "scales": [], "biases": []}
        for name, parameter in self.parameters.items():
            kind = (
                "biases" if name.endswith("bias") else "weights" if parameter.ndim > 1 else "scales"
            )
            groups[kind].append(parameter)
        decay = hyper.weight_decay * settings.batch * self.accumulate / NOMINAL_BATCH
        self.optimiser = torch.optim.SGD(
            [
                {"params": p, "kind": k, "weight_decay": decay * (k == "weights")}
                for k, p in groups.items()
                if p
            ],
            hyper.lr0,
            hyper.momentum,
            nesterov=True,
            fused=cluster.device.type == "cuda" or None,
            foreach=cluster.device.type != "cuda" or None,
        )
        for parameter in self.parameters.values():
            self.optimiser.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        self._amp = settings.amp and cluster.device.type == "cuda" and not settings.qat
        self.scaler = torch.amp.GradScaler("cuda", enabled=self._amp)
        self._forward: nn.Module = self.network
        if cluster.processes > 1:
            self._forward = DistributedDataParallel(self.network, broadcast_buffers=False)
        self._unsynced = getattr(self._forward, "no_sync", nullcontext)
        if compiled:
            self._forward = torch.compile(self._forward)  # type: ignore[assignment]
        pairs = zip(
            self.average.network.state_dict().values(),
            self.network.state_dict().values(),
            strict=True,
        )
        self._averaged, self._current = map(
            list, zip(*(p for p in pairs if p[0].is_floating_point()), strict=True)
        )

    def learn(self, batch: Batch, epoch: int, step: int) -> tuple[Tensor, bool]:
        """The loss terms, still on the device, and whether the weights were updated."""
        done, hyper = epoch * self.steps + step, self.settings.hyper
        update = (step + 1) % self.accumulate == 0 or step + 1 == self.steps
        torch.manual_seed(
            self.settings.seed + 1_000_003 * (done * self.cluster.processes + self.cluster.rank)
        )
        images = to_input(batch.images.to(self.cluster.device, non_blocking=True))
        if hyper.adversarial and torch.rand(()) < hyper.adversarial:
            images = self._hide_objects(images, batch, done)
        with nullcontext() if update else self._unsynced():
            terms = self._terms(self._forward, images, batch, done)
            # Summed over pictures, so that accumulating and spreading a batch change nothing.
            self.scaler.scale(terms.sum() * self.settings.batch).backward()
        if update:
            self._schedule(done)
            self._update()
        return terms.detach(), update

    def state(self) -> dict[str, Tensor]:
        """The live tensors that a resumed run must restore, besides the average."""
        weights = {f"weights.{name}": tensor for name, tensor in self.network.state_dict().items()}
        return weights | {
            f"momentum.{name}": self.optimiser.state[parameter]["momentum_buffer"]
            for name, parameter in self.parameters.items()
        }

    def _terms(self, forward: nn.Module, images: Tensor, batch: Batch, done: int) -> Tensor:
        with torch.autocast(self.cluster.device.type, torch.float16, enabled=self._amp):
            raw_maps = forward(images)
        return self.loss(raw_maps, batch, done * self.settings.batch) * self.loss.gain

    def _hide_objects(self, images: Tensor, batch: Batch, done: int) -> Tensor:
        """Self-adversarial training: first change the pictures so that the network sees nothing."""
        empty = batch._replace(targets=batch.targets[:0])
        terms = self._terms(self.network, images.requires_grad_(), empty, done)
        (gradient,) = torch.autograd.grad(self.scaler.scale(terms[1]), images)
        return (images.detach() - _ADVERSARIAL_STEP * gradient.nan_to_num().sign()).clamp(0, 1)

    def _schedule(self, done: int) -> None:
        hyper, total = self.settings.hyper, self.settings.epochs * self.steps
        rate = hyper.lr0 * (
            hyper.lrf + (1 - hyper.lrf) * (1 + math.cos(math.pi * done / total)) / 2
        )
        warmup = min(max(hyper.warmup_epochs * self.steps, _FEWEST_WARMUP_STEPS), total / 4)
        warmth = min(1, (done + 1) / warmup) if hyper.warmup_epochs else 1
        for group in self.optimiser.param_groups:
            start = hyper.warmup_bias_lr if group["kind"] == "biases" else 0
            group["lr"] = start + warmth * (rate - start)
            group["momentum"] = hyper.warmup_momentum + warmth * (
                hyper.momentum - hyper.warmup_momentum
            )

    @torch.no_grad()
    def _update(self) -> None:
        self.scaler.unscale_(self.optimiser)
        nn.utils.clip_grad_norm_(self.parameters.values(), _MAX_GRADIENT, foreach=True)
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.optimiser.zero_grad()
        for norm in self._cross_norms:
            norm.earlier.clear()
        self.updates += 1
        decay = _EMA_DECAY * (1 - math.exp(-self.updates / _EMA_RAMP))
        torch._foreach_lerp_(self._averaged, self._current, 1 - decay)
