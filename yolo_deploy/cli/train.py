"""`yolo-deploy train`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from yolo_deploy.cli import shared
from yolo_deploy.cli.shared import say
from yolo_deploy.core.errors import InputError


def train(
    model: Annotated[
        str | None,
        Argument(help="A checkpoint, Darknet weights or cfg, or a name such as yolov5s."),
    ] = None,
    data: Annotated[Path | None, Option(help=shared.DATA_HELP)] = None,
    epochs: Annotated[int | None, Option(help="By default 100, or 10 with --qat.")] = None,
    size: shared.Size = None,
    batch: Annotated[int | None, Option(help="Over all processes. By default 16.")] = None,
    device: shared.Device = "auto",
    out: Annotated[
        Path | None, Option(help="The run's folder. By default the next runs/trainN.")
    ] = None,
    resume: Annotated[
        bool, Option("--resume", help="Continue the run in --out, or the latest.")
    ] = False,
    scratch: Annotated[bool | None, Option("--scratch", help="Start from random weights.")] = None,
    hyp: Annotated[
        str | None, Option(help="scratch-low (default), scratch-med, scratch-high or a yaml file.")
    ] = None,
    overrides: Annotated[
        list[str] | None,
        Option("--set", help="One hyperparameter, as NAME=VALUE. May be repeated."),
    ] = None,
    accumulate: Annotated[int | None, Option(help="Batches for each update.")] = None,
    freeze: Annotated[int | None, Option(help="Keep this many first layers as they are.")] = None,
    multi_scale: Annotated[
        bool | None, Option("--multi-scale", help="Vary the size from 0.5 to 1.5 times.")
    ] = None,
    autoanchor: Annotated[
        bool | None, Option(help="Refit anchors that suit the boxes badly. On by default.")
    ] = None,
    patience: Annotated[
        int | None, Option(help="Stop after this many epochs without gain (100; 0 for never).")
    ] = None,
    amp: Annotated[bool | None, Option(help="Mixed precision on a GPU. On by default.")] = None,
    qat: Annotated[
        bool, Option("--qat", help="Fine-tune with the exporter's INT8 rounding.")
    ] = False,
    qat_runtime: Annotated[
        Literal["native", "onnxruntime", "openvino", "tensorrt", "fused"] | None,
        Option(help="Whose INT8 placement --qat trains for. By default the CPU's best."),
    ] = None,
    evolve: Annotated[
        int | None, Option(min=1, help="Search hyperparameters for this many generations.")
    ] = None,
    preview: Annotated[
        bool, Option("--preview", help="Draw a few augmented batches and stop.")
    ] = False,
    compiled: Annotated[
        bool, Option("--compile", help="Use torch.compile; it pays in long runs.")
    ] = False,
    seed: Annotated[int | None, Option(help="By default 0.")] = None,
    cfg: shared.Cfg = None,
) -> None:
    """Fine-tune a model, or train one from scratch."""
    from yolo_deploy.core.extras import require

    require("train", "torch", "safetensors", "matplotlib")
    from yolo_deploy.exporters.options import TARGETS
    from yolo_deploy.runtimes.selection import has_native
    from yolo_deploy.training import cluster, plots, run_folder
    from yolo_deploy.training import evolve as evolution
    from yolo_deploy.training import settings as options
    from yolo_deploy.training.qat import QAT_EPOCHS, QAT_HYPER
    from yolo_deploy.training.trainer import Trainer

    given: dict[str, Any] = {
        "model": model,
        "data": data and str(data.resolve()),
        "epochs": epochs,
        "size": size,
        "batch": batch,
    }
    given |= {
        "scratch": scratch,
        "accumulate": accumulate,
        "freeze": freeze,
        "multi_scale": multi_scale,
        "autoanchor": autoanchor,
    }
    given |= {
        "patience": patience,
        "amp": amp,
        "seed": seed,
        "cfg": cfg,
        "qat": TARGETS[qat_runtime or ("native" if has_native() else "onnxruntime")]
        if qat
        else None,
    }
    if hyp or overrides or qat:
        given["hyper"] = options.read_hyper(
            hyp or (QAT_HYPER if qat else "scratch-low"), overrides or []
        )
    given = {name: value for name, value in given.items() if value is not None}

    with cluster.join(device) as group:
        settings = None
        if resume and not evolve:
            folder = out or run_folder.latest_folder()
            stored = run_folder.load_state(folder)[2].settings
            if changed := [name for name, value in given.items() if getattr(stored, name) != value]:
                raise InputError(
                    f"--resume keeps the run's settings, but these differ: {', '.join(changed)}"
                )
        elif model is None or data is None or (resume and out is None):
            raise InputError("train needs MODEL and --data; to resume --evolve, also its --out")
        else:
            settings = options.make_settings(**({"epochs": QAT_EPOCHS} if qat else {}) | given)
            if group.leads and not scratch:
                shared.fetch_if_named(model)
            folder = (
                group.share(out if resume else run_folder.new_folder(out) if group.leads else None)
                or Path()
            )
        if evolve and settings:
            best = evolution.evolve(folder, settings, evolve, group).best
            result = folder / "best-hyp.yaml"
        elif preview:
            trainer = Trainer(folder, settings, group)
            for step in range(min(3, trainer.batches.steps)):
                plots.write_batch(
                    folder / f"preview{step + 1}.jpg",
                    trainer.batches[0, step],
                    trainer.learner.average.info.labels,
                )
            say(f"Wrote previews to {folder}.")
            return
        else:
            best = Trainer(folder, settings, group, compiled).run().best
            result = folder / run_folder.BEST
        if group.leads:
            say(
                f"Best: epoch {best['epoch']:.0f}, mAP50-95 {100 * best['map']:.1f}, mAP50 "
                f"{100 * best['map50']:.1f}. Wrote {result}."
            )
