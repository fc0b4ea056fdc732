"""The adapter runs against the stand-in; here the stand-in is held to NVIDIA's real bindings.

The bindings wheels import once empty libraries of the right names are present, and pybind11
keeps each method's signature in its docstring.
"""

import enum
import inspect
import json
import os
import platform
import re
import shutil
import subprocess

import pytest

pytest.importorskip("cuda.bindings")

from tests import tensorrt_stand_in
from tests.helpers import python

WHEELS = [
    "tensorrt-cu12-bindings==10.3.0",
    "tensorrt-cu12-bindings==10.16.1.11",
    "tensorrt-cu13-bindings==11.4.0.106",
]
DUMP = """
import importlib, json, sys
trt = importlib.import_module(sys.argv[1])
classes = {name: kind for name, kind in vars(trt).items() if isinstance(kind, type)}
docs = {name: {m: str(getattr(k, m).__doc__) for m in dir(k)} for name, k in classes.items()}
print(json.dumps(docs))
"""
SYMBOLS = """createInferBuilder_INTERNAL createInferRefitter_INTERNAL createInferRuntime_INTERNAL
createNvOnnxParserRefitter_INTERNAL createNvOnnxParser_INTERNAL getBuilderPluginRegistry
getNvOnnxParserVersion getPluginRegistry initLibNvInferPlugins"""


def real_api(wheel, folder):
    if wheel == "rtx":
        pytest.importorskip("tensorrt_rtx")
        return json.loads(python("-c", DUMP, "tensorrt_rtx").stdout)
    if (platform.system(), platform.machine()) != ("Linux", "x86_64") or not shutil.which("cc"):
        pytest.skip("needs Linux on x86-64 and a C compiler")
    python("-m", "pip", "install", "--quiet", "--no-deps", "--target", folder, wheel)
    source = "".join(f"void *{symbol}(void) {{ return 0; }}\n" for symbol in SYMBOLS.split())
    for name in ("nvinfer", "nvinfer_plugin", "nvonnxparser"):
        library = folder / f"lib{name}.so.{wheel.split('==')[1][:2]}"
        subprocess.run(
            ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library],
            input=source,
            text=True,
            check=True,
        )
    environment = os.environ | {"PYTHONPATH": str(folder), "LD_LIBRARY_PATH": str(folder)}
    return json.loads(python("-c", DUMP, "tensorrt_bindings", env=environment).stdout)


@pytest.mark.parametrize("wheel", [*WHEELS, "rtx"])
def test_every_name_and_keyword_exists(wheel, tmp_path):
    real, checked = real_api(wheel, tmp_path), 0
    for name, kind in vars(tensorrt_stand_in).items():
        if not isinstance(kind, type) or kind.__module__ != tensorrt_stand_in.__name__:
            continue
        for member in kind.__members__ if issubclass(kind, enum.Enum) else vars(kind):
            if member.startswith("_") and member != "__init__":
                continue
            assert member in real[name], f"{name}.{member}"
            method, checked = getattr(kind, member), checked + 1
            if inspect.isfunction(method) and (member != "__init__" or not name.startswith("I")):
                ours = list(inspect.signature(method).parameters)[1:]
                overloads = re.findall(rf"{member}\(self: [\w.]+(.*)\) ->", real[name][member])
                assert any(
                    re.findall(r"(\w+): ", theirs)[: len(ours)] == ours for theirs in overloads
                ), (member, overloads)
    assert checked > 40
    assert {"phase_start", "step_complete", "phase_finish"} < real["IProgressMonitor"].keys()
