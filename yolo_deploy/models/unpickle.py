"""Reads a `torch.save` file as data. Nothing that the pickle names is imported or called.

Every class or function in the stream becomes a `Record` that remembers its name, arguments and
state. Tensors are rebuilt by our own code, and only when asked for.
"""

import pickle
import struct
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Any, ClassVar

import torch

from yolo_deploy.core.files import MAX_MODEL_BYTES

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_DTYPES = {
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "DoubleStorage": torch.float64,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "ByteStorage": torch.uint8,
    "CharStorage": torch.int8,
    "BoolStorage": torch.bool,
}


class Record:
    """The inert stand-in for whatever the pickle would have built."""

    module: ClassVar[str]
    name: ClassVar[str]
    args: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *args: Any, **_: Any) -> None:
        self.args = args

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def _ignore(self, *_: Any) -> None:
        """The contents of list and dict subclasses, which no model needs."""

    __setitem__ = append = extend = add = _ignore


@dataclass(frozen=True)
class _Storage:
    key: str
    dtype: torch.dtype


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="utf-8")
        self.storages: dict[str, _Storage] = {}

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        return type("Record", (Record,), {"module": module, "name": name})

    def persistent_load(self, pid: Any) -> Any:
        if pid[0] == "module":  # Old files wrap each class with its source text.
            return pid[1]
        return self.storages.setdefault(pid[2], _Storage(pid[2], _DTYPES[pid[1].name]))


class Archive:
    """`root` is the saved object; `tensor` turns one of its records into a tensor."""

    def __init__(self, file: IO[bytes]) -> None:
        zipped = file.read(2) == b"PK"
        file.seek(0)
        self.root, self._read = _open_zip(file) if zipped else _open_legacy(file)
        self._budget = MAX_MODEL_BYTES

    def tensor(self, record: Record) -> torch.Tensor:
        if record.name.startswith("_rebuild_parameter"):
            return self.tensor(record.args[0])
        if not record.name.startswith("_rebuild_tensor"):
            raise ValueError(f"expected a tensor, found {record.name}")
        storage, offset, shape, strides = record.args[:4]
        flat = torch.frombuffer(bytearray(self._read(storage.key)), dtype=storage.dtype)
        view = flat.as_strided(shape, strides, offset)
        self._budget -= view.numel() * view.element_size()
        if self._budget < 0:
            raise ValueError(f"its tensors are over the limit of {MAX_MODEL_BYTES:,} bytes")
        return view.clone(memory_format=torch.contiguous_format)


def _open_zip(file: IO[bytes]) -> tuple[Any, Callable[[str], bytes]]:
    archive = zipfile.ZipFile(file)
    if sum(entry.file_size for entry in archive.infolist()) > MAX_MODEL_BYTES:
        raise ValueError(f"it unpacks to over the limit of {MAX_MODEL_BYTES:,} bytes")
    folder = archive.namelist()[0].partition("/")[0]
    if f"{folder}/constants.pkl" in archive.namelist():
        raise ValueError("it is TorchScript; pass the checkpoint that it was exported from")
    root = _Unpickler(archive.open(f"{folder}/data.pkl")).load()
    return root, lambda key: archive.read(f"{folder}/data/{key}")


def _open_legacy(file: IO[bytes]) -> tuple[Any, Callable[[str], bytes]]:
    """Before PyTorch 1.6: three header pickles, the object, a list of keys, then each storage."""
    if _Unpickler(file).load() != _LEGACY_MAGIC:
        raise ValueError("it was not written by torch.save")
    for _ in range(2):
        _Unpickler(file).load()
    reader = _Unpickler(file)
    root, spans = reader.load(), {}
    for key in _Unpickler(file).load():
        size = struct.unpack("<Q", file.read(8))[0] * reader.storages[key].dtype.itemsize
        spans[key] = file.tell(), min(size, MAX_MODEL_BYTES)
        file.seek(size, 1)
    if file.tell() > file.seek(0, 2):
        raise EOFError("it is cut short")

    def read(key: str) -> bytes:
        file.seek(spans[key][0])
        return file.read(spans[key][1])

    return root, read
