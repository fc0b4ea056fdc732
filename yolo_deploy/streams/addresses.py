"""Tells files from cameras, and names a camera without its password."""

import os
import re
from pathlib import Path
from typing import TypeAlias

SourceLike: TypeAlias = str | int | os.PathLike[str]

RECORDING_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm"})
VIDEO_SUFFIXES = RECORDING_SUFFIXES | {".mpg", ".mpeg", ".ts", ".wmv", ".flv", ".h264", ".gif"}
_SECRET_FIELD = re.compile(
    r"(?i)((?:pass\w*|pwd|pas|pw|token|secret|auth\w*|key|sig\w*|credential)=)[^&]*"
)


def redact(text: str) -> str:
    """Wherever cameras put a password.

    It may hold `@` and `/`, and `Path` may have eaten a slash.
    """
    if not (url := re.fullmatch(r"(?s)(\s*[A-Za-z][\w+.-]+:[/\\]+)(.*)", text)):
        return text
    rest, count = re.subn(r"(?s)^([^:/]*):.*@", r"\1:***@", url[2], count=1)
    return url[1] + _SECRET_FIELD.sub(r"\1***", rest if count else re.sub(r"^[^/]+@", "***@", rest))


def is_url(text: str) -> bool:
    return re.match(r"[A-Za-z][\w+.-]+://", text) is not None


def is_webcam(source: SourceLike) -> bool:
    if not isinstance(source, str):
        return isinstance(source, int)
    return source.startswith(("/dev/video", "/dev/v4l/", "video=")) or (
        source.isdecimal() and not Path(source).exists()
    )


def is_camera(text: str) -> bool:
    return is_url(text) or is_webcam(text)
