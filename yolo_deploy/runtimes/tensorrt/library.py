"""Whichever TensorRT is installed, and what it says when it returns None or False."""

from collections import deque
from functools import cache
from importlib import import_module
from typing import Any, TypeVar

from yolo_deploy.core.errors import UnavailableError, first_line
from yolo_deploy.core.extras import installed

STANDARD, RTX = "tensorrt", "tensorrt_rtx"
T = TypeVar("T")


class Library:
    def __init__(self, flavour: str, module: Any) -> None:
        self.flavour, self.api, self.version = flavour, module, str(module.__version__)
        self.errors: deque[str] = deque(maxlen=4)
        errors = self.errors

        class Logger(module.ILogger):  # type: ignore[misc]
            def log(self, severity: Any, msg: str) -> None:
                if int(severity) <= int(module.ILogger.Severity.ERROR):
                    errors.append(msg)

        self.logger = Logger()

    def checked(self, result: T, doing: str) -> T:
        if result is None or result is False:
            said = "; ".join(self.errors)[:600]
            self.errors.clear()
            raise UnavailableError(f"{self} could not {doing}: {said or 'it gave no reason'}")
        return result

    def __str__(self) -> str:
        return name(self.flavour, self.version)


def name(flavour: str, version: str) -> str:
    return f"{'TensorRT-RTX' if flavour == RTX else 'TensorRT'} {version}"


def find_library(flavour: str | None = None) -> Library:
    """That flavour, or by default standard TensorRT before TensorRT-RTX."""
    for option in (flavour,) if flavour else (STANDARD, RTX):
        if installed(option):
            return _load(option)
    extras = {None: "[tensorrt] or [tensorrt-rtx]", STANDARD: "[tensorrt]", RTX: "[tensorrt-rtx]"}
    raise UnavailableError(
        f"{flavour or STANDARD} is not installed: install yolo-deploy with its "
        f"{extras.get(flavour)} extra"
    )


@cache
def _load(flavour: str) -> Library:
    """Once, because TensorRT keeps the first logger that it is given for good."""
    try:
        library = Library(flavour, import_module(flavour))
    except (ImportError, OSError) as error:
        raise UnavailableError(
            f"{flavour} is installed but does not load: {first_line(error)}"
        ) from None
    if flavour == STANDARD and int(library.version.split(".")[0]) < 10:
        raise UnavailableError(f"{library} is too old; version 10 or later is needed")
    return library
