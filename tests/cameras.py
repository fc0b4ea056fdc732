"""Cameras on loopback, behind a real RTSP server."""

import json
import shutil
import subprocess
import sys
from contextlib import contextmanager

from tests.conftest import ROOT
from tests.helpers import free_port, listening, wait_until

PASSWORD = "s3cret-word"


class Cameras:
    def __init__(self, port):
        self.port, self.publishers = port, {}

    def url(self, name, password=PASSWORD):
        return f"rtsp://user:{password}@127.0.0.1:{self.port}/{name}"

    def start(self, name, video):
        self.publishers[name] = subprocess.Popen(
            [sys.executable, ROOT / "tests/publisher.py", video, self.url(name)]
        )

    def kill(self, name):
        (process := self.publishers.pop(name)).kill()
        process.wait()


@contextmanager
def rtsp_server(folder):
    cameras = Cameras(free_port())
    settings = dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False) | {
        "logLevel": "error",
        "readTimeout": "60s",
        "rtspAddress": f"127.0.0.1:{cameras.port}",
        "rtspTransports": ["tcp"],
        "authInternalUsers": [
            {
                "user": "user",
                "pass": PASSWORD,
                "permissions": [{"action": "publish"}, {"action": "read"}],
            }
        ],
        "paths": {"all_others": None},
    }
    (folder / "mediamtx.yml").write_text(json.dumps(settings))
    with subprocess.Popen(
        [shutil.which("mediamtx"), folder / "mediamtx.yml"], cwd=folder
    ) as server:
        try:
            wait_until(lambda: listening(cameras.port))
            yield cameras
        finally:
            for name in list(cameras.publishers):
                cameras.kill(name)
            server.kill()
