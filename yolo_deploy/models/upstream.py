"""YOLOv5 `.pt` checkpoints, v1.0 to v7.0, translated module by module into our blocks.

The stored modules are the truth. The stored yaml is ignored: it goes stale after AutoAnchor or
pruning, and says nothing of activations or BatchNorm's epsilon.
"""

from pathlib import Path
from typing import Any

from torch import Tensor

from yolo_deploy.core.errors import InputError, first_line
from yolo_deploy.core.files import check_file
from yolo_deploy.core.geometry import InputSize
from yolo_deploy.core.metadata import Head, Level, ModelInfo
from yolo_deploy.models.network import Model
from yolo_deploy.models.structure import CONTAINERS, TORCH_LAYERS, Structure, assemble
from yolo_deploy.models.unpickle import Archive, Record

MAX_MODULES = 20_000

_CONV = ("ConvBlock", {"conv": "conv", "bn": "norm", "act": "act"})
_BLOCKS = {
    "Conv": _CONV,
    "DWConv": _CONV,
    "Focus": ("Focus", {"conv": "conv"}),
    "Bottleneck": ("Bottleneck", {"cv1": "reduce", "cv2": "expand"}),
    "C3": ("C3", {"cv1": "main", "m": "blocks", "cv2": "bypass", "cv3": "merge"}),
    "BottleneckCSP": (
        "BottleneckCSP",
        {"cv1": "main", "m": "blocks", "cv3": "main_out", "cv2": "bypass"}
        | {"bn": "norm", "act": "act", "cv4": "merge"},
    ),
    "SPP": ("SPP", {"cv1": "reduce", "m": "pools", "cv2": "merge"}),
    "SPPF": ("SPPF", {"cv1": "reduce", "m": "pool", "cv2": "merge"}),
    "Concat": ("Concat", {}),
}
"""Their class, our block, and our name for each of its parts."""
_ASSUMED: dict[str, dict[str, Any]] = {
    "Conv2d": {"padding_mode": "zeros"},
    "Upsample": {"mode": "nearest", "size": None},
    "MaxPool2d": {"ceil_mode": False, "dilation": 1},
    "Concat": {"d": 1},
}
"""Settings that our layers do not have, and the only value each may take."""
_OTHER_TASKS = {"Segment": "segmentation", "Classify": "classification"}


def load_upstream(path: Path) -> Model:
    check_file(path)
    with path.open("rb") as file:
        try:
            structure, tensors, info = _Translator(Archive(file), path).translate()
        except InputError:
            raise
        except Exception as error:  # A damaged pickle can fail in any way at all.
            raise InputError(
                f"{path}: not a whole YOLOv5 checkpoint: {first_line(error)}"
            ) from None
    return assemble(structure, tensors, info, path)


class _Translator:
    def __init__(self, archive: Archive, path: Path) -> None:
        self.archive, self.path = archive, path
        self.tensors: dict[str, Tensor] = {}
        self.modules = 0

    def translate(self) -> tuple[Structure, dict[str, Tensor], ModelInfo]:
        root = self.archive.root
        saved = root if isinstance(root, dict) else {"model": root}
        model = self._find_model(saved)
        *body, detect = model.state["_modules"]["model"].state["_modules"].values()
        if detect.name in _OTHER_TASKS:
            raise self._refusal(
                f"its {detect.name} head is for {_OTHER_TASKS[detect.name]}; "
                "only detection models are supported"
            )
        layers = [self._module(layer, f"layers.{at}") for at, layer in enumerate(body)]
        inputs = [_sources(layer, at) for at, layer in enumerate(body)]
        if detect.name != "Detect" or set(detect.state["_modules"]) - {"m"}:
            raise self._refusal(f"its head, {detect.name}, is not YOLOv5's")

        outputs = _sources(detect, len(body))
        if "m" in detect.state["_modules"]:  # In v1.0 the output convolutions are layers already.
            for level, conv in enumerate(detect.state["_modules"]["m"].state["_modules"].values()):
                inputs.append([outputs[level]])
                outputs[level] = len(layers)
                layers.append(self._module(conv, f"layers.{len(layers)}"))
        structure = {"kind": "Network", "inputs": inputs, "outputs": outputs}
        structure["layers"] = {"kind": "ModuleList", "items": layers}  # type: ignore[assignment]
        return structure, self.tensors, self._info(model, detect, saved.get("opt"))

    def _find_model(self, saved: dict[str, Any]) -> Record:
        model = saved.get("ema") or saved.get("model")
        if not isinstance(model, Record):
            raise self._refusal("it holds no network, as a bare state_dict does; pass best.pt")
        if model.module.startswith("ultralytics."):
            raise self._refusal(
                "it is from the ultralytics package (v5u, v8 or later); "
                "export it to ONNX there and pass that file"
            )
        while "model" not in model.state["_modules"] or model.name in ("AutoShape", "autoShape"):
            if len(wrapped := list(model.state["_modules"].values())) != 1 or self._count():
                raise self._refusal(f"it holds a {model.name}, not a YOLOv5 detector")
            model = wrapped[0]
        return model

    def _module(self, record: Record, name: str) -> Structure:
        if self._count():
            raise self._refusal(f"it is over the limit of {MAX_MODULES:,} modules")
        kind, state = record.name, record.state
        children = state["_modules"]
        for setting, value in _ASSUMED.get(kind, {}).items():
            if state.get(setting, value) != value:
                raise self._refusal(f"{kind} with {setting}={state[setting]!r} is not supported")
        if kind in CONTAINERS:
            items = [self._module(c, f"{name}.{at}") for at, c in enumerate(children.values())]
            return {"kind": kind, "items": items}
        if kind in TORCH_LAYERS:
            for key, value in (state["_parameters"] | state["_buffers"]).items():
                if value is not None:
                    self.tensors[f"{name}.{key}"] = self.archive.tensor(value)
            settings = state | {"bias": f"{name}.bias" in self.tensors}
            return {"kind": kind} | {field: settings[field] for field in TORCH_LAYERS[kind]}
        if kind not in _BLOCKS:
            raise self._refusal(f"the layer {kind} (in {record.module}) is not supported")
        ours, parts = _BLOCKS[kind]
        if extra := (children.keys() - parts.keys()) | state["_parameters"].keys():
            raise self._refusal(f"its {kind} has parts that YOLOv5's lacks: {', '.join(extra)}")
        block: Structure = {"kind": ours}
        if ours == "ConvBlock":  # Absent once BatchNorm has been folded.
            block["norm"] = {"kind": "Identity"}
        if ours == "Bottleneck":
            block["shortcut"] = bool(state["add"])
        return block | {
            parts[k]: self._module(c, f"{name}.{parts[k]}") for k, c in children.items()
        }

    def _info(self, model: Record, detect: Record, options: Any) -> ModelInfo:
        strides = self.archive.tensor(detect.state["stride"]).float()
        buffers = detect.state["_buffers"]
        if "anchor_grid" in buffers:  # Up to v5.0, inference reads this copy, in pixels.
            anchors = self.archive.tensor(buffers["anchor_grid"]).float().view(len(strides), -1, 2)
        else:
            anchors = self.archive.tensor(buffers["anchors"]).float() * strides[:, None, None]
        levels = tuple(
            Level(int(stride), tuple(map(tuple, pairs)))
            for stride, pairs in zip(strides.tolist(), anchors.tolist(), strict=True)
        )
        classes, stride = detect.state["nc"], max(level.stride for level in levels)
        names = model.state.get("names") or ()
        if isinstance(names, dict):
            names = [names[key] for key in sorted(names, key=int)]
        side = options.get("imgsz") if isinstance(options, dict) else None
        side = side if isinstance(side, int) else 1280 if stride > 32 else 640
        return ModelInfo(
            classes,
            tuple(map(str, names)) if len(names) == classes else (),
            stride,
            InputSize(side, side),
            head=Head(levels),
        )

    def _count(self) -> bool:
        self.modules += 1
        return self.modules > MAX_MODULES

    def _refusal(self, reason: str) -> InputError:
        return InputError(f"{self.path}: {reason}")


def _sources(layer: Record, at: int) -> list[int]:
    sources = layer.state["f"]
    return [at + s if s < 0 else s for s in ([sources] if isinstance(sources, int) else sources)]
