"""Installs yolo-deploy on a Jetson beside JetPack's own packages, and builds an engine.

    python3 exporters/jetson.py best.onnx

It needs only the standard library. JetPack's TensorRT, OpenCV and NumPy are used as they are,
from a virtual environment that can see them. This has not been run on a Jetson.
"""

import argparse
import re
import shlex
import subprocess
import sys
from importlib import metadata
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[1]


def requirements(numpy_version: str | None, cuda_major: int) -> list[str]:
    """The project's own, without OpenCV, and with NumPy held where JetPack's modules need it."""
    text = (PROJECT / "pyproject.toml").read_text(encoding="utf-8")
    listed = re.findall(r'"([^"]+)"', text.partition("\ndependencies = [")[2].partition("\n]")[0])
    kept = [entry for entry in listed if not entry.startswith(("opencv", "numpy"))]
    # Modules built for NumPy 1 do not load under NumPy 2.
    numpy = (
        "numpy>=1.24,<2" if (numpy_version or "1").startswith("1") else f"numpy=={numpy_version}"
    )
    return [*kept, numpy, f"cuda-bindings=={cuda_major}.*"]


def commands(
    model: Path, venv: Path, numpy_version: str | None, cuda_major: int
) -> list[list[str]]:
    pip = [str(venv / "bin" / "python"), "-m", "pip", "install"]
    tool = str(venv / "bin" / "yolo-deploy")
    return [
        [sys.executable, "-m", "venv", "--system-site-packages", str(venv)],
        [*pip, *requirements(numpy_version, cuda_major)],
        [*pip, "--no-deps", str(PROJECT)],
        [tool, "doctor", "--self-test"],
        [tool, "export", str(model.absolute()), "--fmt", "trt", "--batch", "1-4"],
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("model", type=Path, help="an ONNX file from yolo-deploy export")
    parser.add_argument("--venv", type=Path, default=Path(".venv"))
    parser.add_argument("--cuda", type=int, default=12, help="12 for JetPack 6, 13 for JetPack 7")
    parser.add_argument("--dry-run", action="store_true", help="only print the commands")
    arguments = parser.parse_args()
    numpy_version = next((found.version for found in metadata.distributions(name="numpy")), None)
    for command in commands(arguments.model, arguments.venv, numpy_version, arguments.cuda):
        print(shlex.join(command), flush=True)
        if not arguments.dry_run and (status := subprocess.run(command, check=False).returncode):
            sys.exit(status)


if __name__ == "__main__":
    main()
