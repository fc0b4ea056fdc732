"""The stand-in driver as `libcuda.so.1`, for the real cuda-bindings, pycuda and Triton to call.

A library cannot be unloaded, so this is for a process of its own.
"""

import ctypes
import inspect
import re
import subprocess
import sys
import traceback
from importlib.util import find_spec
from pathlib import Path

from cuda.bindings import driver as real

from tests.cuda_stand_in import Driver

_MOST_ARGUMENTS = 14
_WIDE = re.compile(
    r"\*|\[|void|size_t|CUdeviceptr|cuuint64|long"
    r"|CU(context|stream|module|function|graph(Exec)?|hostFn) "
)


class Library(Driver):
    """Where C has more parameters than the method, one of them takes its result."""

    def __init__(self, folder, sm=86):
        super().__init__()
        self.sm, self.on_launch = sm, None
        header = Path(find_spec("triton").origin).parent / "backends/nvidia/include/cuda.h"
        declared = subprocess.check_output(["cc", "-E", "-P", header], text=True)
        self._declared = {
            _plain(name): parameters  # The first of each name's versions.
            for name, parameters in re.findall(r"CUresult\s+(cu\w+)\s*\((.*?)\);", declared, re.S)[
                ::-1
            ]
        }
        names = ", ".join(f"a{at}" for at in range(_MOST_ARGUMENTS))
        source = "int (*dispatch)(const char *, long *);\n" + "".join(
            f"int {name}({names.replace('a', 'long a')}) {{"
            f' return dispatch("{name}", (long[]){{{names}}}); }}\n'
            for name in self._exported()
        )
        path = Path(folder, "libcuda.so.1").resolve()
        command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-xc", "-", "-o", path]
        subprocess.run(command, input=source, text=True, check=True)
        self._library = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
        kind = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_uint64))
        self._callback = kind(self._dispatch)
        slot = ctypes.c_void_p.in_dll(self._library, "dispatch")
        slot.value = ctypes.cast(self._callback, ctypes.c_void_p).value

    def _exported(self):
        """Under each version's name, whichever header a caller was built with."""
        names = [*self._declared, "cuProfilerInitialize", "cuProfilerStart", "cuProfilerStop"]
        return [name + version for name in names for version in ("", "_v2", "_v3", "_v4")]

    def _dispatch(self, versioned, words):
        name = _plain(versioned.decode())
        if not hasattr(type(self), f"_{name}"):
            print("the stand-in driver lacks", name, file=sys.stderr)
            return int(real.CUresult.CUDA_ERROR_NOT_SUPPORTED)
        if self.lacks_context(name):
            return int(real.CUresult.CUDA_ERROR_INVALID_CONTEXT)
        method, declared = getattr(self, f"_{name}"), self._declared[name].split(",")
        values = [
            words[at] & (-1 if _WIDE.search(c) else 0xFFFFFFFF) for at, c in enumerate(declared)
        ]
        at = 1 if name in ("cuStreamEndCapture", "cuGetProcAddress", "cuGetErrorString") else 0
        taken = len(inspect.signature(method).parameters)
        place = values.pop(at) if taken < len(values) else 0
        try:
            result = method(*values[:taken])
        except Exception:
            traceback.print_exc()
            return int(real.CUresult.CUDA_ERROR_INVALID_VALUE)
        if place:
            wide = _WIDE.search(declared[at].replace("*", " ", 1))
            (ctypes.c_uint64 if wide else ctypes.c_int).from_address(place).value = result
        return 0

    def _cuGetProcAddress(self, symbol, _version, _flags, _status):
        function = getattr(self._library, ctypes.string_at(symbol).decode(), None)
        return ctypes.cast(function, ctypes.c_void_p).value or 0

    def _cuGetErrorString(self, _error):
        return ctypes.addressof(self._message)

    _message = ctypes.create_string_buffer(b"refused by the stand-in driver")

    def _cuDriverGetVersion(self):
        return 13000

    def _cuDeviceGetCount(self):
        return 1

    def _cuDeviceGetName(self, name, _size, _device):
        ctypes.memmove(name, b"Stand-in GPU\0", 13)

    def _cuDeviceGetAttribute(self, attribute, _device):
        name = real.CUdevice_attribute(attribute).name.removeprefix("CU_DEVICE_ATTRIBUTE_")
        return {
            "COMPUTE_CAPABILITY_MAJOR": self.sm // 10,
            "COMPUTE_CAPABILITY_MINOR": self.sm % 10,
            "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 1024 * (227 if self.sm == 90 else 99),
            "WARP_SIZE": 32,
        }.get(name, 1024)

    def _cuDeviceComputeCapability(self, major, minor, _device):
        for place, number in zip((major, minor), divmod(self.sm, 10), strict=True):
            ctypes.c_int.from_address(place).value = number

    def _cuCtxCreate(self):
        self._stack().append(context := next(self._numbers))
        return context

    def _cuCtxSetCurrent(self, context):
        self._stack()[-1:] = [context]

    def _cuCtxDestroy(self, context):
        self._stack()[:] = [other for other in self._stack() if other != context]

    _cuCtxDetach = _cuCtxDestroy

    def _cuMemHostAlloc(self, size, _flags):
        return self._cuMemAlloc(size)

    def _cuGraphInstantiateWithFlags(self, graph, flags):
        return self._cuGraphInstantiate(graph, flags)

    def _cuFuncGetAttribute(self, attribute, _function):
        return (
            1024
            if attribute == real.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK
            else 0
        )

    def _cuFuncSetAttribute(self, _function, _attribute, _value):
        pass

    def _cuFuncSetCacheConfig(self, _function, _choice):
        pass

    def _cuTensorMapEncodeTiled(
        self, _map, kind, rank, address, sides, strides, box, _steps, _mode, swizzle, _l2, _fill
    ):
        """The conditions that the driver's manual lists."""
        size = {"UINT8": 1, "UINT16": 2, "FLOAT16": 2, "FLOAT32": 4}[
            real.CUtensorMapDataType(kind).name.rpartition("_")[2]
        ]
        sides = list((ctypes.c_uint64 * rank).from_address(sides))
        strides = list((ctypes.c_uint64 * (rank - 1)).from_address(strides))
        box = list((ctypes.c_uint32 * rank).from_address(box))
        assert rank <= 5
        assert all(number % 16 == 0 for number in (address, *strides, box[0] * size))
        assert all(1 <= side <= 256 for side in box)
        assert not swizzle or box[0] * size <= 16 << swizzle
        for side, inner, outer in zip(sides, [size, *strides], strides, strict=False):
            assert outer >= side * inner

    def _cuLaunchKernelEx(self, config, _function, values, _more):
        self.on_launch(real.CUlaunchConfig(_ptr=config), values)


def _plain(name):
    return re.sub(r"_v\d$", "", name)
