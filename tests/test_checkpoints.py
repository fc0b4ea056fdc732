import functools
import http.server
import json
import os
import shutil
import sys
import threading
import types
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from tests.helpers import free_port
from yolo_deploy import Detector, InputError
from yolo_deploy.core import catalog
from yolo_deploy.models.checkpoint import load_checkpoint, save_checkpoint
from yolo_deploy.models.decode import decode, to_input
from yolo_deploy.models.fuse import fused
from yolo_deploy.models.loading import architecture, load_model
from yolo_deploy.models.network import Model

GENERATIONS = ["v1.0", "v2.0", "v3.1", "v4.0", "v5.0", "v6.1-p6", "v7.0", "v7.0-midtrain"]


@torch.no_grad()
def predict(model, image_rgb):
    return decode(
        model.network(to_input(torch.from_numpy(image_rgb[None, :, :, ::-1].copy()))), model.head
    )[0].numpy()


@pytest.mark.parametrize("name", catalog.YOLOV5_NAMES)
def test_architectures_equal_the_published_ones(data, name):
    published = json.loads((data / "reference/architectures.json").read_text())["models"][name]
    with torch.device("meta"):
        model = architecture(name)
    assert model.parameters == published["parameters"]
    assert Model(fused(model.network), model.info).parameters == published["parameters_fused"]
    assert [level.stride for level in model.head.levels] == published["strides"]
    assert np.array_equal(
        [level.anchors_wh for level in model.head.levels], published["anchors_px"]
    )


@pytest.mark.parametrize("generation", GENERATIONS)
def test_each_generation_predicts_as_upstream_and_survives_saving(data, tmp_path, generation):
    stored = np.load(data / f"reference/tiny-{generation}.npz")
    model = load_model(data / f"weights/yolov5/tiny-{generation}.pt")
    errors = np.abs(predict(model, stored["input"]) - stored["pred"])
    assert errors[:, :4].max() < 0.02
    assert errors[:, 4:].max() < 5e-5
    save_checkpoint(model, tmp_path / "ours.safetensors")
    again = load_checkpoint(tmp_path / "ours.safetensors")
    assert again.info == model.info
    assert np.array_equal(predict(again, stored["input"]), predict(model, stored["input"]))


def test_our_yolov5n_is_wired_like_upstream(yolov5n):
    theirs, ours = load_model(yolov5n), architecture("yolov5n")
    ours.network.load_state_dict(theirs.network.state_dict())
    ours.network.eval()
    image = np.random.default_rng(0).integers(0, 256, (64, 96, 3), np.uint8)
    assert np.allclose(predict(ours, image), predict(theirs, image), atol=1e-3)


@pytest.fixture
def their_checkpoint(tmp_path, monkeypatch):
    """Writes a one-layer checkpoint whose classes cannot be imported afterwards."""

    def write(body="Conv", head="Detect", package="their_models", zipped=True, gain=1.0, **extra):
        module = types.ModuleType(package)
        for name in {"Model", body, head}:
            setattr(module, name, type(name, (nn.Module,), {"__module__": package}))
        block, detect, model = (getattr(module, name)() for name in (body, head, "Model"))
        block.conv, block.act, block.f = nn.Conv2d(3, 4, 8, 8), nn.SiLU(), -1
        block.conv.weight.data *= gain
        detect.m, detect.f, detect.nc = nn.ModuleList([nn.Conv2d(4, 7, 1)]), [-1], 2
        detect.stride = torch.tensor([8.0])
        detect.register_buffer("anchors", torch.tensor([[[2.0, 3.0]]]))
        model.model, model.names = nn.Sequential(block, detect), {1: "ね", 0: "a"}
        with monkeypatch.context() as patch:
            patch.setitem(sys.modules, package, module)
            patch.setitem(sys.modules, package.split(".")[0], module)
            torch.save(
                {"model": model.half(), **extra},
                tmp_path / "their.pt",
                _use_new_zipfile_serialization=zipped,
            )
        return tmp_path / "their.pt"

    return write


@pytest.mark.filterwarnings("ignore:Couldn't retrieve source code")
@pytest.mark.parametrize("zipped", [True, False])
def test_nothing_that_the_pickle_names_is_run(their_checkpoint, tmp_path, zipped):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    info = load_model(their_checkpoint(zipped=zipped, trap=Trap(), opt={"imgsz": 416})).info
    assert not (tmp_path / "ran").exists()
    assert (info.names, str(info.size), info.head.levels[0].anchors_wh) == (
        ("a", "ね"),
        "416",
        ((16, 24),),
    )


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({"body": "C3Ghost"}, "layer C3Ghost"),
        ({"head": "Segment"}, "Segment head is for segmentation"),
        ({"head": "Classify"}, "classification"),
        ({"head": "IDetect"}, "IDetect"),
        ({"package": "ultralytics.nn"}, "export it to ONNX"),
        ({"gain": np.nan}, "NaN"),
    ],
)
def test_other_models_are_refused_by_name(their_checkpoint, how, message):
    with pytest.raises(InputError, match=message):
        load_model(their_checkpoint(**how))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("zipped", [True, False])
def test_damage_is_a_message_and_never_a_crash(their_checkpoint, zipped):
    path = their_checkpoint(zipped=zipped)
    whole = path.read_bytes()

    @given(st.integers(0, len(whole) - 1), st.integers(1, 127))
    def check(at, flip):
        path.write_bytes(whole[:at])
        with pytest.raises(InputError, match=r"their\.pt"):
            load_model(path)
        path.write_bytes(whole[:at] + bytes([whole[at] ^ flip]) + whole[at + 1 :])
        try:
            assert load_model(path).info.classes == 2
        except InputError as error:
            assert "their.pt" in str(error)  # noqa: PT017

    check()


@pytest.mark.parametrize("name", ["a.pt", "a.safetensors", "a.onnx", "a.xml", "a.jpg"])
@pytest.mark.parametrize("content", [b"", b"<html>Not found</html>"])
def test_foreign_files(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=name):
        Detector(tmp_path / name)


def test_a_state_dict_and_an_oversized_file(tmp_path):
    torch.save(nn.Conv2d(1, 1, 1).state_dict(), path := tmp_path / "a.pt")
    with pytest.raises(InputError, match="state_dict"):
        load_model(path)
    os.truncate(path, 3 * 1024**3)
    with pytest.raises(InputError, match="over the limit"):
        load_model(path)


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    model = load_checkpoint(catalog.DEMO_CHECKPOINT)
    save_checkpoint(
        Model(model.network, replace(model.info, format_version=99)), tmp_path / "a.safetensors"
    )
    with pytest.raises(InputError, match="upgrade"):
        load_checkpoint(tmp_path / "a.safetensors")


def test_a_name_downloads_once_and_shows_the_licence(
    cli, their_checkpoint, fresh_cache, tmp_path, monkeypatch
):
    shutil.copy(their_checkpoint(), tmp_path / "yolov5s.pt")
    (tmp_path / "yolov5m.pt").write_text("<html>Sign in</html>")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("YOLO_DEPLOY_WEIGHTS_URL", f"http://127.0.0.1:{server.server_port}")
        assert "AGPL" in cli("export", "yolov5s").out
        assert "not a whole checkpoint" in cli("export", "yolov5m", status=2).err
        server.shutdown()
    assert "Downloading" not in cli("export", "yolov5s").out
    assert [path.name for path in (fresh_cache / "weights").iterdir()] == ["yolov5s.pt"]


def test_offline_says_what_to_fetch_and_where_to_put_it(cli, fresh_cache, monkeypatch):
    monkeypatch.setenv("YOLO_DEPLOY_WEIGHTS_URL", url := f"http://127.0.0.1:{free_port()}")
    message = cli("export", "yolov5s", status=2).err
    assert f"Fetch {url}/yolov5s.pt and save it as {fresh_cache}/weights/yolov5s.pt" in message
    with pytest.raises(InputError, match="not on this machine"):
        Detector("yolov5s")
