"""The work behind `detect`: sorting its sources, and writing what was found."""

import json
import os
import re
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import IO

from yolo_deploy.cli.shared import complain, say
from yolo_deploy.core.arrays import Array
from yolo_deploy.core.detections import Detections
from yolo_deploy.core.errors import InputError
from yolo_deploy.core.images import PICTURE_SUFFIXES, as_bgr, find_files, write_picture
from yolo_deploy.core.parallel import cores, ordered_map
from yolo_deploy.core.progress import track
from yolo_deploy.detector import Detector
from yolo_deploy.streams.addresses import VIDEO_SUFFIXES, is_camera, redact


class Job:
    def __init__(self, sources: Sequence[str], save: Path | None, json_file: Path | None) -> None:
        self.files: dict[Path, Path] = {}
        """Each input, and its place in the output folder."""
        self.cameras: list[str] = []
        self.failures, self._save, self._json_file = 0, save, json_file
        self._lines: IO[bytes] | None = None
        self._taken: set[str] = set()
        for source in sources:
            path = Path(source)
            if is_camera(source):
                self.cameras.append(source)
            elif path.is_dir():
                found = find_files(path, PICTURE_SUFFIXES | VIDEO_SUFFIXES)
                if (
                    save and path.resolve() in save.resolve().parents
                ):  # Not an earlier run's output.
                    found = [file for file in found if save.resolve() not in file.resolve().parents]
                if not found:
                    raise InputError(f"{path}: the folder has no pictures or videos")
                self.files |= {file: self._place(file.relative_to(path)) for file in found}
            elif path.exists():
                self.files[path] = self._place(Path(path.name))
            else:
                self._fail(InputError(f"{redact(source)}: no such file or folder"))
        if not self.files and not self.cameras:
            raise InputError("nothing to read")
        inputs = {os.path.realpath(file) for file in self.files} if save else set()
        for place in self.files.values() if save else ():
            if save and os.path.realpath(save / place) in inputs:
                raise InputError(f"--save {save} would overwrite {save / place}, which is an input")

    def run(self, detector: Detector) -> None:
        videos = [file for file in self.files if file.suffix.lower() in VIDEO_SUFFIXES]
        pictures = [file for file in self.files if file.suffix.lower() not in VIDEO_SUFFIXES]
        with ExitStack() as stack:
            if self._json_file:
                self._json_file.parent.mkdir(parents=True, exist_ok=True)
                # Unbuffered, one write to a line, so that the file is valid whenever the run ends.
                self._lines = stack.enter_context(self._json_file.open("wb", buffering=0))
            if pictures:
                self._pictures(detector, pictures)
            for video in videos:
                self._videos(detector, {str(video): (str(video), self.files[video])})
            named = {}
            for number, camera in enumerate(self.cameras, 1):
                name = (
                    redact(camera)
                    if redact(camera) not in named
                    else f"{redact(camera)} ({number})"
                )
                named[name] = camera, self._recording(number, name)
            if named:
                self._videos(detector, named)

    def _pictures(self, detector: Detector, paths: list[Path]) -> None:
        read: deque[tuple[Path, Array | None]] = deque()

        def decode(path: Path) -> tuple[Path, Array | InputError]:
            try:
                return path, as_bgr(path)
            except (InputError, OSError) as error:
                return path, error if isinstance(error, InputError) else InputError(
                    f"{path}: {error.strerror}"
                )

        def readable() -> Iterator[Array]:
            for path, image in ordered_map(decode, paths, pool, 2 * cores()):
                if isinstance(image, InputError):
                    self._fail(image)
                else:
                    read.append((path, image if self._save else None))
                    yield image

        def keep(item: tuple[Detections, Path, Array | None]) -> tuple[Path, Detections]:
            found, path, image = item
            if self._save and image is not None:
                write_picture(self._save / self.files[path], found.draw(image))
            return path, found

        with ThreadPoolExecutor(cores()) as pool:
            results = ((found, *read.popleft()) for found in detector.map(readable()))
            kept = (
                ordered_map(keep, results, pool, 2 * cores()) if self._save else map(keep, results)
            )
            for path, found in track(kept, "Detecting", len(paths)):
                self._write(str(path), 0, found)
                counts = ", ".join(
                    f"{count} {label}" for label, count in Counter(found.labels).items()
                )
                cut = (
                    f" ({found.dropped} weak candidates were not looked at)"
                    if found.dropped
                    else ""
                )
                say(f"{path}: {counts or 'nothing'}{cut}")

    def _videos(self, detector: Detector, named: dict[str, tuple[str, Path]]) -> None:
        from yolo_deploy.streams.writer import VideoWriter

        frames: Counter[str] = Counter()
        objects: Counter[str] = Counter()
        writers: dict[str, VideoWriter] = {}
        began = time.perf_counter()
        with ExitStack() as stack:
            stream = stack.enter_context(
                detector.stream({name: source for name, (source, _) in named.items()})
            )
            try:
                for result in track(stream, "Frames"):
                    name = result.source
                    self._write(
                        name,
                        result.frame,
                        result.detections,
                        timestamp=result.timestamp,
                        age=round(result.age, 4),
                        dropped=result.dropped,
                    )
                    frames[name] += 1
                    objects[name] += len(result.detections)
                    if self._save and name not in writers:
                        writers[name] = stack.enter_context(
                            closing(VideoWriter(self._save / named[name][1]))
                        )
                    if self._save:
                        writers[name].write(result)
            except InputError as error:
                self._fail(error)
            finally:
                for name, status in stream.status().items():
                    rate = frames[name] / (time.perf_counter() - began)
                    say(
                        f"{name}: {frames[name]} frames at {rate:.1f} a second, "
                        f"{objects[name]} detections, {status.dropped} dropped"
                    )

    def _write(self, source: str, frame: int, found: Detections, **extra: float) -> None:
        if self._lines:
            line = {
                "source": source,
                "frame": frame,
                "width": found.width,
                "height": found.height,
                **extra,
            }
            self._lines.write(json.dumps(line | {"detections": found.to_dicts()}).encode() + b"\n")

    def _place(self, wanted: Path) -> Path:
        """Two inputs of one name get two outputs."""
        suffix = wanted.suffix.lower()
        place = (
            wanted
            if suffix in PICTURE_SUFFIXES
            else wanted.with_suffix(".mp4" if suffix in VIDEO_SUFFIXES else ".jpg")
        )
        stem, number = place.stem, 1
        while str(place).lower() in self._taken:
            number += 1
            place = place.with_stem(f"{stem}-{number}")
        self._taken.add(str(place).lower())
        return place

    def _recording(self, number: int, name: str) -> Path:
        """With the time in its name: unlike a file's, a camera's recording cannot be made again."""
        tail = re.sub(r"[^\w-]+", "-", name.rpartition("@")[2].rpartition("://")[2]).strip("-")[:40]
        return self._place(Path(f"camera{number}-{tail}-{time.strftime('%Y%m%d-%H%M%S')}.mp4"))

    def _fail(self, error: InputError) -> None:
        complain(error)
        self.failures += 1
