"""Our own CPU executor for the exported graph: kernels written in Python and compiled by LLVM."""

from yolo_deploy.runtimes.native.adapter import load

__all__ = ["load"]
