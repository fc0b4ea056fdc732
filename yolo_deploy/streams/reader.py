"""One thread for each source, decoding ahead of the detector."""

import logging
import threading
import time
from collections import deque
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from av.video.reformatter import VideoReformatter

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.errors import InputError
from yolo_deploy.streams.sources import Decoded, StalledError, VideoSource

FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS = 0.25, 8.0
_AHEAD_BYTES = 128 * 1024**2

logger = logging.getLogger("yolo_deploy")


@dataclass(frozen=True)
class SourceStatus:
    state: Literal["connecting", "flowing", "stalled", "down", "finished", "failed"] = "connecting"
    """Cameras that are `stalled` or `down` are retried. Only files finish or fail."""
    frames: int = 0
    """Decoded so far, over all connections."""
    dropped: int = 0
    """Replaced by a newer frame before the detector was free."""
    reconnects: int = 0
    error: str | None = None


class Frame(NamedTuple):
    number: int
    timestamp: float
    arrived: float
    content: Decoded | Array


class Reader:
    """All of its state is guarded by the stream's one condition, which it notifies."""

    def __init__(
        self,
        name: str,
        source: VideoSource,
        changed: threading.Condition,
        ahead: int,
        stall_seconds: float,
    ) -> None:
        self.name, self.source, self.status = name, source, SourceStatus()
        self.waiting: deque[Frame] = deque()
        self._changed, self._ahead, self._stall_seconds = changed, ahead, stall_seconds
        self._stopped, self._converter = threading.Event(), VideoReformatter()
        self._thread = threading.Thread(target=self._work, name="yolo-deploy-reader", daemon=True)
        self._thread.start()

    @property
    def exhausted(self) -> bool:
        return self.status.state in ("finished", "failed") and not self.waiting

    def image(self, frame: Frame) -> Array:
        """A camera's frames are converted only once they are taken; most may be dropped."""
        return (
            frame.content.to_bgr(self._converter)
            if isinstance(frame.content, Decoded)
            else frame.content
        )

    def stop(self) -> None:
        self._stopped.set()
        with self._changed:
            self.waiting.clear()
            self._changed.notify_all()

    def join(self) -> None:
        """Returns within the stall time, which bounds every read."""
        self._thread.join()

    def _work(self) -> None:
        pause = FIRST_RETRY_SECONDS
        while not self._stopped.is_set():
            started, problem = time.monotonic(), None
            try:
                self._read()
            except InputError as error:
                problem = error
            except Exception as error:  # Whatever it is, the stream must not wait for ever.
                problem = InputError(f"{self.name}: reading failed with {type(error).__name__}")
            if not self.source.live:
                self._report(
                    state="failed" if problem else "finished", error=problem and str(problem)
                )
                return
            if self._stopped.is_set():
                return
            if self.status.state == "flowing" and time.monotonic() - started > pause:
                pause = FIRST_RETRY_SECONDS
            state = "stalled" if isinstance(problem, StalledError) else "down"
            message = str(problem or f"{self.name}: the stream ended")
            if state != self.status.state:
                logger.warning("camera %s: %s; reconnecting", state, message)
            self._report(state=state, error=message)
            self._stopped.wait(pause)
            pause = min(2 * pause, LAST_RETRY_SECONDS)

    def _read(self) -> None:
        for decoded in self.source.frames(self._stall_seconds):
            live = self.source.live
            content = decoded if live else decoded.to_bgr(self._converter)
            room = max(
                2,
                min(self._ahead, _AHEAD_BYTES // (3 * decoded.frame.width * decoded.frame.height)),
            )
            with self._changed:
                while not live and len(self.waiting) >= room and not self._stopped.is_set():
                    self._changed.wait()
                if self._stopped.is_set():
                    return
                status, dropped = self.status, len(self.waiting) * live
                if live:
                    self.waiting.clear()
                timestamp = time.time() if live else decoded.seconds or 0.0
                self.waiting.append(Frame(status.frames, timestamp, time.monotonic(), content))
                returned = status.state != "flowing" and status.frames > 0
                self.status = SourceStatus(
                    "flowing",
                    status.frames + 1,
                    status.dropped + dropped,
                    status.reconnects + returned,
                )
                self._changed.notify_all()
        if not self.source.live and not self.status.frames:
            raise InputError(f"{self.name}: it has no frames")

    def _report(self, **changes: object) -> None:
        with self._changed:
            self.status = replace(self.status, **changes)  # type: ignore[arg-type]
            self._changed.notify_all()
