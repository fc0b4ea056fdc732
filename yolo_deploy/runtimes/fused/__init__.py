"""Our own executor for the exported graph, written in Triton."""

from yolo_deploy.runtimes.fused.adapter import load

__all__ = ["load"]
