"""Verified exports: ONNX, TensorRT and OpenVINO, in FP32, FP16 and INT8."""
