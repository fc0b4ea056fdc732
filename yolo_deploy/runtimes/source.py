"""A model in whichever form it came, converted on demand to the form that a runtime wants."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from yolo_deploy.core import catalog
from yolo_deploy.core.errors import InputError, UnavailableError
from yolo_deploy.core.extras import require
from yolo_deploy.core.files import check_file
from yolo_deploy.core.metadata import Layout, ModelInfo, Precision
from yolo_deploy.graph.editor import Graph
from yolo_deploy.graph.files import read_onnx
from yolo_deploy.graph.layouts import finish
from yolo_deploy.graph.precision import to_half

if TYPE_CHECKING:
    from yolo_deploy.models.network import Model

_COMPILED: dict[str, Literal["tensorrt", "openvino"]] = {
    ".engine": "tensorrt",
    ".plan": "tensorrt",
    ".trt": "tensorrt",
    ".xml": "openvino",
}
_REFERENCE = (".pt", ".pth", ".safetensors", ".weights")


@dataclass(frozen=True)
class Source:
    """A reference model, a graph, or the path of a file that only one runtime can open."""

    label: str
    model: "Model | None" = None
    stored: tuple[Graph, ModelInfo] | None = None
    path: Path | None = None
    layout: Layout | None = None

    @staticmethod
    def open(
        model: str | os.PathLike[str], cfg: str | None = None, layout: Layout | None = None
    ) -> "Source":
        path = catalog.locate(model)
        check_file(path)
        suffix = path.suffix.lower()
        if suffix == ".onnx":
            return Source(str(path), stored=read_onnx(path, layout), path=path)
        if suffix in _COMPILED:
            return Source(str(path), path=path, layout=layout)
        if suffix not in _REFERENCE:
            known = ", ".join((*_REFERENCE, ".onnx", ".engine", ".xml"))
            raise InputError(f"{path}: not a kind of model that can be opened ({known})")
        require("export", "torch", "safetensors")
        from yolo_deploy.models.loading import load_model

        return Source(str(path), load_model(path, cfg), path=path)

    @property
    def only_runtime(self) -> str | None:
        return _COMPILED.get(self.path.suffix.lower()) if self.path else None

    @property
    def info(self) -> ModelInfo:
        return self.model.info if self.model else self._stored()[1]

    def described(self) -> ModelInfo | None:
        """Also for compiled files, without running them. None for another tool's engine."""
        if self.only_runtime is None or self.path is None:
            return self.info
        if self.only_runtime == "openvino":
            from yolo_deploy.runtimes.openvino import read_ir

            return read_ir(self.path)[1]
        from yolo_deploy.runtimes.tensorrt.engine_file import read_engine

        return read_engine(self.path).info

    @property
    def identity(self) -> str:
        """Changes when the file does; cheap enough to ask at every start."""
        if self.path is None:
            extent = self.model.parameters if self.model else sorted(self._stored()[0].producers)
            return f"{self.label} {self.info.to_json()} {extent}"
        status = self.path.stat()
        return f"{self.path.resolve()} {status.st_size} {status.st_mtime_ns}"

    def graph(self, precision: Precision) -> tuple[Graph, ModelInfo]:
        """A graph that the caller may rewrite."""
        if self.model:
            from yolo_deploy.graph.from_torch import trunk_graph

            graph = trunk_graph(self.model)
            info = finish(graph, self.model.info)
        else:
            graph, info = self._stored()[0].copy(), self._stored()[1]
        if (info.precision, precision) == ("fp32", "fp16"):
            to_half(graph)
        elif precision != info.precision:
            advice = (
                "with export --precision int8" if precision == "int8" else "from its checkpoint"
            )
            raise InputError(
                f"{self.label} is {info.precision}; make an {precision} model {advice}"
            )
        return graph, replace(info, precision=precision)

    def _stored(self) -> tuple[Graph, ModelInfo]:
        if self.stored is None:
            raise UnavailableError(f"{self.label} opens only in the {self.only_runtime} runtime")
        return self.stored
