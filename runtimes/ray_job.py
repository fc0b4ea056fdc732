"""Detects over a folder of pictures with Ray Data and writes Parquet. Needs `ray[data]`.

    python runtimes/ray_job.py best.onnx pictures/ results/

There is one row for each picture; an unreadable one has its `error` set. Ray restarts a worker
that dies and runs its batch again. On a cluster (set RAY_ADDRESS) all three paths must be shared.
"""

import argparse
import os
from pathlib import Path
from typing import Any

# Read when Ray is imported: send no usage report, and keep a local cluster on loopback.
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
if "RAY_ADDRESS" not in os.environ:
    os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")

import pyarrow
import ray

from yolo_deploy import Detector, InputError
from yolo_deploy.core.images import as_bgr, find_pictures

BATCH = 32
_BOX = [
    ("xyxy", pyarrow.list_(pyarrow.float32())),
    ("score", pyarrow.float32()),
    ("class_id", pyarrow.int32()),
    ("label", pyarrow.string()),
]
SCHEMA = pyarrow.schema(
    [
        ("source", pyarrow.string()),
        ("width", pyarrow.int32()),
        ("height", pyarrow.int32()),
        ("detections", pyarrow.list_(pyarrow.struct(_BOX))),
        ("error", pyarrow.string()),
    ]
)


class Worker:
    def __init__(self, model: str, on_gpu: bool) -> None:
        self.detector = Detector(
            model, device="cuda" if on_gpu else "cpu", threads=None if on_gpu else 1
        )

    def __call__(self, batch: Any) -> Any:
        rows, readable, images = [], [], []
        for source in batch["item"].to_pylist():
            rows.append({"source": source})
            try:
                images.append(as_bgr(source))
                readable.append(rows[-1])
            except (InputError, OSError) as error:
                rows[-1]["error"] = str(error)
        for row, found in zip(readable, self.detector.batch(images), strict=True):
            row.update(width=found.width, height=found.height, detections=found.to_dicts())
        return pyarrow.Table.from_pylist(rows, SCHEMA)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("model", type=Path)
    parser.add_argument("pictures", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--workers", type=int, help="by default one for each GPU, or else each CPU")
    arguments = parser.parse_args()
    if not arguments.model.is_file():
        parser.error(f"{arguments.model}: no such file")
    if not (paths := [str(path) for path in find_pictures(arguments.pictures.resolve())]):
        parser.error(f"{arguments.pictures} has no pictures")
    if arguments.out.exists() and any(arguments.out.iterdir()):
        parser.error(f"{arguments.out} is not empty")

    ray.init(include_dashboard=False)
    resources = ray.cluster_resources()
    gpus = int(resources.get("GPU", 0))
    pool = ray.data.ActorPoolStrategy(size=arguments.workers or gpus or int(resources["CPU"]))
    found = ray.data.from_items(paths, override_num_blocks=-(-len(paths) // BATCH)).map_batches(
        Worker,
        fn_constructor_args=(str(arguments.model.resolve()), gpus > 0),
        compute=pool,
        batch_size=BATCH,
        batch_format="pyarrow",
        num_gpus=min(gpus, 1),
        num_cpus=0.75,  # Leaves room for the tasks that write.
    )
    found.write_parquet(str(arguments.out.resolve()), ray_remote_args={"num_cpus": 0.25})


if __name__ == "__main__":
    main()
