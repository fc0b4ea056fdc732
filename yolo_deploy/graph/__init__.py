"""The portable ONNX graph: writing it, rewriting it and lowering it for each runtime."""
