"""Results from many sources, with frames of several sharing a batch."""

import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.detections import Detections
from yolo_deploy.core.errors import InputError
from yolo_deploy.streams.addresses import SourceLike
from yolo_deploy.streams.reader import Frame, Reader, SourceStatus
from yolo_deploy.streams.sources import VideoSource

MAX_SOURCES = 256

Sources: TypeAlias = SourceLike | Iterable[SourceLike] | Mapping[str, SourceLike]
Submit: TypeAlias = Callable[[Sequence[Array], bool], Future[list[Detections]]]


@dataclass(frozen=True)
class StreamResult:
    source: str
    """The name that was given, or the path or URL without its password."""
    frame: int
    """Counts every decoded frame of the source, so a gap shows drops."""
    timestamp: float
    """For a file, seconds into it; for a camera, the Unix time of the frame's arrival."""
    age: float
    """Seconds from decoding the frame to handing over this result."""
    dropped: int
    """This source's drops so far."""
    detections: Detections
    image: Array = field(repr=False)


class _Taken(NamedTuple):
    reader: Reader
    frame: Frame
    image: Array


class Stream:
    """Iterate in one thread; add, remove, ask for status and close from any.

    Iteration ends when every source is a finished file, or on `close`. A file that fails raises
    `InputError` after its good frames; a camera that fails shows in `status` and is retried.
    """

    def __init__(
        self, submit: Submit, batch: int, workers: int, sources: Sources, stall_seconds: float
    ) -> None:
        if not stall_seconds > 0:
            raise InputError(f"stall_seconds must be above 0, not {stall_seconds}")
        self._submit = submit
        self._batch = batch
        self._workers = workers
        self._stall_seconds = stall_seconds
        self._changed, self._closed = threading.Condition(), False
        self._readers: dict[str, Reader] = {}
        self._turns: deque[Reader] = deque()
        self._running: deque[tuple[list[_Taken], Future[list[Detections]]]] = deque()
        self._ready: deque[tuple[_Taken, Detections]] = deque()
        # Leaving a for loop early drops the stream without closing it.
        weakref.finalize(self, _stop_all, self._readers)
        if isinstance(sources, str | int | os.PathLike):
            sources = [sources]
        named = (
            sources.items()
            if isinstance(sources, Mapping)
            else [(None, source) for source in sources]
        )
        try:
            for name, source in named:
                self.add(source, name)
        except BaseException:
            self.close()
            raise

    def add(self, source: SourceLike, name: str | None = None) -> str:
        """Start reading a source; returns its name."""
        parsed = VideoSource.parse(source)
        name = name or parsed.name
        with self._changed:
            if self._closed or name in self._readers or len(self._readers) >= MAX_SOURCES:
                full = f"the limit is {MAX_SOURCES} sources"
                cause = (
                    "the stream is closed"
                    if self._closed
                    else "that name is in use"
                    if name in self._readers
                    else full
                )
                raise InputError(f"cannot add {name}: {cause}")
            ahead = 2 * self._batch * self._workers
            self._readers[name] = Reader(name, parsed, self._changed, ahead, self._stall_seconds)
            self._turns.append(self._readers[name])
        return name

    def remove(self, name: str) -> None:
        with self._changed:
            if (reader := self._readers.pop(name, None)) is None:
                raise InputError("the stream has no source of that name; status() lists them")
            if reader in self._turns:
                self._turns.remove(reader)
        reader.stop()
        reader.join()

    def status(self) -> dict[str, SourceStatus]:
        with self._changed:
            return {name: reader.status for name, reader in self._readers.items()}

    def poll(self, timeout: float | None = None) -> StreamResult | None:
        """The next result, or None if none comes in time or the stream has ended."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while not self._closed:
            self._feed()
            if self._ready:
                (reader, frame, image), found = self._ready.popleft()
                if self._readers.get(reader.name) is reader:
                    age = time.monotonic() - frame.arrived
                    return StreamResult(
                        reader.name,
                        frame.number,
                        frame.timestamp,
                        age,
                        reader.status.dropped,
                        found,
                        image,
                    )
                continue
            with self._changed:
                remaining = None if deadline is None else deadline - time.monotonic()
                if not self._changed.wait_for(self._has_news, remaining) or self._closed:
                    return None
                if self._running and self._running[0][1].done():
                    taken, future = self._running.popleft()
                    self._ready.extend(zip(taken, future.result(), strict=True))
                elif spent := self._spent():
                    self._turns.remove(spent)
                    if spent.status.error:
                        raise InputError(spent.status.error)
                elif self.ended:
                    return None
        return None

    @property
    def ended(self) -> bool:
        return self._closed or (
            bool(self._readers) and not (self._turns or self._running or self._ready)
        )

    def __iter__(self) -> "Stream":
        return self

    def __next__(self) -> StreamResult:
        if (result := self.poll()) is None:
            raise StopIteration
        return result

    def close(self) -> None:
        with self._changed:
            self._closed, readers = True, list(self._readers.values())
            self._changed.notify_all()
        for reader in readers:
            reader.stop()
        for reader in readers:
            reader.join()

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _has_room(self) -> bool:
        """Files queue work so that no worker idles; queued camera frames would only grow old."""
        live = any(reader.source.live for reader in self._turns)
        return len(self._running) + bool(self._ready) < self._workers * (1 if live else 3) + live

    def _spent(self) -> Reader | None:
        busy = {item.reader for taken, _ in self._running for item in taken}
        return next(
            (reader for reader in self._turns if reader.exhausted and reader not in busy), None
        )

    def _has_news(self) -> bool:
        finished = bool(self._running) and self._running[0][1].done()
        feedable = self._has_room() and any(reader.waiting for reader in self._turns)
        return finished or feedable or self.ended or self._spent() is not None

    def _feed(self) -> None:
        while True:
            with self._changed:
                frames = self._take() if self._has_room() else []
                # A lone camera that is keeping up gets every core, for the lowest delay.
                crowded = bool(self._running) or any(
                    r.waiting or not r.source.live for r in self._turns
                )
            if not frames:
                return
            taken = [_Taken(reader, frame, reader.image(frame)) for reader, frame in frames]
            future = self._submit([item.image for item in taken], crowded)
            self._running.append((taken, future))
            future.add_done_callback(_notifier(self._changed))

    def _take(self) -> list[tuple[Reader, Frame]]:
        """Up to a batch of frames, from each source in turn."""
        frames: list[tuple[Reader, Frame]] = []
        idle = 0
        while len(frames) < self._batch and idle < len(self._turns):
            reader = self._turns[0]
            self._turns.rotate(-1)
            idle = 0 if reader.waiting else idle + 1
            if reader.waiting:
                frames.append((reader, reader.waiting.popleft()))
        if frames:
            self._changed.notify_all()
        return frames


def _notifier(changed: threading.Condition) -> Callable[[object], None]:
    def notify(_: object) -> None:
        with changed:
            changed.notify_all()

    return notify


def _stop_all(readers: dict[str, Reader]) -> None:
    for reader in list(readers.values()):
        reader.stop()
