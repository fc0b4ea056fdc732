"""Detects inside an app that already has a pycuda context and its frames in `GPUArray`s.

python runtimes/pycuda_app.py best.engine picture.jpg
"""

import argparse
import json
from pathlib import Path

import pycuda.driver as cuda
from pycuda import gpuarray

from yolo_deploy import Detector, decode_picture


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("pictures", nargs="+", type=Path)
    arguments = parser.parse_args()
    cuda.init()
    context = cuda.Device(0).make_context()
    try:
        # The detector works in the context that is current when it is made, so it sees the app's
        # arrays. It must be closed before that context goes.
        with Detector(arguments.model, runtime="tensorrt", device="cuda:0") as detector:
            for path in arguments.pictures:
                frame = gpuarray.to_gpu(decode_picture(path.read_bytes(), path))
                print(json.dumps({"source": str(path), "detections": detector(frame).to_dicts()}))
                frame.gpudata.free()
    finally:
        context.pop()
        context.detach()


if __name__ == "__main__":
    main()
