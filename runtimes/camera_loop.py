"""Prints what one camera sees: python runtimes/camera_loop.py best.onnx rtsp://camera/stream"""

import argparse
import itertools
from contextlib import suppress

from yolo_deploy import Detector, YoloDeployError


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("source", help="a camera URL, a webcam number or a video file")
    parser.add_argument("--frames", type=int, help="stop after this many")
    arguments = parser.parse_args()
    try:
        with Detector(arguments.model) as detector, suppress(KeyboardInterrupt):
            for result in itertools.islice(detector.stream(arguments.source), arguments.frames):
                seen = result.detections.labels
                print(f"frame {result.frame}, {1000 * result.age:.0f} ms old: {seen}", flush=True)
    except YoloDeployError as error:
        parser.exit(error.exit_status, f"error: {error}\n")


if __name__ == "__main__":
    main()
