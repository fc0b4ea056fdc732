import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from yolo_deploy import CheckError
from yolo_deploy.core.boxes import corners, iou
from yolo_deploy.core.candidates import Candidates, from_lists, from_rows
from yolo_deploy.core.postprocess import MAX_CANDIDATES, Selection
from yolo_deploy.core.seams import merge_tiles


def crowd(seed, count, classes=3):
    rng = np.random.default_rng(seed)
    boxes = corners(np.c_[rng.uniform(0, 300, (count, 2)), rng.uniform(20, 90, (count, 2))])
    return Candidates(boxes.astype(np.float32), rng.random((count, classes), np.float32))


def rules(classes=3, conf=0.1, iou=0.45, max_det=1000, **others):
    return Selection(np.full(classes, conf, np.float32), iou, max_det, **others)


@given(
    st.integers(0, 10**6),
    st.sampled_from([1, 2, 40, 700, 900, 1500]),
    st.sampled_from([0.2, 0.45, 0.7]),
    st.booleans(),
    st.sampled_from([5, 1000]),
)
def test_greedy_equals_the_textbook_loop(seed, count, overlap, agnostic, max_det):
    found = crowd(seed, count)
    boxes, scores, _, _ = rules(iou=overlap, agnostic=agnostic, max_det=max_det)(found)
    groups = found.scores.argmax(1) * (not agnostic)
    overlaps = iou(found.xyxy, found.xyxy)
    kept = []
    for at in np.argsort(-found.scores.max(1), kind="stable"):
        rivals = overlaps[at, kept][groups[kept] == groups[at]]
        if found.scores[at].max() > 0.1 and len(kept) < max_det and not (rivals > overlap).any():
            kept.append(at)
    assert np.array_equal(boxes, found.xyxy[kept])
    assert np.array_equal(scores, found.scores.max(1)[kept])


@given(st.integers(0, 10**6), st.integers(1, 400))
def test_several_labels_equal_one_pass_for_each_class(seed, count):
    found = crowd(seed, count)
    boxes, _, class_ids, _ = rules(multi_label=True)(found)
    for index in range(3):
        alone = rules(1)(Candidates(found.xyxy, found.scores[:, index : index + 1]))[0]
        assert np.array_equal(boxes[class_ids == index], alone)


def test_a_long_chain_keeps_every_other_box():
    left = np.arange(900, dtype=np.float32)[:, None] * 3
    chain = Candidates(left * [1, 0, 1, 0] + [0, 0, 10, 10], np.linspace(0.9, 0.2, 900)[:, None])
    assert np.array_equal(rules(1)(chain)[0], chain.xyxy[::2])


PAIR = Candidates(np.float32([[0, 0, 10, 10], [3.5, 0, 13.5, 10]]), np.float32([[0.9], [0.8]]))


def test_diou_spares_a_box_whose_centre_is_apart():
    # IoU is 65/135 = 0.481; the penalty is 3.5^2 / (13.5^2 + 10^2) = 0.043.
    assert len(rules(1)(PAIR)[0]) == 1
    assert len(rules(1, method="diou")(PAIR)[0]) == 2
    assert len(rules(1, iou=0.43, method="diou")(PAIR)[0]) == 1


def test_soft_nms_lowers_the_score():
    lowered = 0.8 * np.exp(-((65 / 135) ** 2) / 0.5)
    assert rules(1, method="soft")(PAIR)[1] == pytest.approx([0.9, lowered])
    assert len(rules(1, conf=0.6, method="soft")(PAIR)[0]) == 1


def test_nothing_found_keeps_shapes():
    boxes, scores, class_ids, dropped = rules()(from_rows(np.zeros((9, 8), np.float32), 0.1))
    assert (boxes.shape, scores.shape, class_ids.shape, dropped) == ((0, 4), (0,), (0,), 0)


def test_overflow_keeps_the_best_and_is_reported():
    count = MAX_CANDIDATES + 7
    same = Candidates(
        np.tile(np.float32([0, 0, 9, 9]), (count, 1)), np.linspace(0.2, 0.9, count)[:, None]
    )
    _, scores, _, dropped = rules(1)(same)
    assert (scores.tolist(), dropped) == ([0.9], 7)
    assert from_lists(np.ones((1, 4, 6), np.float32), [10], 0.5)[0].dropped == 6


@pytest.mark.parametrize("column", [0, 4, 5])
def test_nan_is_an_error_and_not_an_empty_scene(column):
    rows = np.ones((2, 6), np.float32)
    rows[1, column] = np.nan
    with pytest.raises(CheckError, match="NaN"):
        from_rows(rows, 0.25)


REGIONS = [(0, 0, 1000, 600), (0, 0, 600, 600), (400, 0, 1000, 600)]


def merged(*per_region):
    parts = [
        (np.float32(boxes).reshape(-1, 4), np.full(len(boxes), 0.8), np.zeros(len(boxes), int))
        for boxes in per_region
    ]
    return merge_tiles(parts, REGIONS, 0.45, agnostic=False)[0]


def test_a_cut_box_gives_way_to_the_whole_one():
    assert merged([], [[560, 10, 600, 90]], [[560, 10, 700, 90]]).tolist() == [[560, 10, 700, 90]]


def test_pieces_of_an_object_wider_than_the_overlap_are_joined():
    assert merged([], [[100, 10, 600, 90]], [[400, 12, 900, 90]]).tolist() == [[100, 10, 900, 90]]


def test_neighbours_on_a_seam_stay_apart():
    boxes = merged([], [[100, 10, 600, 90]], [[400, 200, 900, 290]])
    assert len(boxes) == 2
    assert iou(boxes[:1], boxes[1:]) == 0


@given(st.lists(st.integers(0, 12), min_size=1, max_size=5), st.booleans(), st.integers(0, 99))
def test_a_gpus_lists_give_what_each_would_alone(counts, ranked, seed):
    random = np.random.default_rng(seed)
    lists, ranks = random.random((len(counts), 9, 8), np.float32), random.random((len(counts), 9))
    lists[np.arange(9) >= np.array(counts)[:, None]] = np.nan  # Never written.
    results = from_lists(lists, counts, 0.3, ranks if ranked else None)
    for found, rows, order, count in zip(results, lists, ranks, counts, strict=True):
        wanted = from_rows(rows[order[:count].argsort()] if ranked else rows[:count], 0.3)
        assert np.array_equal(found.xyxy, wanted.xyxy)
        assert np.array_equal(found.scores, wanted.scores)
        assert found.dropped == max(0, count - 9)
