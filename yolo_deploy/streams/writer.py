"""Annotated video, drawn and encoded beside the detector."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import cv2

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.geometry import InputSize, place
from yolo_deploy.streams.stream import StreamResult

_TICK = Fraction(1, 90_000)
_AHEAD = 4


class VideoWriter:
    """H.264 in fragmented MP4, which plays up to its last key frame even after a kill.

    Frames keep their own times, so drops and outages show as pauses. A camera that comes back at
    another size is fitted to the first.
    """

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        options = {"movflags": "frag_keyframe+empty_moov", "flush_packets": "1"}
        self._container = av.open(f"file:{path}", "w", "mp4", options=options)
        self._video: Any = None
        self._start, self._last_tick = 0.0, -1
        self._worker = ThreadPoolExecutor(1, "yolo-deploy-writer")
        self._pending: deque[Future[None]] = deque()

    def write(self, result: StreamResult) -> None:
        self._pending.append(self._worker.submit(self._encode, result))
        if len(self._pending) > _AHEAD:
            self._pending.popleft().result()

    def close(self) -> None:
        self._worker.shutdown()
        try:
            for future in self._pending:
                future.result()
            if self._video:
                self._container.mux(self._video.encode())
        finally:
            self._container.close()

    def _encode(self, result: StreamResult) -> None:
        image = result.detections.draw(result.image)
        size_wh = image.shape[1], image.shape[0]
        if self._video is None:
            options = {"preset": "ultrafast", "crf": "23", "g": "50"}
            self._video = self._container.add_stream("libx264", 30, options)
            self._start = result.timestamp
            codec = self._video.codec_context
            codec.width, codec.height = (side + side % 2 for side in size_wh)
            self._video.time_base = codec.time_base = _TICK
        codec = self._video.codec_context
        if size_wh != (codec.width, codec.height):
            fitted = InputSize(codec.width, codec.height, exact=True)
            image = place(size_wh, fitted, 1, "letterbox").apply(image)
        planes: Array = cv2.cvtColor(image, cv2.COLOR_BGR2YUV_I420)
        frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
        self._last_tick = max(self._last_tick + 1, round((result.timestamp - self._start) / _TICK))
        frame.pts, frame.time_base = self._last_tick, _TICK
        self._container.mux(self._video.encode(frame))
