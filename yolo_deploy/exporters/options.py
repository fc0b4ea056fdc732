"""What an export was asked to be."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias, get_args

from yolo_deploy.core.errors import InputError
from yolo_deploy.core.metadata import Layout, Precision
from yolo_deploy.runtimes.tensorrt.build import BatchRange

Format: TypeAlias = Literal["onnx", "trt", "openvino"]
Target: TypeAlias = Literal["native", "onnxruntime", "openvino", "tensorrt"]
"""A placement of Q/DQ nodes."""
TARGETS: dict[str, Target] = {name: name for name in get_args(Target)} | {"fused": "tensorrt"}
"""The placement that each runtime runs."""

MAX_BATCH = 1024
SUFFIXES: dict[Format, str] = {"onnx": ".onnx", "trt": ".engine", "openvino": ".xml"}


@dataclass(frozen=True)
class ExportOptions:
    out: Path
    fmt: Format = "onnx"
    precision: Precision = "fp32"
    size: str | None = None
    batch: BatchRange | None = None
    layout: Layout | None = None
    data: Path | None = None
    max_drop: float = 1.0
    runtime: str | None = None
    """For INT8 in an ONNX file: what will run it."""
    device: str = "auto"
    gpu_arch: int | None = None
    conf: float | None = None
    iou: float | None = None
    names: Path | None = None

    def __post_init__(self) -> None:
        if self.precision == "int8" and self.max_drop <= 0:
            raise InputError(f"--max-drop must be above 0 mAP points, not {self.max_drop}")
        if self.gpu_arch and self.fmt != "trt":
            raise InputError("--gpu-arch goes with --fmt trt")
        if self.batch and self.batch.least != self.batch.most and self.fmt != "trt":
            raise InputError(
                "a range of batch sizes is for engines; leave out --batch for a dynamic one"
            )
        if (self.conf, self.iou) != (None, None) and self.layout != "boxes":
            raise InputError(
                "--conf and --iou go with --layout boxes; otherwise they are set at run time"
            )
        if self.runtime and (self.fmt, self.precision) != ("onnx", "int8"):
            raise InputError("--runtime goes with --fmt onnx --precision int8")
        allowed = (".engine", ".plan", ".trt") if self.fmt == "trt" else (SUFFIXES[self.fmt],)
        if self.out.suffix.lower() not in allowed or self.out.is_dir():
            raise InputError(
                f"{self.out}: --fmt {self.fmt} writes a file that ends in {allowed[0]}"
            )

    @property
    def runner(self) -> str:
        """The runtime that will run the result."""
        return (
            {"trt": "tensorrt", "openvino": "openvino"}.get(self.fmt)
            or self.runtime
            or "onnxruntime"
        )


def parse_batch(text: str) -> BatchRange:
    """`4` is fixed; `1-8` is a range tuned for its least; `1,4,8` also names the usual size."""
    numbers = (
        [int(n) for n in re.split("[-,]", text)]
        if re.fullmatch(r"\d{1,6}([-,]\d{1,6}){0,2}", text)
        else []
    )
    if not numbers or numbers != sorted(numbers) or not 1 <= numbers[0] <= numbers[-1] <= MAX_BATCH:
        raise InputError(
            f"--batch {text!r} is not N, LEAST-MOST or LEAST,USUAL,MOST, from 1 to {MAX_BATCH}"
        )
    return BatchRange(numbers[0], numbers[(len(numbers) - 1) // 2], numbers[-1])
