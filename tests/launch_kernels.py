"""Compiles a model's kernels and launches them through Triton's own launcher, on a stand-in driver.

    MODEL PRECISION BATCH SM [patches]

Nothing runs, but every argument must arrive where the compiled kernel expects it.
"""

import ctypes
import json
import os
import sys
import tempfile

from tests.cuda_stand_in import parameter_types
from tests.libcuda_stand_in import Library

model, precision, batch, sm, *patches = sys.argv[1:]
folder = tempfile.TemporaryDirectory()
library = Library(folder.name, int(sm))
os.environ["TRITON_LIBCUDA_PATH"] = folder.name

import torch  # noqa: E402
import triton  # noqa: E402
from triton.backends.nvidia.driver import CudaDriver  # noqa: E402

from benchmarks import kernels  # noqa: E402
from yolo_deploy.runtimes.fused import machine_code, tiles  # noqa: E402
from yolo_deploy.runtimes.fused.adapter import letterbox_launch  # noqa: E402

target = tiles.Target(int(sm), 132)
driver = CudaDriver()
driver.get_current_device = lambda: 0
driver.get_current_stream = lambda device: 0
driver.get_device_capability = lambda device: divmod(target.sm, 10)
triton.runtime.driver.set_active(driver)


def choose(problem):
    tile = tiles.by_rule(problem, target)
    return (patches and tiles.with_patch(problem, tile)) or tile


def kind_of(launch):
    """Launches of one kind take the same branches of their kernel."""
    stages = launch.problem.chain.stages if launch.problem else ()
    tensors = tuple((key, tensor.dtype) for key, tensor in launch.tensors())
    return launch.kernel.__name__, tensors, stages and stages[0].window.size


def report(launch):
    kernel = launch.compile()
    ptx, seen = kernel.asm["ptx"], {}

    def on_launch(config, values):
        types = parameter_types(ptx)
        places = (ctypes.c_void_p * len(types)).from_address(values)
        wide = [at for at, kind in zip(places, types, strict=True) if kind is ctypes.c_uint64]
        seen["pointers"] = [ctypes.c_uint64.from_address(at).value for at in wide]
        seen["programs"], seen["attributes"] = config.gridDimX, config.numAttrs

    library.on_launch = on_launch
    loaded = launch.load()
    launch()
    assert seen["programs"] == launch.grid[0]
    arrived = iter(seen["pointers"])
    assert all(tensor.data_ptr() in arrived for _, tensor in launch.tensors())
    return {
        "kernel": launch.kernel.__name__,
        "problem": launch.problem and str(launch.problem),
        "element_bytes": launch.problem and launch.problem.element_bytes,
        "patch": launch.tile and launch.tile.patch,
        "spilled": kernels.spilled_bytes(kernel),
        "faults": machine_code.faults(machine_code.dump(kernel, "-sass")) if "wgmma" in ptx else [],
        "loaded": loaded,
        "attributes": seen["attributes"],
        "ptx": ptx,
    }


overlap = tiles.overlaps(target, int(batch))
every = [launch.ready(choose, overlap) for launch in kernels.launches(model, precision, int(batch))]
images = torch.empty(1, 64, 64, 3, dtype=torch.uint8)
every.append(letterbox_launch(torch.empty(1, 10, dtype=torch.int64), images))
for launch in {kind_of(launch): launch for launch in every}.values():
    print(json.dumps(report(launch)))
