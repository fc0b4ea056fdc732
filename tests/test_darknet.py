import shutil
import struct

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import assert_matches_reference
from tests.test_checkpoints import predict
from yolo_deploy import Detector, InputError
from yolo_deploy.core import catalog
from yolo_deploy.core.tree import WordTree
from yolo_deploy.exporters.export import export
from yolo_deploy.exporters.options import ExportOptions
from yolo_deploy.exporters.verify import dense_of
from yolo_deploy.models.darknet.cfg import read_cfg
from yolo_deploy.models.darknet.weights import stored_tensors
from yolo_deploy.models.loading import architecture, load_model
from yolo_deploy.models.seeded import seed_weights
from yolo_deploy.models.structure import describe
from yolo_deploy.runtimes.source import Source

MADE = ["yolov1", "yolov2", "yolo9000", "yolov3", "yolov4", "yolov4-csp"]
CFG = """[net]
width=64
height=32
[convolutional]
batch_normalize=1
filters=8
size=3
stride=2
pad=1
activation=leaky
[maxpool]
size=2
stride=2
[convolutional]
filters=14
activation=linear
[yolo]
anchors=4,6, 10,12
num=2
classes=2
"""


@pytest.fixture
def small(tmp_path):
    (tmp_path / "small.cfg").write_text(CFG)
    model = seed_weights(read_cfg(tmp_path / "small.cfg"))
    floats = b"".join(tensor.detach().numpy().tobytes() for tensor in stored_tensors(model.network))
    (tmp_path / "small.weights").write_bytes(struct.pack("<3iq", 0, 2, 0, 0) + floats)
    return tmp_path / "small.weights"


@pytest.mark.parametrize("name", MADE)
def test_predictions_equal_darknets_in_pytorch_and_in_onnx(data, cli, name):
    stored = np.load(data / f"reference/darknet-{name}.npz")
    weights = data / f"weights/darknet/darknet-{name}.weights"
    cli("export", weights, "--out", "a.onnx")
    exported = dense_of(*Source.open("a.onnx").stored, name)(stored["input"][..., ::-1])
    for rows in (predict(load_model(weights), stored["input"]), exported):
        errors = np.abs(rows - stored["pred"])
        assert errors[:, :4].max() < 0.05
        assert errors[:, 4:].max() < 2e-4
    assert "Built, not verified" in cli("export", weights, "--fmt", "trt", "--gpu-arch", "sm86").out


def test_the_tree_chooses_darknets_node(data):
    stored = np.load(data / "reference/darknet-yolo9000.npz")
    tree = WordTree(load_model(data / "weights/darknet/darknet-yolo9000.weights").head.parents)
    chosen = tree.choose(stored["pred"][:, 5:] * stored["pred"][:, 4:5])
    theirs = stored["top_alexeyab"]
    assert (theirs >= 0).sum() > 10
    assert np.array_equal(chosen[theirs >= 0], theirs[theirs >= 0])


@pytest.mark.parametrize("name", ["yolov4-tiny", "yolo-fastest-1.1"])
def test_real_models_match_opencv_and_darknet(data, cli, name):
    cli(
        "export",
        data / f"weights/darknet/{name}.weights",
        "--names",
        data / "darknet-cfg/coco.names",
    )
    for made_by in ("", "-darknet"):
        assert_matches_reference(data, name + made_by, f"{name}.onnx")
    assert Source.open(f"{name}.onnx").info.names[0] == "person"


@pytest.mark.parametrize("name", catalog.DARKNET_NAMES)
def test_canonical_cfgs_equal_the_built_in_models(data, name):
    with torch.device("meta"):
        built_in = architecture(name, data / "darknet-cfg/9k.tree")
        read = read_cfg(data / f"darknet-cfg/{name}.cfg")
    assert describe(built_in.network) == describe(read.network)
    assert built_in.info == read.info


@pytest.mark.parametrize(
    "name",
    [
        name
        if name in ("yolov3-tiny", "yolov2-tiny")
        else pytest.param(name, marks=pytest.mark.slow)
        for name in catalog.DARKNET_NAMES
    ],
)
def test_full_size_models_export_and_build(data, tmp_path, name):
    source, said = Source(name, seed_weights(read_cfg(data / f"darknet-cfg/{name}.cfg"))), []
    export(source, ExportOptions(tmp_path / "a.onnx"), said.append)
    assert said[0].startswith("Verified")
    if name in ("yolov1", "yolov2", "yolov3", "yolov4"):
        export(
            source, ExportOptions(tmp_path / "a.engine", "trt", "fp16", gpu_arch=86), said.append
        )
        assert (tmp_path / "a.engine").stat().st_size > source.model.parameters
    shutil.rmtree(tmp_path)


def test_both_headers_read_and_every_byte_is_accounted_for(small):
    whole, image = small.read_bytes(), np.zeros((32, 64, 3), np.uint8)
    wanted = predict(load_model(small), image)
    small.write_bytes(struct.pack("<4i", 0, 1, 0, 0) + whole[20:])
    assert np.array_equal(predict(load_model(small), image), wanted)
    for content, message in (
        (whole[:-12], "12 bytes are missing"),
        (whole + b"abcd", "4 bytes are left over"),
    ):
        small.write_bytes(content)
        with pytest.raises(InputError, match=message):
            load_model(small)


def test_names_come_from_beside_the_weights_or_are_numbers(small):
    assert Detector(small).names == ("0", "1")
    small.with_suffix(".NAMES").write_bytes("\ufeffcat \r\n\r\ndög\r\n".encode())
    assert Detector(small).names == ("cat", "dög")
    small.with_suffix(".NAMES").write_text("cat")
    with pytest.raises(InputError, match="1 names for 2 classes"):
        Detector(small)
    small.with_suffix(".cfg").unlink()
    with pytest.raises(InputError, match="--cfg"):
        Detector(small)


def test_cfgs_as_people_save_them(tmp_path):
    (path := tmp_path / "a.cfg").write_text(CFG)
    clean = read_cfg(path)

    @given(
        st.sampled_from(["\n", "\r\n", "\r", " # note\n\n", "\t\n; note\n "]),
        st.sampled_from(["=", " = "]),
        st.booleans(),
        st.booleans(),
    )
    def check(ending, equals, bom, upper):
        text = CFG.replace("\n", ending).replace("=", equals)
        path.write_bytes(("\ufeff" * bom + (text.upper() if upper else text)).encode())
        read = read_cfg(path)
        assert (describe(read.network), read.info) == (describe(clean.network), clean.info)

    check()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[maxpool]", "[avgpool]", r":11: \[avgpool\] is not a supported"),
        ("pad=1", "pad=1\nsway=1", ":10: .*unknown key sway"),
        ("pad=1", "pad=1\ndilation=2", ":10: .*dilation=2"),
        ("leaky", "elu", ":10: .*elu"),
        ("filters=14", "filters=255", ":17: .*filters=14"),
        ("filters=8", "filters=many", ":6: .*many"),
        ("num=2", "num=3", ":18: .*6 anchor values"),
        ("[maxpool]\nsize=2\nstride=2", "[route]\nlayers=4", ":12: .*not an earlier layer"),
        ("width=64", "width=63", ":2: .*stride"),
        ("height=32", "height=32\nheight=64", ":4: .*twice"),
        ("classes=2", "classes=2\nnew_coords=1", ":21: .*logistic"),
    ],
)
def test_faults_name_their_line(tmp_path, old, new, message):
    (tmp_path / "a.cfg").write_text(CFG.replace(old, new))
    with pytest.raises(InputError, match=message):
        read_cfg(tmp_path / "a.cfg")


def test_the_cfg_decides_resizing_and_suppression(tmp_path):
    (path := tmp_path / "a.cfg").write_text(CFG)
    assert (read_cfg(path).info.resize, read_cfg(path).info.nms) == ("stretch", "greedy")
    path.write_text(CFG.replace("[net]", "[net]\nletter_box=1") + "nms_kind=diounms\nbeta_nms=0.7")
    info = read_cfg(path).info
    assert (info.resize, info.nms, info.nms_beta) == ("letterbox", "diou", 0.7)
