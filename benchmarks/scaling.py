"""Each command at a usual size and at ten times it, on inputs that nothing was tuned to."""

import os
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

from benchmarks.common import DATA, OURS, YOLOV5N, photograph, record, run, scratch
from yolo_deploy.core.images import as_bgr, find_pictures, write_picture
from yolo_deploy.data.scenes import write_scenes


def copies(picture: Path, folder: Path, count: int) -> Path:
    folder.mkdir()
    for at in range(count):
        os.link(picture, folder / f"{at}{picture.suffix}")
    return folder


def video_4k(path: Path, frames: int) -> Path:
    image = photograph((3840, 2160))
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 30, {"preset": "ultrafast"})
        stream.codec_context.width, stream.codec_context.height = 3840, 2160
        for at in range(frames):
            frame = av.VideoFrame.from_ndarray(np.roll(image, 4 * at, 1), "bgr24")
            frame.pts, frame.time_base = at, Fraction(1, 30)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def main(folder: Path) -> None:
    run(*OURS, "export", YOLOV5N, cwd=folder)
    run(*OURS, "export", cwd=folder)
    write_picture(small := folder / "small.jpg", photograph((160, 120)))
    parts = [cv2.resize(as_bgr(path), (160, 160)) for path in find_pictures(DATA / "coco128")[:16]]
    write_picture(
        crowd := folder / "crowd.jpg",
        np.vstack([np.hstack(parts[at : at + 4]) for at in range(0, 16, 4)]),
    )
    sets = {
        n: write_scenes(folder / f"set{n}", train=range(n), val=range(10**5, 10**5 + n))
        for n in (100, 1000)
    }
    detect = "detect", "yolov5n.onnx", "--json", "out.jsonl"
    quantise = "export", "demo.onnx", "--precision", "int8", "--max-drop", 3, "--out", "8.onnx"
    jobs: dict[str, tuple[int, Callable[[int], tuple[object, ...]]]] = {
        "detect, 160x120 pictures at --size 160": (
            500,
            lambda n: (*detect, copies(small, folder / f"small{n}", n), "--size", 160),
        ),
        "detect, crowds at --conf 0.001": (
            50,
            lambda n: (*detect, copies(crowd, folder / f"crowd{n}", n), "--conf", 0.001),
        ),
        "detect, frames of 4K video": (20, lambda n: (*detect, video_4k(folder / f"{n}.mp4", n))),
        "val, demo model": (100, lambda n: ("val", "demo.onnx", "--data", sets[n])),
        "export INT8, demo model": (100, lambda n: (*quantise, "--data", sets[n])),
        "train an epoch at --size 160, demo model": (
            100,
            lambda n: ("train", "demo", "--data", sets[n], "--epochs", 1, "--size", 160),
        ),
    }
    rows = []
    for title, (count, command) in jobs.items():
        usual, large = (run(*OURS, *command(n), cwd=folder) for n in (count, 10 * count))
        rows.append(
            {
                "Command": title,
                "Inputs": f"{count}, {10 * count}",
                "Seconds": f"{usual.seconds:.1f}, {large.seconds:.1f}",
            }
            | {
                "Peak MB": f"{usual.peak_mb}, {large.peak_mb}",
                "ms for each more": round(1000 * (large.seconds - usual.seconds) / (9 * count), 1),
            }
        )
    record("scaling", rows)


if __name__ == "__main__":
    with scratch() as place:
        main(place)
