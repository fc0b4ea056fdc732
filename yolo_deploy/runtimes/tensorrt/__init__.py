"""TensorRT 10, 11 and TensorRT-RTX, without PyTorch."""

from yolo_deploy.runtimes.tensorrt.loading import load

__all__ = ["load"]
