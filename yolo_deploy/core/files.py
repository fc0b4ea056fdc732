"""Reading and writing users' files."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import platformdirs
import yaml

from yolo_deploy.core.errors import InputError

MAX_MODEL_BYTES = 2 * 1024**3
MAX_TEXT_BYTES = 2 * 1024**3
MAX_YAML_BYTES = 2 * 1024**2


def cache_dir(kind: str) -> Path:
    """The user's cache folder for one kind of thing. It may not exist yet."""
    root = os.environ.get("YOLO_DEPLOY_CACHE") or platformdirs.user_cache_dir("yolo-deploy")
    return Path(root) / kind


def check_file(path: Path, max_bytes: int = MAX_MODEL_BYTES) -> None:
    if not path.is_file():
        raise InputError(f"{path}: {'is not a file' if path.exists() else 'no such file'}")
    if (size := path.stat().st_size) > max_bytes:
        raise InputError(f"{path}: {size:,} bytes is over the limit of {max_bytes:,}")


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """UTF-8 text, without its BOM and with every line ending turned into a newline."""
    check_file(path, max_bytes)
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text (byte {error.start}); save it as UTF-8") from None
    if "\0" in text:
        raise InputError(f"{path}: not UTF-8 text (it holds NUL bytes); save it as UTF-8")
    return text


def read_names(path: Path) -> tuple[str, ...]:
    """Class names, one to a line."""
    return tuple(name for line in read_text(path).splitlines() if (name := line.strip()))


def read_yaml(path: Path, loader: Any = yaml.SafeLoader) -> dict[str, Any]:
    """The top-level mapping of a yaml file, with its keys in lower case."""
    try:
        content = yaml.load(read_text(path, MAX_YAML_BYTES), loader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{path}:{mark.line + 1}" if mark else path
        raise InputError(f"{where}: not valid yaml: {getattr(error, 'problem', error)}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path}: expected lines of key: value")
    return {str(key).lower(): entry for key, entry in content.items()}


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` only if the block succeeds."""
    path = path.resolve()  # A link stays a link.
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{secrets.token_hex(6)}.part{path.suffix}")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_file(path: Path, content: bytes | str) -> None:
    # A device or pipe, such as /dev/stdout, must not be replaced.
    device = path.exists() and not path.is_file()
    with nullcontext(path) if device else atomic(path) as target:
        target.write_bytes(content.encode() if isinstance(content, str) else content)
