"""Quantises, measures the loss where the model will run, and keeps layers in float to fit."""

from collections.abc import Callable, Collection
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

from onnx import version_converter

from yolo_deploy.core import machine
from yolo_deploy.core.errors import CheckError, InputError
from yolo_deploy.core.images import as_bgr
from yolo_deploy.core.metadata import ModelInfo, Precision
from yolo_deploy.core.text import Table
from yolo_deploy.core.timing import race
from yolo_deploy.data.datasets import open_dataset
from yolo_deploy.data.metrics import Matches, match
from yolo_deploy.data.scenes import scene
from yolo_deploy.detector import Detector
from yolo_deploy.evaluation import detect_all, scoring_detector, truths_for
from yolo_deploy.exporters.int8.calibration import calibrate
from yolo_deploy.exporters.int8.loss import AGREEMENT_WORTH, Judge, Loss, as_truths
from yolo_deploy.exporters.int8.pictures import inputs_for, split_pictures
from yolo_deploy.exporters.int8.placement import Placement, trained_ranges
from yolo_deploy.exporters.int8.rounding import round_weights
from yolo_deploy.exporters.int8.sensitivity import rank_domains
from yolo_deploy.exporters.options import TARGETS, ExportOptions
from yolo_deploy.graph.editor import Graph
from yolo_deploy.graph.precision import to_half
from yolo_deploy.runtimes import probe
from yolo_deploy.runtimes.selection import open_natively, open_runtime
from yolo_deploy.runtimes.source import Source

_FEWEST_OBJECTS = 50
_FEW_IN_A_CLASS = 20
_RANKING_PICTURES = 6
_HALF_SCALES_OPSET = 19


@dataclass(frozen=True)
class Attempt:
    floats: Collection[str]
    graph: Graph
    matches: Matches
    loss: Loss


def int8_runtime(source: Source) -> str:
    """The CPU runtime to quantise for when none is named."""
    info = source.info
    suited = info.head and info.layout == "fast" and not trained_ranges(info, "onnxruntime")
    if not (suited and (native := open_natively(source))):
        return "onnxruntime"
    native.close()
    return "native"


def quantise(
    graph: Graph, info: ModelInfo, options: ExportOptions, say: Callable[[str], object]
) -> tuple[Graph, ModelInfo]:
    search = _Search(graph, info, options, say)
    budget, best = options.max_drop, search.attempt(())
    if best.loss.high > budget:
        # A large loss has a wide margin too; only the data's own noise is a reason to refuse.
        if best.loss.margin > budget and best.loss.low < budget:
            search.refuse_as_unresolvable(best.loss)
        best = search.fewest_floats()
    quantised = replace(info, precision="int8", ranges={}, thresholds=())
    with closing(
        open_runtime(Source("the INT8 model", stored=(best.graph, quantised)), *search.where)
    ) as runtime:
        recorded = probe.record(runtime, scene(0, (256, 256)).image, search.target)
    search.report(best)
    return best.graph, replace(quantised, probe=recorded)


class _Search:
    def __init__(
        self, graph: Graph, info: ModelInfo, options: ExportOptions, say: Callable[[str], object]
    ) -> None:
        assert options.data is not None
        self.info, self.options, self.say = info, options, say
        self.target = TARGETS[options.runner]
        on_gpu = self.target == "tensorrt"
        self.simulated = on_gpu and bool(
            options.gpu_arch or not machine.gpus() or options.device == "cpu"
        )
        self.where = (
            ("onnxruntime", "cpu")
            if self.simulated
            else (options.runner, options.device if on_gpu else "cpu")
        )
        if graph.opsets[""] < (opset := _HALF_SCALES_OPSET if on_gpu else 13):
            graph = Graph(version_converter.convert_version(graph.to_model(), opset))
        self.float_source = Source("the float model", stored=(graph, info))
        self.placement = Placement(graph, self.target)

        dataset = open_dataset(options.data)
        split = split_pictures(dataset)
        self.calibrating, self.judging = (
            [sample.path for sample in part] for part in (split.calibrating, split.judging)
        )
        self.labelled = dataset.labelled
        with scoring_detector(self.float_source, runtime="onnxruntime", device="cpu") as detector:
            truths = truths_for(dataset, split.judging, info.labels) if self.labelled else None
            found = detect_all(detector, self.judging, "Scoring the float model")
        self.truths = truths or as_truths(found)
        if (objects := sum(int((~truth.ignored).sum()) for truth in self.truths)) < _FEWEST_OBJECTS:
            raise InputError(
                f"{dataset.path}: {objects} objects are too few to judge INT8 by; "
                f"{_FEWEST_OBJECTS} are needed"
            )
        self.judge = Judge(match(self.truths, found), 1.0 if self.labelled else AGREEMENT_WORTH)
        if self.judge.baseline.map * 100 <= options.max_drop:
            raise InputError(
                f"{dataset.path}: the float model scores only "
                f"{100 * self.judge.baseline.map:.1f} mAP, so no loss could show"
            )
        for note in dataset.notes:
            say(note)
        say(
            f"Calibrating on {len(self.calibrating)} pictures; measuring on "
            f"{len(self.judging)} others, "
            + ("simulated under ONNX Runtime." if self.simulated else f"under {options.runner}.")
        )

        trained = trained_ranges(info, self.target)
        if info.ranges and not trained:
            say(
                f"It was trained with --qat for another runtime, which {options.runner} cannot use."
            )
        self.ranges = calibrate(self.placement, inputs_for(graph, info, self.calibrating)) | trained
        # Quantisation-aware training has fitted the weights to plain rounding.
        self.rounded = (
            {}
            if trained
            else round_weights(self.placement, inputs_for(graph, info, self.calibrating))
        )

    def attempt(self, floats: Collection[str]) -> Attempt:
        graph = self.placement.apply(self.ranges, floats, self.rounded)
        if self.target == "tensorrt":
            to_half(graph)
        with scoring_detector(
            self._source(graph), runtime=self.where[0], device=self.where[1]
        ) as detector:
            matches = match(self.truths, detect_all(detector, self.judging, "Scoring INT8"))
        loss = self.judge(matches)
        self.say(
            f"  {self._kept(floats)} of {len(self.placement.hidden)} layers in float: loses {loss}"
        )
        return Attempt(floats, graph, matches, loss)

    def fewest_floats(self) -> Attempt:
        """Doubles the float domains, worst first, until the budget is met; then bisects."""
        inputs = list(
            inputs_for(self.placement.graph, self.info, self.calibrating[:_RANKING_PICTURES])
        )
        ranked = rank_domains(self.placement, self.ranges, self.rounded, inputs)
        budget = self.options.max_drop
        failed, count, most = 0, 1, max(1, len(ranked) // 2)
        while (best := self.attempt(ranked[:count])).loss.high > budget:
            if count == most:
                if best.loss.margin > budget:
                    self.refuse_as_unresolvable(best.loss)
                raise CheckError(
                    f"INT8 cannot keep within {budget:g} mAP: with half of the network in float it "
                    f"loses {best.loss}. Use more pictures, a larger --max-drop, train "
                    "--qat, or fp16"
                )
            failed, count = count, min(2 * count, most)
        while count - failed > 1:
            if (
                trial := self.attempt(ranked[: (middle := (failed + count) // 2)])
            ).loss.high <= budget:
                best, count = trial, middle
            else:
                failed = middle
        return best

    def refuse_as_unresolvable(self, loss: Loss) -> None:
        needed = loss.pictures_needed(len(self.judging), self.options.max_drop)
        raise InputError(
            f"{len(self.judging)} pictures resolve the loss only to {loss.margin:.2f} mAP; "
            f"--max-drop {self.options.max_drop:g} would take about {needed:,} to measure on"
        )

    def report(self, best: Attempt) -> None:
        baseline, labels = self.judge.baseline, self.info.labels
        before, after = baseline.average_precisions(), best.matches.average_precisions()
        rows = [
            [
                f"{labels[c]} ({len(baseline.classes[c].objects)})",
                f"{100 * before[c].mean():.1f}",
                f"{100 * after[c].mean():.1f}",
            ]
            for c in before
        ]
        measure = ("mAP50-95" if self.labelled else "Agreement") + ", simulated" * self.simulated
        rows.append([measure, f"{100 * baseline.map:.1f}", f"{100 * best.matches.map:.1f}"])
        rows.append(
            [
                "Graph, MB",
                *(
                    f"{g.to_model().ByteSize() / 1e6:.1f}"
                    for g in (self.placement.graph, best.graph)
                ),
            ]
        )
        notes = [
            f"INT8 loses {best.loss} mAP points, within the budget of {self.options.max_drop:g}."
        ]
        if not self.labelled:
            notes.append(
                "Without labels, a point of disagreement with the float model counts as "
                f"{AGREEMENT_WORTH} of mAP."
            )
        if self.simulated:
            notes.append(
                "The loss is simulated, and the speed not measured: the model was not run on a GPU."
            )
        else:
            slow, fast = self._milliseconds(best.graph)
            rows.append(["Whole call, ms", f"{slow:.2f}", f"{fast:.2f}"])
            notes.append(
                f"It is {slow / fast:.2f} times as fast."
                if slow > 1.03 * fast
                else "INT8 is not faster here."
            )
        if few := sum(len(found.objects) < _FEW_IN_A_CLASS for found in baseline.classes.values()):
            notes.append(
                f"The sample is too small to judge {few} of the classes singly: each has "
                f"under {_FEW_IN_A_CLASS} objects."
            )
        if self.info.thresholds:
            notes.append(
                "The float model's stored thresholds were not carried over; choose them "
                "again with val."
            )
        self.say(str(Table(["Class (objects)", "Float", "INT8"], rows, notes)))

    def _source(self, graph: Graph) -> Source:
        return Source("the INT8 model", stored=(graph, replace(self.info, precision="int8")))

    def _kept(self, floats: Collection[str]) -> int:
        return len(self.placement.hidden) - len(self.placement.grids(self.ranges, floats)[1])

    def _milliseconds(self, graph: Graph) -> list[float]:
        """Against the float model at its best: FP16 on a GPU, the fastest runtime on a CPU."""
        on_gpu = self.target == "tensorrt"
        rival = self.where[0] if on_gpu else "auto"
        precision: Precision = "fp16" if on_gpu else "fp32"
        frame = as_bgr(self.judging[0])
        with (
            Detector(self.float_source, rival, self.where[1], precision=precision) as before,
            Detector(self._source(graph), *self.where) as after,
        ):
            calls = {"before": partial(before, frame), "after": partial(after, frame)}
            return [timing.p50 for timing in race(calls, 0.5, turn_seconds=0.05).values()]
