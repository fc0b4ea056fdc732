import gc
import http.server
import json
import logging
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from pathlib import Path

import av
import cv2
import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.cameras import PASSWORD, rtsp_server
from tests.conftest import ROOT
from tests.helpers import assert_same, free_port, python, wait_until, write_video
from yolo_deploy import Detector, InputError
from yolo_deploy.data.scenes import scene
from yolo_deploy.streams.addresses import redact


@pytest.fixture(scope="module")
def detector(demo_onnx):
    with Detector(demo_onnx, "onnxruntime", threads=2) as opened:
        yield opened


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("video") / "a.mp4", 20, movflags="faststart")


@pytest.fixture
def cameras(tmp_path):
    if not shutil.which("mediamtx"):
        pytest.skip("needs mediamtx on PATH")
    with rtsp_server(tmp_path) as opened:
        yield opened


def readers():
    return [thread for thread in threading.enumerate() if thread.name == "yolo-deploy-reader"]


def test_files_lose_no_frame_however_slow_the_reader(detector, video):
    results = []
    for result in detector.stream({"a": video, "b": video}):
        results.append(result)
        time.sleep(0.005)
    for name in "ab":
        own = [result for result in results if result.source == name]
        assert [(r.frame, r.timestamp, r.dropped) for r in own] == [
            (at, pytest.approx(at / 10), 0) for at in range(20)
        ]
    assert_same(results[7].detections, detector(results[7].image))
    assert wait_until(lambda: not readers())


def test_a_title_that_is_not_utf8_does_not_matter(detector, video):
    tagged = video.read_bytes().replace(b"VideoHandler", "Caméra à nous".encode("latin-1")[:12])
    assert tagged != video.read_bytes()
    Path("tagged.mp4").write_bytes(tagged)
    assert sum(1 for _ in detector.stream("tagged.mp4")) == 20


def test_the_real_video(detector, data):
    assert sum(1 for _ in detector.stream(data / "media/car-detection.mp4")) == 377


@pytest.mark.parametrize("rotation", [90, 180, -90])
def test_phone_videos_come_out_upright(detector, rotation):
    (result,) = detector.stream(write_video("turned.mp4", 1, rotation=rotation))
    assert np.abs(result.image.astype(int) - scene(0, (320, 240)).image).mean() < 5


def test_a_cut_file_gives_its_good_frames_and_then_an_error(detector, video):
    Path("cut.mp4").write_bytes(video.read_bytes()[: video.stat().st_size // 2])
    frames = []
    with pytest.raises(InputError, match=r"cut\.mp4"):
        frames.extend(result.frame for result in detector.stream("cut.mp4"))
    assert len(frames) > 3
    Path("text.mp4").write_text("not a video")
    for source in ("text.mp4", "absent.mp4", "gopher://127.0.0.1/a"):
        with pytest.raises(InputError, match=source):
            list(detector.stream(source))


def test_leaving_early_stops_the_reader(detector, video):
    for _ in detector.stream(video):
        break
    gc.collect()
    assert wait_until(lambda: not readers())


@given(st.text(st.characters(categories=["L", "N", "P", "S"]), max_size=12))
def test_passwords_are_hidden_whatever_they_hold(noise):
    secret = f"AAAA{noise}ZZZZ"
    for url in (
        f"rtsp://admin:{secret}@cam:554/live",
        f"http://cam/video?user=a&pwd={secret.replace('&', '')}&n=1",
    ):
        for text in (url, str(Path(url))):
            assert "AAAA" not in redact(text)
            assert "ZZZZ" not in redact(text)
    assert redact("rtsp://cam:554/live") == "rtsp://cam:554/live"


def test_a_dead_camera_is_reported_and_is_no_empty_scene(detector, caplog):
    caplog.set_level(logging.DEBUG)
    with detector.stream(
        [f"rtsp://user:{PASSWORD}@127.0.0.1:{free_port()}/a", "/dev/video99"]
    ) as stream:
        wait_until(lambda: all(status.state == "down" for status in stream.status().values()))
        assert stream.poll(0.1) is None
        assert not stream.ended
        assert "refused" in caplog.text
        assert PASSWORD not in caplog.text + repr(stream.status())


def test_an_http_camera(detector):
    class Camera(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            for _ in range(30):
                self.wfile.write(b"--frame\r\nContent-Type: image/jpeg\r\n\r\n" + jpeg + b"\r\n")
                time.sleep(0.03)

    jpeg = cv2.imencode(".jpg", scene(0).image)[1].tobytes()
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Camera) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with detector.stream(f"http://127.0.0.1:{server.server_port}/video") as stream:
            assert np.abs(stream.poll(30).image.astype(int) - scene(0).image).mean() < 5
        server.shutdown()


def test_eight_cameras_with_one_killed_and_one_stalled(detector, cameras, video, caplog):
    names, seen, sizes, lags = [f"cam{at}" for at in range(8)], Counter(), {}, []
    for name in names:
        cameras.start(name, video)

    def consume_until(condition):
        def step():
            if result := stream.poll(0.1):
                seen[result.source] += 1
                sizes[result.source] = result.image.shape
                lags.append(stream.status()[result.source].frames - result.frame)
            time.sleep(0.01)  # With the wait's own pause, far slower than 80 frames a second.
            return condition()

        seen.clear()
        wait_until(step, 120)

    def state(name):
        return stream.status()[name].state

    descriptors = psutil.Process().num_fds()
    with detector.stream(
        {name: cameras.url(name) for name in names[:7]}, stall_seconds=2
    ) as stream:
        stream.add(cameras.url("cam7"), "cam7")
        consume_until(lambda: min(seen[name] for name in names) >= 3)
        cameras.kill("cam0")
        cameras.publishers["cam1"].send_signal(signal.SIGSTOP)
        consume_until(lambda: (state("cam0"), state("cam1")) == ("down", "stalled"))
        consume_until(lambda: min(seen[name] for name in names[2:]) >= 5)
        assert seen["cam0"] == seen["cam1"] == 0

        cameras.start("cam0", write_video("larger.mp4", 10, (480, 272)))
        cameras.publishers["cam1"].send_signal(signal.SIGCONT)
        stream.remove("cam7")
        consume_until(lambda: seen["cam0"] >= 3 and seen["cam1"] >= 3)
        status = stream.status()
        assert (sizes["cam0"], seen["cam7"]) == ((272, 480, 3), 0)
        assert min(status[name].reconnects for name in ("cam0", "cam1")) >= 1
        assert status["cam3"].dropped > 0
        assert (
            np.percentile(lags, 95) <= 20
        )  # Frames behind the camera; a queue would reach hundreds.
    assert wait_until(lambda: not readers())
    assert psutil.Process().num_fds() <= descriptors
    assert PASSWORD not in caplog.text


def test_ctrl_c_leaves_playable_video_and_valid_json(cameras, video, demo_onnx):
    cameras.start("a", video)
    command = [
        sys.executable,
        "-m",
        "yolo_deploy",
        "detect",
        demo_onnx,
        cameras.url("a"),
        cameras.url("a", "wrong-word"),
    ]
    with subprocess.Popen(
        [*command, "--save", "out", "--json", "a.jsonl"],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        preexec_fn=lambda: signal.signal(
            signal.SIGINT, signal.SIG_DFL
        ),  # Shells ignore it for jobs.
        text=True,
    ) as process:
        try:
            wait_until(
                lambda: Path("a.jsonl").exists() and Path("a.jsonl").read_text().count("\n") > 10
            )
        finally:
            process.send_signal(signal.SIGINT)
        said = process.communicate(timeout=60)[0]
    lines = [json.loads(line) for line in Path("a.jsonl").read_text().splitlines()]
    (recording,) = Path("out").iterdir()
    with av.open(recording) as container:
        assert len(lines) - sum(1 for _ in container.decode(video=0)) in (0, 1)
    assert (process.returncode, "Traceback" in said) == (130, False)
    assert "-word" not in said + json.dumps(lines) + recording.name


def test_the_camera_apps(cameras, video, demo_onnx):
    cameras.start("a", video)
    assert (
        python(
            ROOT / "runtimes/camera_loop.py", demo_onnx, cameras.url("a"), "--frames", "3"
        ).stdout.count("ms old")
        == 3
    )
    Path("cameras.txt").write_text(f"door {cameras.url('absent')}\n")
    with subprocess.Popen(
        [
            sys.executable,
            ROOT / "runtimes/multi_camera.py",
            demo_onnx,
            "cameras.txt",
            "--seconds",
            "60",
        ],
        stdout=subprocess.PIPE,
    ) as app:
        lines = map(json.loads, app.stdout)
        assert any(line.get("state") == "down" for line in lines)
        Path("cameras.txt").write_text(f"yard {cameras.url('a')}\n")
        assert next(line for line in lines if line.get("detections"))["camera"] == "yard"
        app.kill()
