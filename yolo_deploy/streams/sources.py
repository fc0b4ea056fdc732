"""What a source is, how it is opened, and how it is named without its password."""

import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import av
import cv2

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.errors import InputError
from yolo_deploy.core.images import check_pixels
from yolo_deploy.streams.addresses import RECORDING_SUFFIXES, SourceLike, is_url, is_webcam, redact

_SCHEMES = ("rtsp", "rtsps", "rtmp", "http", "https")
_ANY_TAGS: dict[str, Any] = (
    {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
)
"""Before version 19, PyAV has to be told to accept tags that are not UTF-8."""
_TURNS = {90: cv2.ROTATE_90_COUNTERCLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_CLOCKWISE}


class Decoded(NamedTuple):
    frame: Any
    """An `av.VideoFrame`. It becomes an array only if it is used."""
    seconds: float | None

    def to_bgr(self, converter: Any) -> Array:
        image: Array = converter.reformat(self.frame, format="bgr24", threads=1).to_ndarray()
        turn = _TURNS.get(round(self.frame.rotation) % 360)
        return image if turn is None else cv2.rotate(image, turn)


@dataclass(frozen=True)
class VideoSource:
    name: str
    """Safe to show."""
    live: bool
    address: str = field(repr=False)
    device_format: str | None = None

    @staticmethod
    def parse(source: SourceLike) -> "VideoSource":
        text = str(source) if isinstance(source, int) else os.fspath(source)
        if is_url(text):
            scheme, rest = text.split("://", 1)
            if scheme.lower() not in _SCHEMES:
                raise InputError(
                    f"{redact(text)}: a camera's URL starts with one of {', '.join(_SCHEMES)}"
                )
            address = f"{scheme.lower()}://{rest}"
            recording = (
                scheme.lower().startswith("http")
                and Path(rest.split("?")[0]).suffix.lower() in RECORDING_SUFFIXES
            )
            return VideoSource(redact(text), not recording, address)
        if is_webcam(source):
            if sys.platform == "linux":
                return VideoSource(
                    text, True, f"/dev/video{text}" if text.isdecimal() else text, "v4l2"
                )
            if text.startswith("video="):
                return VideoSource(text, True, text, "dshow")
            return VideoSource(
                text, True, text, "avfoundation" if sys.platform == "darwin" else "vfwcap"
            )
        if not Path(text).is_file():
            raise InputError(f"{redact(text)}: no such video file")
        return VideoSource(text, False, f"file:{text}")

    def frames(self, timeout: float) -> Iterator[Decoded]:
        """Raises `InputError`, without the address, if the source fails or is cut short."""
        options = (
            {"rtsp_transport": "tcp", "analyzeduration": "500000", "fpsprobesize": "0"}
            if self.live
            else {}
        )
        try:
            with av.open(
                self.address,
                format=self.device_format,
                options=options,
                timeout=timeout,
                **_ANY_TAGS,
            ) as container:
                if not container.streams.video:
                    raise InputError(f"{self.name}: it has no video")
                video = container.streams.video[0]
                if (codec := video.codec_context) is None:
                    raise InputError(f"{self.name}: PyAV has no decoder for its video")
                if codec.width:
                    check_pixels((codec.width, codec.height), self.name)
                # Frame threads delay each frame by their number, which only files can afford.
                small = codec.width * codec.height < 1e6
                codec.thread_type = "SLICE" if self.live or small else "AUTO"
                packets = 0
                for packet in container.demux(video):
                    packets += packet.size > 0
                    for frame in _decode(packet, forgiving=self.live):
                        yield Decoded(frame, frame.time)
                if not self.live and "mp4" in container.format.name and packets < video.frames:
                    raise InputError(
                        f"{self.name}: cut short, after {packets} of {video.frames} frames"
                    )
        except (av.FFmpegError, OSError) as error:
            stalled = isinstance(error, av.ExitError | TimeoutError)
            failure = StalledError if stalled else InputError
            reason = f"no data for {timeout:g} s" if stalled else error.strerror
            failed = failure(f"{self.name}: {reason}")
        else:
            return
        # Outside the handler, so that the original, which quotes the URL, is not attached.
        raise failed


class StalledError(InputError):
    """The source is connected but silent."""


def _decode(packet: Any, forgiving: bool) -> list[Any]:
    try:
        return list(packet.decode())
    except av.InvalidDataError:
        if not forgiving:
            raise
        return []  # A camera is joined, or loses packets, between two key frames.
