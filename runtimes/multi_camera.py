"""Watches the cameras listed in a file, and prints a line of JSON for each result and outage.

Each line of the file is a name, a space and a URL. Edit it while the program runs to add and
remove cameras. Keeping URLs in a file also keeps their passwords out of the process list.
"""

import argparse
import json
import logging
import math
import time
from contextlib import suppress
from pathlib import Path

from yolo_deploy import Detector, InputError, YoloDeployError
from yolo_deploy.core.files import read_names
from yolo_deploy.streams.stream import Stream

REVIEW_SECONDS = 0.5


def read_cameras(path: Path) -> dict[str, str]:
    rows = [line.split(maxsplit=1) for line in read_names(path) if not line.startswith("#")]
    if any(len(row) != 2 for row in rows) or len({row[0] for row in rows}) < len(rows):
        raise InputError(f"{path}: each line needs a name of its own, a space and a URL")
    return {name: url for name, url in rows}  # noqa: C416


def follow(stream: Stream, current: dict[str, str], wanted: dict[str, str]) -> None:
    for name in [name for name, url in current.items() if wanted.get(name) != url]:
        stream.remove(name)
        del current[name]
    for name in wanted.keys() - current.keys():
        current[stream.add(wanted[name], name)] = wanted[name]


def watch(detector: Detector, listing: Path, seconds: float) -> None:
    cameras: dict[str, str] = {}
    states: dict[str, str] = {}
    with detector.stream() as stream:
        follow(stream, cameras, read_cameras(listing))
        end, review = time.monotonic() + seconds, 0.0
        while time.monotonic() < end and not stream.ended:
            if result := stream.poll(REVIEW_SECONDS):
                line = {"camera": result.source, "frame": result.frame, "age": round(result.age, 3)}
                print(json.dumps(line | {"detections": result.detections.to_dicts()}), flush=True)
            if time.monotonic() < review:
                continue
            review = time.monotonic() + REVIEW_SECONDS
            try:
                follow(stream, cameras, read_cameras(listing))
            except InputError as error:  # A half-saved edit must not stop the other cameras.
                logging.warning("%s", error)
            for name, status in stream.status().items():
                if states.get(name) != status.state:
                    print(
                        json.dumps({"camera": name, "state": status.state, "error": status.error}),
                        flush=True,
                    )
                states[name] = status.state


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("cameras", type=Path)
    parser.add_argument("--seconds", type=float, default=math.inf, help="stop after this long")
    arguments = parser.parse_args()
    try:
        with Detector(arguments.model) as detector, suppress(KeyboardInterrupt):
            watch(detector, arguments.cameras, arguments.seconds)
    except YoloDeployError as error:
        parser.exit(error.exit_status, f"error: {error}\n")


if __name__ == "__main__":
    main()
