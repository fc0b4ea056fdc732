"""What this machine has."""

import ctypes
import platform
import re
import sys
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

_COMPUTE_MAJOR, _COMPUTE_MINOR = 75, 76


class Gpu(NamedTuple):
    name: str
    sm: int

    def __str__(self) -> str:
        return f"{self.name} (sm{self.sm})"


@cache
def gpus() -> tuple[Gpu, ...]:
    """Asked of the driver itself, so that no CUDA package is needed to find that there is none."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return ()
    count, found = ctypes.c_int(), []
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return ()
    for index in range(count.value):
        name, major, minor = ctypes.create_string_buffer(256), ctypes.c_int(), ctypes.c_int()
        driver.cuDeviceGetName(name, len(name), index)
        driver.cuDeviceGetAttribute(ctypes.byref(major), _COMPUTE_MAJOR, index)
        driver.cuDeviceGetAttribute(ctypes.byref(minor), _COMPUTE_MINOR, index)
        found.append(Gpu(name.value.decode(), 10 * major.value + minor.value))
    return tuple(found)


@cache
def cpu() -> str:
    """The processor's name, and the instruction sets that decide convolution speed."""
    details = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    name = re.search(r"^model name\s*: (.+)$", details, re.MULTILINE)
    wanted = ("avx2", "avx512f", "avx_vnni", "avx512_vnni", "amx_int8", "asimddp", "i8mm")
    flags = [flag for flag in wanted if re.search(rf"\b{flag}\b", details)]
    described = name[1] if name else platform.processor() or platform.machine()
    return f"{described} ({', '.join(flags)})" if flags else described


def version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None
