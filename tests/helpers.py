import json
import socket
import subprocess
import sys
import time
from fractions import Fraction

import av
import numpy as np

from yolo_deploy import Detector
from yolo_deploy.core.boxes import iou
from yolo_deploy.data.scenes import scene


def assert_same(found, wanted, pixels=0.0, score=0.0):
    """Matched by overlap, since near-equal scores may swap places."""
    assert len(found) == len(wanted)
    assert_rows(found, np.c_[wanted.xyxy, wanted.scores, wanted.class_ids], pixels, score)


def assert_rows(found, rows, pixels, score):
    if len(rows):
        closeness = iou(rows[:, :4], found.xyxy.astype(float)) + (rows[:, 5:] == found.class_ids)
        partner = (closeness - np.abs(rows[:, 4:5] - found.scores)).argmax(1)
        assert np.abs(found.xyxy[partner] - rows[:, :4]).max() <= pixels
        assert np.abs(found.scores[partner] - rows[:, 4]).max() <= score
        assert (found.class_ids[partner] == rows[:, 5]).all()


def reference(data, name):
    return json.loads((data / "reference" / f"{name}.json").read_text())


def detections_for(data, stored, model, **options):
    """Pairs of our detections and the original implementation's rows."""
    settings = {"size": tuple(stored["size"]), "conf": stored["conf"], "iou": stored["iou"]}
    with Detector(model, "onnxruntime", "cpu", **settings | options) as detector:
        for name, rows in stored["images"].items():
            picture = next(data.glob(f"*/**/{name.split('/')[-1]}"))
            yield detector(picture), np.array(rows, float).reshape(-1, 6)


def assert_matches_reference(data, name, model):
    for found, rows in detections_for(data, reference(data, name), model):
        assert len(found) == len(rows)
        assert_rows(found, rows, pixels=1, score=0.005)


def write_video(path, frames, size_wh=(320, 240), rotation=0, **options):
    """Ten frames a second, each the scene whose seed is its number modulo five."""
    pictures = [scene(seed, size_wh).image for seed in range(5)]
    with av.open(str(path), "w", options=options) as container:
        video = container.add_stream("libx264", 10, {"preset": "ultrafast", "crf": "12", "g": "5"})
        codec = video.codec_context
        codec.width, codec.height = size_wh[::-1] if rotation % 180 else size_wh
        if rotation:
            video.set_display_rotation(rotation)
        for at in range(frames):
            image = np.ascontiguousarray(np.rot90(pictures[at % 5], -rotation // 90))
            frame = av.VideoFrame.from_ndarray(image, "bgr24")
            frame.pts, frame.time_base = at, Fraction(1, 10)
            container.mux(video.encode(frame))
        container.mux(video.encode())
    return path


def python(*arguments, check=True, **options):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(
        command, capture_output=True, text=True, check=False, timeout=900, **options
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return result


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
