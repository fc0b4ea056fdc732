"""Timing that stays fair on a machine whose speed drifts."""

import platform
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from yolo_deploy import __version__
from yolo_deploy.core import machine
from yolo_deploy.core.parallel import cores

_PACKAGES = (
    *("numpy", "opencv-python-headless", "opencv-python", "onnxruntime", "onnxruntime-gpu"),
    *("openvino", "torch", "triton", "tensorrt", "tensorrt-rtx-cu13"),
)
_TURN_SECONDS = 0.15
_SETTLE_SECONDS = 0.03


class Timing(NamedTuple):
    p50: float
    p99: float
    runs: int

    @staticmethod
    def of(milliseconds: list[float]) -> "Timing":
        p50, p99 = np.percentile(milliseconds, (50, 99)).round(3).tolist()
        return Timing(p50, p99, len(milliseconds))


def take_turn(call: Callable[[], object]) -> list[float]:
    """A short burst of timings, in milliseconds."""
    time.sleep(_SETTLE_SECONDS)  # The previous contender's threads may still be spinning.
    times: list[float] = []
    while sum(times) < 1000 * _TURN_SECONDS and len(times) < 500:
        start = time.perf_counter()
        call()
        times.append(1000 * (time.perf_counter() - start))
    return times[1:] if len(times) > 2 else times


def race(
    calls: Mapping[str, Callable[[], object]], seconds: float, least_turns: int = 3
) -> dict[str, Timing]:
    """Warm each call up, then let them take turns for about `seconds`, so that drift hits
    all alike."""
    for call in calls.values():
        call()
    times: dict[str, list[float]] = {name: [] for name in calls}
    deadline, turns = time.perf_counter() + seconds, 0
    while turns < least_turns or time.perf_counter() < deadline:
        for name, call in calls.items():
            times[name] += take_turn(call)
        turns += 1
    return {name: Timing.of(values) for name, values in times.items()}


def environment() -> dict[str, Any]:
    versions = {name: found for name in _PACKAGES if (found := machine.version(name))}
    return {
        "hardware": {
            "cpu": machine.cpu(),
            "cores": cores(),
            "gpus": [str(gpu) for gpu in machine.gpus()],
        },
        "versions": {"yolo-deploy": __version__, "python": platform.python_version(), **versions},
    }
