"""yolov5n's whole call beside bare ONNX Runtime on upstream's default export, and the start-up."""

import sys
from functools import partial

import numpy as np

from benchmarks.common import DATA, OURS, YOLOV5N, photograph, record, run, scratch
from yolo_deploy import Detector
from yolo_deploy.core.extras import import_onnxruntime
from yolo_deploy.core.images import write_picture
from yolo_deploy.core.timing import race

FIRST_RESULT = "import sys; from yolo_deploy import Detector; Detector(*sys.argv[2:])(sys.argv[1])"


def main() -> None:
    with scratch() as folder:
        run(*OURS, "export", YOLOV5N, "--out", model := folder / "yolov5n.onnx")
        stock = import_onnxruntime().InferenceSession(DATA / "weights/onnx/yolov5n-stock.onnx")
        blob = np.random.default_rng(0).random((1, 3, 640, 640), np.float32)
        wide = photograph()
        square = photograph((640, 640))
        with Detector(model, device="cpu") as detector:
            calls = {
                "bare ONNX Runtime, network only, 640x640": partial(
                    stock.run, None, {"images": blob}
                ),
                "whole call, 1280x720": partial(detector, wide),
                "whole call, 640x640": partial(detector, square),
                "whole call, 1280x720, batch 32": partial(detector.batch, [wide] * 32),
            }
            timings = race(calls, 30)
        per_image = {
            title: timing.p50 / (32 if "32" in title else 1) for title, timing in timings.items()
        }
        bare = next(iter(per_image.values()))
        record(
            "headline",
            [
                {"yolov5n": t, "ms per image": round(ms, 2), "Share of bare": round(ms / bare, 3)}
                for t, ms in per_image.items()
            ],
        )

        write_picture(picture := folder / "frame.jpg", wide)
        first_result = sys.executable, "-c", FIRST_RESULT, picture, model
        commands = {
            "--help": (*OURS, "--help"),
            "import and first result": first_result,
            "the same with runtime onnxruntime": (*first_result, "onnxruntime"),
            "detect, one picture": (*OURS, "detect", model, picture),
        }
        costs = {
            title: sorted(run(*command) for _ in range(7))[3] for title, command in commands.items()
        }
        with scratch():
            costs["first result ever: compiling kernels and racing"] = run(*first_result)
        with scratch():
            costs["export yolov5n.pt"] = run(*OURS, "export", YOLOV5N, cwd=folder)
            costs["demo"] = run(*OURS, "demo", cwd=folder)
        record(
            "start-up",
            [
                {"Process": title, "Seconds": cost.seconds, "Peak MB": cost.peak_mb}
                for title, cost in costs.items()
            ],
        )


if __name__ == "__main__":
    main()
