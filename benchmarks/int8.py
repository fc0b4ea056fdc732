"""INT8's accuracy and speed on each runtime, and how agreement tracks mAP.

Arguments: `budget`, `agreement`.
"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.common import DATA, OURS, YOLOV5N, Row, photograph, record, run, scratch
from yolo_deploy import Detector
from yolo_deploy.core.errors import UnavailableError
from yolo_deploy.core.timing import race
from yolo_deploy.data.datasets import open_dataset
from yolo_deploy.data.metrics import match
from yolo_deploy.data.scenes import write_scenes
from yolo_deploy.evaluation import Evaluation, evaluate, scoring_detector, truths_for
from yolo_deploy.exporters.int8.calibration import calibrate
from yolo_deploy.exporters.int8.loss import AGREEMENT_WORTH, as_truths
from yolo_deploy.exporters.int8.pictures import inputs_for
from yolo_deploy.exporters.int8.placement import Placement
from yolo_deploy.graph.precision import simulate_half
from yolo_deploy.runtimes import probe
from yolo_deploy.runtimes.source import Source


def score(source: Source, data: Path, runtime: str = "auto", **options: object) -> Evaluation:
    dataset = open_dataset(data)
    samples = dataset.for_validation()
    with scoring_detector(source, runtime=runtime, **{"device": "cpu", **options}) as detector:
        return evaluate(
            detector, [s.path for s in samples], truths_for(dataset, samples, detector.names)
        )


def budget(folder: Path) -> None:
    exact = Source.open(YOLOV5N)
    graph = exact.graph("fp16")[0]
    simulate_half(graph)
    halved = Source("fp16", stored=(graph, exact.info))
    sources, seconds = {"FP32": exact}, {}
    for runtime in ("native", "onnxruntime", "openvino", "tensorrt"):
        title, out = f"INT8 for {runtime}", folder / f"{runtime}.onnx"
        options = ["--precision", "int8", "--data", DATA / "coco128"]
        options += ["--runtime", runtime, "--device", "cpu"]
        seconds[title] = run(*OURS, "export", YOLOV5N, *options, "--out", out).seconds
        sources[title] = Source.open(out)
    frame = photograph()
    with ExitStack() as stack:
        detectors = {
            title: stack.enter_context(Detector(source, device="cpu"))
            for title, source in sources.items()
        }
        timings = race(
            {title: partial(detector, frame) for title, detector in detectors.items()}, 15
        )
    rows: list[Row] = [
        {
            "yolov5n": title,
            "Run under": detectors[title].runtime,
            "mAP50-95": round(100 * score(source, DATA / "coco-val").matches.map, 2),
        }
        | {
            "Call ms": round(timings[title].p50, 1),
            "Speed-up": round(timings["FP32"].p50 / timings[title].p50, 2),
        }
        | {"Export seconds": round(seconds[title]) if title in seconds else ""}
        for title, source in sources.items()
    ]
    for title, source, extra in (
        ("FP16, each layer rounded", halved, {}),
        ("FP32 with --tta", exact, {"tta": True}),
    ):
        result = score(source, DATA / "coco-val", "onnxruntime", **extra)
        rows.append(
            {
                "yolov5n": title,
                "Run under": "onnxruntime",
                "mAP50-95": round(100 * result.matches.map, 2),
            }
        )
    record("accuracy", rows)

    probe.MAX_DRIFT, drifts = np.inf, []
    for title, source in list(sources.items())[1:]:
        for runtime in ("native", "onnxruntime", "openvino"):
            try:
                detector = Detector(source, runtime)
            except UnavailableError:
                continue
            with detector:
                assert source.info.probe is not None
                drift = probe.drift(detector.pipeline.runtime, source.info.probe)
            accuracy = 100 * score(source, DATA / "coco-val", runtime).matches.map
            drifts.append(
                {
                    "yolov5n": title,
                    "Run under": runtime,
                    "Probe drift": round(drift, 2),
                    "mAP50-95": round(accuracy, 1),
                }
            )
    record("probe", drifts)


def agreement(folder: Path) -> None:
    def ladder(name: str, model: Source, calibrating: Path, data: Path) -> Iterator[Row]:
        """Ever coarser grids give losses from nothing to several points."""
        graph, info = model.graph("fp32")
        placement, exact = Placement(graph, "openvino"), score(model, data)
        ranges = calibrate(
            placement,
            inputs_for(graph, info, [s.path for s in open_dataset(calibrating).everything()[:32]]),
        )
        for factor in (1, 2, 3, 5):
            coarse = {key: (factor * low, factor * high) for key, (low, high) in ranges.items()}
            result = score(Source(name, stored=(placement.apply(coarse), info)), data, "openvino")
            disagreement = 100 - 100 * match(as_truths(exact.found), result.found).map
            yield {"Model": name, "Step": f"x{factor}", "Disagreement": round(disagreement, 1)} | {
                "Estimated loss": round(AGREEMENT_WORTH * disagreement, 1),
                "mAP lost": round(100 * (exact.matches.map - result.matches.map), 1),
            }

    scenes = write_scenes(folder, val=range(5000, 5400))
    rows = [
        *ladder("yolov5n", Source.open(YOLOV5N), DATA / "coco128", DATA / "coco-val"),
        *ladder("demo", Source.open("demo"), scenes, scenes),
    ]
    record("agreement", rows)
    fresh = score(Source.open("demo"), scenes).matches
    record(
        "demo-model",
        [
            {
                "Fresh scenes": fresh.pictures,
                "mAP50-95": round(100 * fresh.map, 1),
                "mAP50": round(100 * fresh.map50, 1),
            }
        ],
    )


if __name__ == "__main__":
    tasks = {"budget": budget, "agreement": agreement}
    for task in sys.argv[1:] or tasks:
        with scratch() as place:
            tasks[task](place)
