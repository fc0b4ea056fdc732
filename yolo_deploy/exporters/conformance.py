"""The one suite that every runtime is held to, in our tests and on users' machines."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import numpy as np

from yolo_deploy.core import catalog, machine
from yolo_deploy.core.arrays import Array
from yolo_deploy.core.candidates import Candidates
from yolo_deploy.core.compare import Difference, both_ways
from yolo_deploy.core.detections import Detections
from yolo_deploy.core.device_frames import DeviceFrame
from yolo_deploy.core.errors import CheckError
from yolo_deploy.core.metadata import Precision
from yolo_deploy.data.scenes import scene
from yolo_deploy.detector import Detector
from yolo_deploy.exporters.verify import padded, reference_of, verify
from yolo_deploy.runtimes.base import Request
from yolo_deploy.runtimes.source import Source

SIZES_WH = ((416, 312), (201, 333), (640, 97))
_HALVED_WH = ((640, 440), (300, 640))
"""The demo model halves these, which a GPU does exactly as OpenCV does."""


def configurations() -> Iterator[tuple[str, str, Precision]]:
    """Every runtime, device and precision that this machine's hardware could have."""
    for runtime in ("native", "onnxruntime", "openvino", "torch"):
        yield runtime, "cpu", "fp32"
    for gpu in range(len(machine.gpus())):
        for runtime in ("tensorrt", "fused", "torch", "onnxruntime"):
            yield runtime, f"cuda:{gpu}", "fp16"


def conform(
    runtime: str, device: str, precision: Precision, sizes_wh: Sequence[tuple[int, int]] = SIZES_WH
) -> list[str]:
    """Raises `UnavailableError` if it does not start, and `CheckError` if it is wrong."""
    source = Source.open(catalog.DEMO_NAME)
    pictures = [scene(seed, size_wh).image for seed, size_wh in enumerate(sizes_wh)]
    with Detector(source, runtime, device, precision=precision) as detector:
        opened = detector.pipeline.runtime
        images = padded(pictures, opened.info)
        lines = verify(reference_of(source), None, opened, images)
        alone = [detector(picture) for picture in pictures]
        if not len(alone[0]):
            raise CheckError("the demo model finds nothing in its own scene")
        with ThreadPoolExecutor(len(pictures)) as pool:
            threaded = list(pool.map(detector, pictures))
        batched = detector.batch([*pictures, pictures[0]])
        manners = [("from threads", threaded, alone), ("in a batch", batched, [*alone, alone[0]])]
        if device != "cpu" and runtime != "onnxruntime":
            halved = [scene(0, size_wh).image for size_wh in _HALVED_WH]
            with _on_gpu(halved, runtime, opened.request) as frames:
                found = detector.batch(frames)
            manners.append(("for frames on the GPU", found, detector.batch(halved)))
        for manner, results, wanted in manners:
            pairs = zip(wanted, results, strict=True)
            parts = [both_ways(_clear(a), _clear(b), opened.info.classes) for a, b in pairs]
            Difference.joined(parts).require(precision, f"results {manner} differ from those alone")
        if len(opened.run(images[0][None], 1.0)[0].xyxy):
            raise CheckError("candidates passed a threshold of 1")
    return lines


@contextmanager
def _on_gpu(pictures: list[Array], runtime: str, request: Request) -> Iterator[list[object]]:
    """Through a library that the runtime itself needs."""
    if runtime != "tensorrt":
        import torch

        yield [torch.from_numpy(picture).to(request.device) for picture in pictures]
        return
    from yolo_deploy.runtimes.tensorrt.cuda import Cuda

    with closing(Cuda(request.gpu or 0)) as cuda, cuda.current(), ExitStack() as memory:
        frames: list[object] = []
        for picture in pictures:
            address = int(cuda.call("cuMemAlloc", picture.nbytes))
            memory.callback(cuda.call, "cuMemFree", address)
            cuda.upload(address, picture)
            frames.append(
                DeviceFrame(address, picture.shape, picture.strides, int(cuda.stream), None)
            )
        yield frames


def _clear(found: Detections) -> Candidates:
    """Without the boxes that rounding could carry across the threshold."""
    clear = found[np.abs(found.scores - 0.25) > 0.1]
    return Candidates(clear.xyxy, clear.scores, clear.class_ids)
