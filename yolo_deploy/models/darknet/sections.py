"""The syntax of Darknet's cfg files: sections of keys, each remembering its line."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from yolo_deploy.core.errors import InputError
from yolo_deploy.core.files import read_text

MAX_CFG_BYTES = 1024**2
T = TypeVar("T")


@dataclass
class Section:
    path: Path
    line: int
    kind: str
    values: dict[str, tuple[str, int]] = field(default_factory=dict)
    read: set[str] = field(default_factory=set)

    def error(self, message: str, key: str = "") -> InputError:
        line = self.values[key][1] if key in self.values else self.line
        return InputError(f"{self.path}:{line}: [{self.kind}] {message}")

    def get(self, key: str, parse: Callable[[str], T], default: T | None = None) -> T:
        self.read.add(key)
        if key not in self.values:
            if default is None:
                raise self.error(f"needs {key}=")
            return default
        try:
            return parse(self.values[key][0])
        except ValueError:
            raise self.error(f"cannot use {key}={self.values[key][0]}", key) from None

    def count(self, key: str, default: int | None = None) -> int:
        if (value := self.get(key, int, default)) < 1:
            raise self.error(f"{key} must be 1 or more", key)
        return value

    def several(
        self, key: str, parse: Callable[[str], T], default: list[T] | None = None
    ) -> list[T]:
        return self.get(key, lambda text: [parse(v) for v in text.strip(",").split(",")], default)

    def choice(self, key: str, allowed: Collection[str], default: str) -> str:
        if (value := self.get(key, str.lower, default)) not in allowed:
            raise self.error(f"{key}={value} is not supported, only {', '.join(allowed)}", key)
        return value

    def only(self, **defaults: float) -> None:
        """Keys that change the output and are supported at Darknet's default alone."""
        for key, default in defaults.items():
            if (value := self.get(key, float, default)) != default:
                raise self.error(f"{key}={value:g} is not supported, only {default:g}", key)

    def refuse_unread(self, harmless: Collection[str]) -> None:
        for key in self.values:
            if key not in self.read and key not in harmless:
                raise self.error(f"has the unknown key {key}, which may change the output", key)


def read_sections(path: Path) -> list[Section]:
    sections: list[Section] = []
    for number, raw in enumerate(read_text(path, MAX_CFG_BYTES).split("\n"), 1):
        line = "".join(raw.partition("#")[0].partition(";")[0].split())
        key, equals, value = line.partition("=")
        if line.startswith("[") and line.endswith("]"):
            sections.append(Section(path, number, line[1:-1].lower()))
        elif equals and sections:
            if sections[-1].values.setdefault(key.lower(), (value, number))[0] != value:
                raise InputError(f"{path}:{number}: {key} is set twice, to different values")
        elif line:
            raise InputError(f"{path}:{number}: expected [section] or key=value: {line[:40]!r}")
    return sections
