"""`yolo-deploy doctor`."""

import platform
from typing import Annotated

import typer
from typer import Option

from yolo_deploy.cli.shared import say

_EXTRAS = {
    "export": ("torch", "safetensors", "onnxsim"),
    "train": ("torch", "matplotlib"),
    "openvino": ("openvino",),
    "fused": ("torch", "triton"),
    "tensorrt": ("tensorrt", "cuda"),
    "tensorrt-rtx": ("tensorrt_rtx", "cuda"),
}
_SIBLINGS = (
    ("onnxruntime", "onnxruntime-gpu", "onnxruntime-openvino", "onnxruntime-directml"),
    (
        "opencv-python-headless",
        "opencv-python",
        "opencv-contrib-python",
        "opencv-contrib-python-headless",
    ),
)
"""Distributions that install over each other."""
_VOLTA = 70


def doctor(
    self_test: Annotated[
        bool, Option("--self-test", help="Hold every runtime here to the conformance suite.")
    ] = False,
) -> None:
    """Explain this machine: its hardware, runtimes and clashing packages."""
    from yolo_deploy.benchmarks.environment import environment
    from yolo_deploy.core import machine
    from yolo_deploy.core.extras import import_onnxruntime, installed
    from yolo_deploy.core.files import cache_dir

    found = environment()
    say(
        f"System    {platform.platform()}\nCPU       {machine.cpu()}, "
        f"{found['hardware']['cores']} cores"
    )
    say(f"GPU       {', '.join(found['hardware']['gpus']) or 'no NVIDIA GPU, or no driver for it'}")
    say(
        f"Packages  {', '.join(f'{name} {version}' for name, version in found['versions'].items())}"
    )
    present = [extra for extra, modules in _EXTRAS.items() if all(map(installed, modules))]
    say(
        f"Extras    {', '.join(present) or 'none'}; not installed: "
        f"{', '.join(e for e in _EXTRAS if e not in present) or 'none'}"
    )
    say(f"Cache     {cache_dir('')}")

    for siblings in _SIBLINGS:
        if len(clashing := [name for name in siblings if machine.version(name)]) > 1:
            say(
                f"Warning: {' and '.join(clashing)} overwrite each other. Uninstall all of "
                "them, then install one."
            )
    if not installed("onnxruntime"):
        say("Problem: ONNX Runtime is missing. Install onnxruntime or onnxruntime-gpu.")
        raise typer.Exit(1)
    if (
        machine.gpus()
        and "CUDAExecutionProvider" not in import_onnxruntime().get_available_providers()
    ):
        say(
            "Note: to run ONNX Runtime on the GPU, uninstall onnxruntime and install "
            "onnxruntime-gpu."
        )
    if any(gpu.sm == _VOLTA for gpu in machine.gpus()):
        say(
            "Note: Volta needs CUDA 12 builds: tensorrt up to 10.4, onnxruntime-gpu before "
            "1.27, torch for CUDA 12.6."
        )
    if self_test and not _self_test():
        raise typer.Exit(1)


def _self_test() -> bool:
    from yolo_deploy.core.errors import UnavailableError, first_line
    from yolo_deploy.exporters.conformance import configurations, conform

    sound = True
    for configuration in configurations():
        try:
            outcome = f"passed; {conform(*configuration)[0]}"
        except UnavailableError as error:
            outcome = f"not run; {error}"
        except Exception as error:  # A broken runtime must not hide the verdict on the others.
            outcome, sound = f"FAILED; {first_line(error)}", False
        say(f"{' '.join(configuration)}: {outcome}")
    return sound
