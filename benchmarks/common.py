"""What the benchmark programs share: the test data, the peers' environment and the records."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import cv2

from yolo_deploy.benchmarks.environment import environment
from yolo_deploy.core.arrays import Array
from yolo_deploy.core.files import write_file
from yolo_deploy.core.images import as_bgr
from yolo_deploy.core.text import Table

ROOT = Path(__file__).resolve().parents[1]
RESULTS = ROOT / "benchmarks" / "results"
DATA = Path(os.environ.get("YOLO_DEPLOY_TEST_DATA", ROOT.parent / "shared" / "data"))
YOLOV5N = DATA / "weights" / "yolov5" / "yolov5n.pt"
PEER_PYTHON = Path(
    os.environ.get("YOLO_DEPLOY_PEER_PYTHON", ROOT / ".venv-peers" / "bin" / "python")
)
PEER_WORKER = [str(PEER_PYTHON), str(ROOT / "benchmarks" / "peer_worker.py")]
OURS = [sys.executable, "-m", "yolo_deploy"]

Row = dict[str, Any]


class Cost(NamedTuple):
    seconds: float
    peak_mb: int
    output: str


@contextmanager
def scratch() -> Iterator[Path]:
    """A folder that also holds every cache and setting, ours and the peers'."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(
            dict.fromkeys(("YOLO_DEPLOY_CACHE", "YOLO_CONFIG_DIR", "YOLOV5_CONFIG_DIR"), folder)
        )
        yield Path(folder)


def photograph(size_wh: tuple[int, int] = (1280, 720)) -> Array:
    """A street scene with a few dozen objects."""
    return cv2.resize(as_bgr(DATA / "coco128" / "images" / "000000000257.jpg"), size_wh)


def run(*command: object, cwd: Path | None = None) -> Cost:
    """Wall time and peak memory of a whole process."""
    with tempfile.TemporaryFile("w+") as log:
        began = time.perf_counter()
        process = subprocess.Popen(
            ["/usr/bin/time", "-f", "%M", *map(str, command)], stdout=log, stderr=log, cwd=cwd
        )
        status, seconds = process.wait(), time.perf_counter() - began
        log.seek(0)
        output, _, peak_kb = log.read().rstrip().rpartition("\n")
    if status:
        sys.exit(f"{command} failed:\n{output[-3000:]}")
    return Cost(round(seconds, 2), round(int(peak_kb) / 1000), output)


def as_table(rows: Sequence[Row]) -> Table:
    header = list(dict.fromkeys(key for row in rows for key in row))
    return Table(header, [[str(row.get(key, "")) for key in header] for row in rows])


def record(name: str, rows: Sequence[Row], peers: bool = False) -> None:
    """Print a table and keep it, with its command and machine, in `results/NAME.json`."""
    print(as_table(rows), flush=True)
    command = " ".join(["python -m", f"benchmarks.{Path(sys.argv[0]).stem}", *sys.argv[1:]])
    content = {"command": command, **environment(), "rows": rows}
    if peers:
        content["peer_versions"] = json.loads(subprocess.check_output([*PEER_WORKER, "versions"]))
    write_file(RESULTS / f"{name}.json", json.dumps(content, indent=1) + "\n")
