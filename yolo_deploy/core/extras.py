"""Optional dependencies: loaded on demand, quietly, and named when missing."""

import os
import sys
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from yolo_deploy.core.errors import UnavailableError


def installed(module: str) -> bool:
    return find_spec(module) is not None


def require(extra: str, *modules: str) -> None:
    """Refuse, naming the extra to install, unless all these top-level modules are present."""
    missing = [module for module in modules if not installed(module)]
    if missing:
        raise UnavailableError(
            f"{', '.join(missing)} is not installed: install yolo-deploy with its [{extra}] extra"
        )


def import_onnxruntime() -> Any:
    # The variable is read during import; the API switch would come too late.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    onnxruntime = import_module("onnxruntime")
    if os.environ["ORT_DISABLE_TELEMETRY"] == "1":  # The app may have imported it before us.
        onnxruntime.disable_telemetry_events()
    return onnxruntime


def import_openvino() -> Any:
    require("openvino", "openvino")
    # OpenVINO reports its own import unless this module fails to load, and then uses a stub.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    return import_module("openvino")
