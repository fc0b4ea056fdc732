"""The class that apps embed."""

import itertools
import os
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import numpy as np

from yolo_deploy.core.detections import Detections
from yolo_deploy.core.device_frames import recognised
from yolo_deploy.core.errors import InputError
from yolo_deploy.core.geometry import PAD_GREY, InputSize, SizeLike
from yolo_deploy.core.images import ImageLike, check_pixels
from yolo_deploy.core.metadata import Layout, NmsMethod, Precision
from yolo_deploy.core.options import Conf, Names, make_selection, make_viewer, with_names
from yolo_deploy.core.parallel import chunks, ordered_map
from yolo_deploy.runtimes.pipeline import Pipeline
from yolo_deploy.runtimes.selection import open_runtime
from yolo_deploy.runtimes.source import Source

if TYPE_CHECKING:
    from yolo_deploy.streams.stream import Sources, Stream


class Detector:
    """Finds objects in pictures. One instance may be called from any number of threads.

    Args:
        model: An `.onnx`, `.engine`, `.xml`, `.safetensors`, YOLOv5 `.pt` or Darknet `.weights`
            file; `"demo"`; or the name of a model that is already in the user's cache.
        runtime: `auto`, `native`, `onnxruntime`, `openvino`, `tensorrt`, `fused` or `torch`.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        size: The longest side (640), or an exact `"640x384"`. By default the model's own.
        conf: The score to exceed, or a mapping from class name or number to one. By default the
            thresholds stored with the model, or 0.25.
        iou: The overlap above which the weaker of two boxes is suppressed. By default 0.45.
        classes: The only class names or numbers to return.
        max_det: The most boxes for one picture.
        names: Class names, or a file of them, in place of the model's.
        threads: The cores to use. By default all.
        precision: By default a file's own, and for a checkpoint fp32 on a CPU and fp16 on a GPU.
        nms: `greedy`, `diou` or `soft`. By default the model's own.
        agnostic: Let boxes of different classes suppress each other.
        multi_label: Report every class above its threshold for a box, not only the best.
        tta: Merge three rescaled and mirrored passes.
        tile: Also run overlapping tiles, of the input size if True, or of this many pixels.
        cfg: For Darknet weights, their cfg file or a built-in model's name.
        layout: For another exporter's file, its output layout if that is ambiguous.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | Source,
        runtime: str = "auto",
        device: str = "auto",
        size: SizeLike | None = None,
        conf: Conf | None = None,
        iou: float | None = None,
        classes: Iterable[int | str] | None = None,
        max_det: int = 300,
        names: Names | None = None,
        threads: int | None = None,
        *,
        precision: Precision | None = None,
        nms: NmsMethod | None = None,
        agnostic: bool = False,
        multi_label: bool = False,
        tta: bool = False,
        tile: bool | int = False,
        cfg: str | os.PathLike[str] | None = None,
        layout: Layout | None = None,
    ) -> None:
        if not isinstance(model, Source):
            model = Source.open(model, os.fspath(cfg) if cfg else None, layout)
        wanted = None if size is None else InputSize.parse(size)
        opened = open_runtime(model, runtime, str(device), precision, threads, wanted)
        try:
            self.info = with_names(opened.info, names)
            viewer = make_viewer(self.info, wanted, tta, tile)
            rules = make_selection(
                self.info, conf, iou, classes, max_det, nms, agnostic, multi_label
            )
        except BaseException:
            opened.close()
            raise
        self.runtime, self.device = opened.name, opened.request.device
        self.precision = opened.request.precision
        self.size = viewer.size
        self.names = self.info.labels
        self.batch_size, self.workers = opened.batch, opened.workers
        self.pipeline = Pipeline(opened, viewer, rules, self.names)
        self._runners = ThreadPoolExecutor(opened.workers, "yolo-deploy-runner")
        self._streams: weakref.WeakSet[Stream] = weakref.WeakSet()
        self._state, self._calls, self._closed = threading.Condition(), 0, False

    def __call__(self, image: ImageLike | Any) -> Detections:
        """A BGR uint8 array, a path, encoded bytes, a PIL image, or a BGR array on the GPU."""
        return self._detect([recognised(image)], crowded=False)[0]

    def batch(self, images: Iterable[ImageLike | Any]) -> list[Detections]:
        """Any number of pictures of any sizes. Each gets the result that it would get alone."""
        return list(self.map(images))

    def map(self, images: Iterable[ImageLike | Any]) -> Iterator[Detections]:
        """`batch`, lazily and in bounded memory, for more pictures than should be held at once."""
        if isinstance(images, str | bytes | os.PathLike) or getattr(images, "ndim", 4) != 4:
            raise InputError("expected several pictures; call the detector itself for one")
        self._check_open()
        runtime = self.pipeline.runtime
        groups = chunks(map(recognised, images), runtime.batch)
        first = list(itertools.islice(groups, max(2, runtime.workers)))
        if len(first) < max(2, runtime.workers):  # Too few to keep every worker busy.
            results: Iterable[list[Detections]] = (self._detect(group, False) for group in first)
        else:
            remaining = itertools.chain(first, groups)
            results = ordered_map(self._detect, remaining, self._runners, 4 * runtime.workers)
        return itertools.chain.from_iterable(results)

    def stream(self, sources: "Sources" = (), stall_seconds: float = 5.0) -> "Stream":
        """Results for video files, webcams and RTSP or HTTP cameras, one or many."""
        from yolo_deploy.streams.stream import Stream

        self._check_open()
        stream = Stream(self.submit, self.batch_size, self.workers, sources, stall_seconds)
        self._streams.add(stream)
        return stream

    def submit(self, images: Sequence[Any], crowded: bool = True) -> Future[list[Detections]]:
        """Start a batch in the background. `crowded` says that others will run beside it."""
        self._check_open()
        return self._runners.submit(self._detect, [*map(recognised, images)], crowded)

    def warmup(self, frame_wh: tuple[int, int] = (1280, 720), batch: int = 1) -> None:
        """Pay the first call's one-off costs now, for frames of this width and height."""
        check_pixels(frame_wh, "warmup")
        frame = np.full((frame_wh[1], frame_wh[0], 3), PAD_GREY, np.uint8)
        for _ in range(2):
            self.batch([frame] * batch)
            if batch >= self.pipeline.runtime.halved_from:  # Streams run such batches whole.
                self.submit([frame] * batch).result()

    def close(self) -> None:
        """Stop any streams, wait for calls under way, and release the model."""
        for stream in list(self._streams):
            stream.close()
        with self._state:
            if self._closed:
                return
            self._closed = True
            self._state.wait_for(lambda: self._calls == 0)
        self._runners.shutdown()
        self.pipeline.close()
        self.pipeline.runtime.close()

    def __enter__(self) -> "Detector":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Detector: {self.pipeline.runtime}, size {self.size}>"

    def _detect(self, images: Sequence[Any], crowded: bool = True) -> list[Detections]:
        with self._state:
            self._check_open()
            self._calls += 1
        try:
            return self.pipeline(images, crowded)
        finally:
            with self._state:
                self._calls -= 1
                self._state.notify_all()

    def _check_open(self) -> None:
        if self._closed:
            raise InputError("this Detector is closed")
