"""Engine files: our bare plan with its JSON beside it, others' bare plans, and Ultralytics'."""

import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple

from yolo_deploy.core.errors import InputError
from yolo_deploy.core.files import atomic, check_file, read_text, write_file
from yolo_deploy.core.metadata import ModelInfo


class EngineFile(NamedTuple):
    plan: bytes
    info: ModelInfo | None
    properties: dict[str, Any]
    """Ultralytics' header."""


def sidecar(path: Path) -> Path:
    return path.with_name(f"{path.name}.json")


def digest(plan: bytes) -> str:
    return hashlib.sha256(plan).hexdigest()


def write_engine(path: Path, plan: bytes, info: ModelInfo) -> None:
    with atomic(path) as scratch:
        scratch.write_bytes(plan)
        write_file(sidecar(path), info.to_json())


def read_engine(path: Path) -> EngineFile:
    check_file(path)
    content, properties = path.read_bytes(), {}
    length = int.from_bytes(content[:4], "little")
    if content[4:5] == b"{" and length < len(content):
        try:
            content, properties = content[4 + length :], json.loads(content[4 : 4 + length])
        except ValueError:
            raise InputError(f"{path}: its metadata header is damaged") from None
    if not sidecar(path).is_file():
        return EngineFile(content, None, properties)
    info = ModelInfo.from_json(read_text(sidecar(path)), sidecar(path))
    if info.engine and info.engine.sha256 != digest(content):
        raise InputError(
            f"{path}: cut short, or not the engine that {sidecar(path).name} describes"
        )
    return EngineFile(content, info, properties)
