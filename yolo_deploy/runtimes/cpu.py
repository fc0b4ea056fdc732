"""What the CPU runtimes share: the lowered graph, and how it is fed and read."""

from abc import abstractmethod

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.candidates import Candidates, from_output
from yolo_deploy.core.metadata import ModelInfo
from yolo_deploy.graph.cpu_passes import convolve_before_upsampling
from yolo_deploy.graph.editor import Graph
from yolo_deploy.graph.lowering import logit_threshold, objectness_first
from yolo_deploy.graph.passes import feed_pixels, fix_shape
from yolo_deploy.graph.precision import widen
from yolo_deploy.runtimes.base import Request, Runtime, padded_to


def lower_for_cpu(graph: Graph, info: ModelInfo) -> None:
    lower_ends(graph, info)
    convolve_before_upsampling(graph)


def lower_ends(graph: Graph, info: ModelInfo) -> None:
    """The precision, the input and the head; the layers between stay as they are."""
    widen(graph)
    feed_pixels(graph)
    if info.head is not None:  # Our graphs hold their batch size nowhere but in their signature.
        fix_shape(graph, 1, None)
    objectness_first(graph, info)


class CpuRuntime(Runtime):
    """A lone image gets all the cores; images in a crowd get one each, which is faster in all."""

    def __init__(self, info: ModelInfo, request: Request, sparse: bool) -> None:
        super().__init__(info, request)
        self.workers, self._sparse = request.threads, sparse
        self.batch = info.fixed_batch or 1 if info.head is None else 1

    @abstractmethod
    def infer(self, inputs: list[Array], crowded: bool) -> Array: ...

    def run(self, batch: Array, conf: float, crowded: bool = False) -> list[Candidates]:
        inputs = [padded_to(batch, self.batch)] + [logit_threshold(conf)] * self._sparse
        output = self.infer(inputs, crowded and self.workers > 1)
        return [from_output(rows, self.info.layout, conf) for rows in output[: len(batch)]]

    def __str__(self) -> str:
        widened = self.request.gpu is None and self.request.precision == "fp16"
        return super().__str__() + " weights, computed in fp32" * widened
