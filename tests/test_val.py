import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from yolo_deploy import Detections, Detector
from yolo_deploy.core import catalog
from yolo_deploy.data.datasets import open_dataset
from yolo_deploy.data.metrics import Truth, match
from yolo_deploy.data.scenes import write_scenes
from yolo_deploy.evaluation import evaluate, truths_for


def noisy_results(seed, pictures=12):
    rng, truths, found = np.random.default_rng(seed), [], []
    for _ in range(pictures):
        count = rng.integers(0, 8)
        corner = rng.uniform(0, 200, (count, 2))
        truth = Truth(
            np.c_[corner, corner + rng.uniform(30, 90, (count, 2))],
            rng.integers(0, 3, count),
            rng.random(count) < 0.15,
        )
        picks = rng.integers(0, count or 1, 2 * count)
        labels = np.where(
            rng.random(len(picks)) < 0.8, truth.class_ids[picks], rng.integers(0, 4, len(picks))
        )
        truths.append(truth)
        found.append(
            Detections(
                truth.xyxy[picks] + rng.normal(0, 4, (len(picks), 4)),
                rng.random(len(picks)),
                labels,
                "abcd",
                300,
                300,
            )
        )
    return truths, found


@pytest.mark.parametrize("seed", range(4))
def test_map_equals_pycocotools(seed):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    truths, found = noisy_results(seed)
    rows = [(at, *row) for at, truth in enumerate(truths) for row in zip(*truth, strict=True)]
    coco = COCO()
    coco.dataset = {
        "images": [{"id": at} for at in range(len(truths))],
        "categories": [{"id": at} for at in range(4)],
        "annotations": [
            {
                "id": number,
                "image_id": at,
                "category_id": c,
                "iscrowd": int(crowd),
                "area": 1,
                "bbox": [*box[:2], *box[2:] - box[:2]],
            }
            for number, (at, box, c, crowd) in enumerate(rows, 1)
        ],
    }
    coco.createIndex()
    theirs = COCOeval(
        coco, coco.loadRes([row for at, d in enumerate(found) for row in d.to_coco(at)]), "bbox"
    )
    theirs.evaluate(), theirs.accumulate(), theirs.summarize()
    ours = match(truths, found)
    assert [ours.map, ours.map50] == pytest.approx(theirs.stats[:2], abs=1e-9)


def test_weights_equal_leaving_pictures_out():
    truths, found = noisy_results(0)
    weighted = match(truths, found).mean(np.arange(12) % 2)
    assert weighted == pytest.approx(match(truths[1::2], found[1::2]).mean())
    assert match(truths, [result[:0] for result in found]).map == 0


def scored(cli, *arguments):
    cli("val", *arguments, "--json", "val.json")
    return json.loads(Path("val.json").read_text())


def test_yolov5n_scores_upstreams_map_in_fp32_and_fp16_and_more_with_tta(cli, data, yolov5n):
    common = yolov5n, "--data", data / "coco-val", "--runtime", "onnxruntime", "--device", "cpu"
    plain = scored(cli, *common)
    assert (plain["images"], plain["map"], plain["map50"]) == (
        269,
        pytest.approx(0.306, abs=0.002),
        pytest.approx(0.485, abs=0.003),
    )
    assert scored(cli, *common, "--precision", "fp16")["map"] == pytest.approx(
        plain["map"], abs=0.002
    )
    assert scored(cli, *common, "--tta")["map"] > plain["map"] + 0.003


def test_the_bundled_model_is_small_and_good_on_fresh_scenes(cli, tmp_path):
    fresh = write_scenes(tmp_path / "fresh", val=range(5000, 5100))
    results = [
        scored(cli, model, "--data", fresh)
        for model in (catalog.DEMO_CHECKPOINT, catalog.DEMO_GRAPH)
    ]
    assert results[0]["map50"] > 0.9
    assert results[0]["map"] == pytest.approx(results[1]["map"], abs=0.003)
    assert catalog.DEMO_CHECKPOINT.stat().st_size < 2e6


@pytest.mark.parametrize(
    ("name", "target"), [("a.onnx", "precision"), ("a.safetensors", "recall"), ("a.xml", "recall")]
)
def test_stored_thresholds_reach_their_target_when_deployed(cli, scenes_yaml, name, target):
    if name == "a.xml":
        cli("export", "--fmt", "openvino", "--out", name)
    else:
        shutil.copy(catalog.DEMO_GRAPH.with_suffix(Path(name).suffix), name)
    chosen = scored(cli, name, "--data", scenes_yaml, f"--target-{target}", "0.8", "--store")[
        "classes"
    ]
    dataset = open_dataset(scenes_yaml)
    samples = dataset.for_validation()
    with Detector(name) as detector:
        assert detector.info.thresholds == pytest.approx([entry["threshold"] for entry in chosen])
        matches = evaluate(
            detector, [s.path for s in samples], truths_for(dataset, samples, detector.names)
        ).matches
    for entry in chosen:
        found = matches.classes[entry["class_id"]]
        reached = found.hits[0].sum() / len(
            found.scores if target == "precision" else found.objects
        )
        assert 0.8 <= reached == pytest.approx(entry[target])


def test_a_model_of_other_classes_is_refused(cli, scenes_yaml):
    Path("names.txt").write_text("a\nb\nc\nd\ne\n")
    assert (
        "none of its classes"
        in cli("val", "demo", "--data", scenes_yaml, "--names", "names.txt", status=2).err
    )
