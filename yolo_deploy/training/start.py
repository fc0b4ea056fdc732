"""The model that a run starts from: its weights, size, classes and anchors."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from yolo_deploy.core import catalog
from yolo_deploy.core.errors import InputError
from yolo_deploy.core.options import make_viewer
from yolo_deploy.data.samples import Sample
from yolo_deploy.models.darknet.layers import GridOutput, Local
from yolo_deploy.models.loading import architecture, load_model
from yolo_deploy.models.network import Model
from yolo_deploy.models.seeded import output_conv
from yolo_deploy.training import anchors
from yolo_deploy.training.settings import Settings

logger = logging.getLogger("yolo_deploy")


def starting_model(settings: Settings, names: tuple[str, ...], samples: Sequence[Sample]) -> Model:
    torch.manual_seed(settings.seed)
    described = settings.model.lower().endswith(".cfg")
    scratch = settings.scratch or described
    if described or (scratch and catalog.is_name(settings.model)):
        model = architecture(settings.model)
    elif (path := catalog.locate(settings.model)).suffix.lower() in (".onnx", ".engine", ".xml"):
        raise InputError(f"{path}: an exported model cannot be trained; pass its checkpoint")
    else:
        model = load_model(Path(path), settings.cfg)
        for module in model.network.modules() if scratch else ():
            if isinstance(module, nn.Conv2d | nn.BatchNorm2d | nn.Linear | Local):
                module.reset_parameters()
    if settings.multi_scale and model.info.fixed_size:
        raise InputError(f"{settings.model} has one fixed size, so --multi-scale cannot apply")
    if model.head.parents and len(names) != model.info.classes:
        raise InputError(
            f"the data set has {len(names)} classes, the model's tree {model.info.classes}"
        )
    if not model.head.parents and (alone := [s for s in samples if s.picture_class is not None]):
        raise InputError(
            f"{alone[0].path}: its label has a class but no box; only YOLO9000 learns from those"
        )
    if settings.freeze >= min(model.network.outputs):
        raise InputError(
            f"--freeze must be below {min(model.network.outputs)}, the first output layer"
        )

    size = make_viewer(model.info, settings.size, tta=False, tile=False).size
    if scratch or names != model.info.labels:
        _fit_head(model, names, scratch)
    info = replace(
        model.info,
        classes=len(names),
        names=names,
        size=size,
        seeded=False,
        thresholds=(),
        ranges={},
    )
    sizes = anchors.box_sizes(samples, info)
    if not len(sizes):
        raise InputError(f"{settings.data}: the training pictures have no boxes")
    if settings.autoanchor and not settings.qat and model.head.coding != "direct":
        ratio = settings.hyper.anchor_t
        before = anchors.recall(sizes, model.head, ratio)
        if before < anchors.GOOD_RECALL or (scratch and model.head.coding == "exp"):
            head = anchors.fit_anchors(sizes, model.head, ratio, settings.seed)
            if (after := anchors.recall(sizes, head, ratio)) >= before:
                logger.info(
                    "New anchors fit %.1f%% of boxes; the old, %.1f%%.", 100 * after, 100 * before
                )
                info = replace(info, head=head)
    return Model(model.network, info)


@torch.no_grad()
def _fit_head(model: Model, names: tuple[str, ...], scratch: bool) -> None:
    """Resize the outputs.

    Trained box and objectness weights are kept, and so are known classes'.
    """
    network, old_names = model.network, [name.casefold() for name in model.info.names]
    for index, level in zip(network.outputs, model.head.levels, strict=True):
        layer, count = network.layers[index], len(level.anchors_wh)
        if isinstance(layer, GridOutput):
            layer.classes, dense = len(names), network.layers[network.inputs[index][0]]
            assert isinstance(dense, nn.Sequential) and isinstance(dense[1], nn.Linear)  # noqa: PT018
            dense[1] = nn.Linear(dense[1].in_features, layer.side**2 * (5 * count + len(names)))
            dense[1].weight.mul_(0.1)
            dense[1].bias[layer.order().view(count, -1, layer.side, layer.side)[:, :4]] = 0.45
            continue
        conv = output_conv(layer)
        fresh = nn.Conv2d(conv.in_channels, count * (5 + len(names)), conv.kernel_size[0])
        assert fresh.bias is not None and conv.bias is not None  # noqa: PT018
        weight, bias = fresh.weight.unflatten(0, (count, -1)), fresh.bias.view(count, -1)
        # Start from the odds of about eight objects in a 640-pixel picture, and of even classes.
        bias[:, 4] += math.log(8 / (640 / level.stride) ** 2)
        bias[:, 5:] += math.log(0.6 / (len(names) - 0.99)) if model.head.scoring == "sigmoid" else 0
        known = [
            (5 + at, 5 + old_names.index(n.casefold()))
            for at, n in enumerate(names)
            if n.casefold() in old_names
        ]
        for new, old in () if scratch else [*zip(range(5), range(5), strict=True), *known]:
            weight[:, new] = conv.weight.unflatten(0, (count, -1))[:, old]
            bias[:, new] = conv.bias.view(count, -1)[:, old]
        conv.weight, conv.bias, conv.out_channels = fresh.weight, fresh.bias, fresh.out_channels
