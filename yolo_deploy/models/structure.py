"""A network's structure as plain data, so that a checkpoint needs no code to open."""

import inspect
from collections.abc import Mapping
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from yolo_deploy.core.errors import InputError, first_line
from yolo_deploy.core.metadata import ModelInfo
from yolo_deploy.models import blocks
from yolo_deploy.models.darknet import layers
from yolo_deploy.models.network import Model, Network

Structure: TypeAlias = dict[str, Any]

TORCH_LAYERS: dict[str, tuple[str, ...]] = {
    "Conv2d": (
        *("in_channels", "out_channels", "kernel_size", "stride"),
        *("padding", "dilation", "groups", "bias"),
    ),
    "BatchNorm2d": ("num_features", "eps", "momentum"),
    "Linear": ("in_features", "out_features", "bias"),
    "MaxPool2d": ("kernel_size", "stride", "padding"),
    "Upsample": ("scale_factor",),
    "ZeroPad2d": ("padding",),
    "Dropout": ("p",),
    "LeakyReLU": ("negative_slope",),
    **dict.fromkeys(("SiLU", "Hardswish", "Mish", "ReLU", "Sigmoid", "Identity", "Flatten"), ()),
}
"""The layers of `torch.nn` that may appear, with the arguments that define each."""
CONTAINERS = ("Sequential", "ModuleList")
_OURS: dict[str, type[nn.Module]] = {
    name: kind
    for module in (blocks, layers)
    for name, kind in vars(module).items()
    if isinstance(kind, type) and kind.__module__ == module.__name__
} | {"Network": Network}


def describe(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if not isinstance(value, nn.Module):
        return value
    kind = type(value).__name__
    if kind in CONTAINERS:
        return {"kind": kind, "items": [describe(child) for child in value]}  # type: ignore[attr-defined]
    if kind in _OURS:
        fields = inspect.signature(_OURS[kind]).parameters
        return {"kind": kind} | {field: describe(getattr(value, field)) for field in fields}
    arguments = {field: getattr(value, field) for field in TORCH_LAYERS[kind]}
    return {"kind": kind} | {
        field: argument is not None if field == "bias" else describe(argument)
        for field, argument in arguments.items()
    }


def assemble(
    structure: Structure, tensors: Mapping[str, Tensor], info: ModelInfo, source: object
) -> Model:
    """Build a network around its stored tensors and check that it fits its own description."""
    try:
        with torch.device("meta"):  # Nothing is allocated for sizes that the tensors do not back.
            network = _construct(structure)
        state = {
            name: tensor.float() if tensor.is_floating_point() else tensor
            for name, tensor in tensors.items()
        }
        network.load_state_dict(state, assign=True)
        model = Model(network.eval(), info)
        _check_outputs(model)
    except (ValueError, KeyError, IndexError, TypeError, RuntimeError, AssertionError) as error:
        detail = " ".join(str(error).split())[:300] or first_line(error)
        raise InputError(f"{source}: the stored network is inconsistent: {detail}") from None
    check_finite(model, source)
    return model


def check_finite(model: Model, source: object) -> None:
    for name, tensor in model.network.state_dict().items():
        if not tensor.isfinite().all():
            raise InputError(f"{source}: {name} holds NaN or infinity; its training diverged")


def _construct(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    kind = value["kind"]
    if kind in CONTAINERS:
        items = [_construct(item) for item in value["items"]]
        return nn.Sequential(*items) if kind == "Sequential" else nn.ModuleList(items)
    if kind in TORCH_LAYERS:
        arguments = {field: value[field] for field in TORCH_LAYERS[kind]}
        return getattr(nn, kind)(
            **{name: tuple(v) if isinstance(v, list) else v for name, v in arguments.items()}
        )
    return _OURS[kind](**{name: _construct(v) for name, v in value.items() if name != "kind"})


@torch.no_grad()
def _check_outputs(model: Model) -> None:
    info = model.info
    width, height = info.size.largest_wh(info.stride) if info.fixed_size else (2 * info.stride,) * 2
    raw_maps = model.network(torch.zeros(1, 3, height, width))
    for raw, level in zip(raw_maps, model.head.levels, strict=True):
        channels = len(level.anchors_wh) * (5 + info.classes)
        expected = (channels, height // level.stride, width // level.stride)
        if raw.shape[1:] != expected:
            raise ValueError(f"an output is {tuple(raw.shape[1:])} where the head needs {expected}")
