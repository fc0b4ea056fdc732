"""Opens the runtime that was asked for, or under `auto` the fastest that works."""

import hashlib
import logging
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np

from yolo_deploy.core import machine
from yolo_deploy.core.arrays import Array
from yolo_deploy.core.errors import InputError, UnavailableError, first_line
from yolo_deploy.core.extras import installed, require
from yolo_deploy.core.files import cache_dir, write_file
from yolo_deploy.core.geometry import PAD_GREY, InputSize
from yolo_deploy.core.metadata import ModelInfo, Precision
from yolo_deploy.core.parallel import cores
from yolo_deploy.core.timing import race
from yolo_deploy.runtimes import probe
from yolo_deploy.runtimes.base import Request, Runtime
from yolo_deploy.runtimes.source import Source

_GPU_ORDER = ("tensorrt", "fused", "torch", "onnxruntime")
_CPU_ORDER = ("native", "onnxruntime", "openvino")
RUNTIMES = tuple(dict.fromkeys(_GPU_ORDER + _CPU_ORDER))
_NEEDS = {"fused": ("fused", "torch", "triton"), "torch": ("export", "torch")}

logger = logging.getLogger("yolo_deploy")


def open_runtime(
    source: Source,
    runtime: str = "auto",
    device: str = "auto",
    precision: Precision | None = None,
    threads: int | None = None,
    size: InputSize | None = None,
) -> Runtime:
    if runtime not in ("auto", *RUNTIMES):
        raise InputError(f"runtime {runtime!r} is not one of auto, {', '.join(RUNTIMES)}")
    if precision not in (None, "fp32", "fp16", "int8"):
        raise InputError(f"precision {precision!r} is not one of fp32, fp16, int8")
    if threads is not None and not 1 <= threads <= 1024:
        raise InputError(f"threads must be from 1 to 1024, not {threads}")
    if only := source.only_runtime:
        if runtime not in ("auto", only):
            raise InputError(f"{source.label} opens only in the {only} runtime")
        runtime = only

    refusals: list[UnavailableError] = []
    for gpu in _devices(device, runtime):
        request = Request(gpu, precision or _own_precision(source, gpu), threads or cores(), size)
        for attempt in _attempts(runtime, source, request):
            try:
                opened = attempt()
            except UnavailableError as refusal:
                refusals.append(refusal)
                continue
            if only and precision not in (None, opened.info.precision):
                opened.close()
                raise InputError(f"{source.label} is {opened.info.precision}, not {precision}")
            if only:
                opened.request = replace(request, precision=opened.info.precision)
            if refusals and gpu is None and machine.gpus() and device == "auto":
                logger.warning("running on the CPU although there is a GPU: %s", refusals[0])
            logger.debug("%s: %s", source.label, opened)
            return opened
    raise UnavailableError("; ".join(dict.fromkeys(map(str, refusals))))


def parse_device(device: str) -> int | None:
    """The GPU's number, or None for the CPU."""
    if device == "cpu" or (device == "auto" and not machine.gpus()):
        return None
    if not (match := re.fullmatch(r"auto|cuda|(?:cuda:)?(\d{1,3})", device)):
        raise InputError(f"device {device!r} is not auto, cpu, cuda or cuda:N")
    if (gpu := int(match[1] or 0)) >= (count := len(machine.gpus())):
        found = f"has {count}" if count else "has no NVIDIA GPU, or no driver for it"
        raise UnavailableError(f"{device} was asked for, but this machine {found}")
    return gpu


def _devices(device: str, runtime: str) -> list[int | None]:
    if device == "auto" and (
        runtime in ("native", "openvino") or (runtime == "fused" and interpreting())
    ):
        return [None]
    gpu = parse_device(device)
    return [gpu, None] if device == "auto" and gpu is not None else [gpu]


def interpreting() -> bool:
    return os.environ.get("TRITON_INTERPRET") == "1"


def has_native() -> bool:
    return sys.platform == "linux" and installed("llvmlite")


def open_natively(source: Source) -> Runtime | None:
    """None if the native runtime does not take this model on this machine."""
    try:
        return open_runtime(source, "native", "cpu")
    except UnavailableError:
        return None


def _own_precision(source: Source, gpu: int | None) -> Precision:
    if source.only_runtime:  # A compiled file tells its own once it is open.
        return "fp32"
    return "fp16" if source.model and gpu is not None else source.info.precision


def _attempts(runtime: str, source: Source, request: Request) -> Iterator[Callable[[], Runtime]]:
    if runtime != "auto":
        yield partial(_load, runtime, source, request)
    elif request.gpu is not None:
        yield from (partial(_try_on_gpu, name, source, request) for name in _GPU_ORDER)
    elif made := source.info.probe:  # An INT8 model goes where its accuracy was measured.
        for name in sorted(_CPU_ORDER, key=lambda name: name != made.target):
            yield partial(_load, name, source, request)
    else:
        yield from _race_once(source, request)


def _load(name: str, source: Source, request: Request) -> Runtime:
    if name == "native" and not has_native():
        raise UnavailableError("the native runtime needs llvmlite, and Linux on x86-64")
    if name in _NEEDS:
        require(*_NEEDS[name])
    runtime: Runtime = import_module(f"yolo_deploy.runtimes.{name}").load(source, request)
    try:
        probe.check(runtime, source.label)
    except BaseException:
        runtime.close()
        raise
    return runtime


def _try_on_gpu(name: str, source: Source, request: Request) -> Runtime:
    """Kernels compile at their first run, so only a run shows that a runtime works here."""
    with ExitStack() as on_failure:
        try:
            runtime = on_failure.enter_context(closing(_load(name, source, request)))
            runtime.run(_blank_frame(runtime.info, request), 0.25)
        except InputError:
            raise
        except Exception as error:  # Compilers and drivers fail in their own ways.
            logger.warning("the %s runtime failed, and is passed over: %s", name, first_line(error))
            raise UnavailableError(f"{name}: {first_line(error)}") from None
        on_failure.pop_all()
    return runtime


def _blank_frame(info: ModelInfo, request: Request) -> Array:
    width, height = request.usual_wh(info)
    return np.full((1, height, width, 3), PAD_GREY, np.uint8)


def _race_once(source: Source, request: Request) -> Iterator[Callable[[], Runtime]]:
    """The fastest CPU runtime depends on the processor and the model, so they race once."""
    versions = map(machine.version, ("yolo-deploy", "llvmlite", "onnxruntime", "openvino"))
    facts = (source.identity, request, machine.cpu(), *versions)
    record = cache_dir("choices") / hashlib.sha256(repr(facts).encode()).hexdigest()[:32]
    with suppress(OSError):
        if (winner := record.read_text(encoding="utf-8", errors="replace")) in _CPU_ORDER:
            yield partial(_load, winner, source, request)
    yield partial(_race, source, request, record)


def _race(source: Source, request: Request, record: Path) -> Runtime:
    """Each challenges the best so far, so that at most two are in memory."""
    batch, best, refusals = _blank_frame(source.info, request), None, []
    for name in _CPU_ORDER:
        try:
            challenger = _load(name, source, request)
        except UnavailableError as refusal:
            refusals.append(str(refusal))
            continue
        if best is not None:
            calls = {runner.name: partial(runner.run, batch, 0.25) for runner in (best, challenger)}
            # A glance settles most races; an upset must hold in a longer one.
            races = (race(calls, seconds, turns, 0.02) for seconds, turns in ((0, 1), (0.4, 3)))
            if not all(times[name].p50 < times[best.name].p50 for times in races):
                challenger.close()
                continue
            best.close()
        best = challenger
    if best is None:
        raise UnavailableError("; ".join(refusals))
    with suppress(OSError):  # A read-only home costs a race at each start, and no more.
        write_file(record, best.name)
    return best
