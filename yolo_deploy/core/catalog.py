"""Models known by name, and the user's cached copies of their official weights."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from yolo_deploy.core.errors import InputError, first_line
from yolo_deploy.core.extras import installed
from yolo_deploy.core.files import atomic, cache_dir

YOLOV5_NAMES = tuple(f"yolov5{scale}{p6}" for p6 in ("", "6") for scale in "nsmlx")
DARKNET_NAMES = (
    *("yolov1", "yolov1-tiny", "yolov2", "yolov2-voc", "yolov2-tiny", "yolov2-tiny-voc"),
    *("yolo9000", "yolov3", "yolov3-voc", "yolov3-spp", "yolov3-tiny"),
    *("yolov4", "yolov4-tiny", "yolov4-csp"),
)
NAMES = YOLOV5_NAMES + DARKNET_NAMES
DEMO_NAME = "demo"
DEMO_CHECKPOINT = Path(__file__).parents[1] / "assets" / "demo.safetensors"
DEMO_GRAPH = DEMO_CHECKPOINT.with_suffix(".onnx")

LICENCE = "These weights are Ultralytics', under GPL-3.0 or AGPL-3.0, not this project's licence."
_RELEASE = "https://github.com/ultralytics/yolov5/releases/download/v7.0"


def is_name(model: str | os.PathLike[str]) -> bool:
    return isinstance(model, str) and model.lower() in NAMES


def cached_weights(name: str) -> Path:
    return cache_dir("weights") / (name + (".pt" if name in YOLOV5_NAMES else ".weights"))


def locate(model: str | os.PathLike[str]) -> Path:
    """The file that a path or a name stands for. Never downloads."""
    if model == DEMO_NAME:
        return DEMO_CHECKPOINT if installed("torch") and installed("safetensors") else DEMO_GRAPH
    if not is_name(model):
        return Path(model)
    name = str(model).lower()
    if not cached_weights(name).is_file():
        raise InputError(f"{name}: its weights are not on this machine. {_advice(name)}")
    return cached_weights(name)


def download(name: str, check: Callable[[Path], object]) -> None:
    """Fetch a YOLOv5 release into the cache. Only a file that passes `check` is kept."""
    import http.client
    import urllib.request

    try:
        with atomic(cached_weights(name)) as scratch:
            with (
                urllib.request.urlopen(_url(name), timeout=20) as reply,
                scratch.open("wb") as file,
            ):
                shutil.copyfileobj(reply, file)
            check(scratch)
    except (OSError, http.client.HTTPException, InputError) as error:
        cause = (
            "it is not a whole checkpoint" if isinstance(error, InputError) else first_line(error)
        )
        raise InputError(f"{name}: the download failed ({cause}). {_advice(name)}") from None


def _url(name: str) -> str:
    return f"{os.environ.get('YOLO_DEPLOY_WEIGHTS_URL', _RELEASE).rstrip('/')}/{name}.pt"


def _advice(name: str) -> str:
    origin = _url(name) if name in YOLOV5_NAMES else f"{name}.weights from the Darknet project"
    return f"Fetch {origin} and save it as {cached_weights(name)}"
