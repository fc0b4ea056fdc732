"""Timing that stays fair on a machine whose speed drifts."""

import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

_TURN_SECONDS = 0.15


class Timing(NamedTuple):
    p50: float
    p99: float
    runs: int

    @staticmethod
    def of(milliseconds: list[float]) -> "Timing":
        p50, p99 = np.percentile(milliseconds, (50, 99)).round(3).tolist()
        return Timing(p50, p99, len(milliseconds))


def take_turn(call: Callable[[], object], seconds: float = _TURN_SECONDS) -> list[float]:
    """A short burst of timings, in milliseconds."""
    time.sleep(seconds / 5)  # The previous contender's threads may still be spinning.
    times: list[float] = []
    while sum(times) < 1000 * seconds and len(times) < 500:
        start = time.perf_counter()
        call()
        times.append(1000 * (time.perf_counter() - start))
    return times[1:] if len(times) > 2 else times


def race(
    calls: Mapping[str, Callable[[], object]],
    seconds: float,
    least_turns: int = 3,
    turn_seconds: float = _TURN_SECONDS,
) -> dict[str, Timing]:
    """Warms each call up; then they take turns for about `seconds`, so drift hits all alike."""
    for call in calls.values():
        call()
    times: dict[str, list[float]] = {name: [] for name in calls}
    deadline, turns = time.perf_counter() + seconds, 0
    while turns < least_turns or time.perf_counter() < deadline:
        for name, call in calls.items():
            times[name] += take_turn(call, turn_seconds)
        turns += 1
    return {name: Timing.of(values) for name, values in times.items()}
