"""Pictures in, detections out: the one path around every runtime."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from yolo_deploy.core.boxes import clip
from yolo_deploy.core.candidates import Candidates
from yolo_deploy.core.detections import Detections
from yolo_deploy.core.device_frames import DeviceFrame
from yolo_deploy.core.errors import InputError
from yolo_deploy.core.geometry import next_power_of_two
from yolo_deploy.core.images import as_bgr
from yolo_deploy.core.parallel import chunks, ordered_map
from yolo_deploy.core.postprocess import Selection
from yolo_deploy.core.seams import merge_tiles
from yolo_deploy.core.views import View, Viewer
from yolo_deploy.runtimes.base import Runtime

T = TypeVar("T")
R = TypeVar("R")


class Job(NamedTuple):
    frame: Any
    view: View


class Pipeline:
    def __init__(
        self, runtime: Runtime, viewer: Viewer, selection: Selection, labels: Sequence[str]
    ) -> None:
        self.runtime, self.viewer, self.selection, self.labels = runtime, viewer, selection, labels
        self._helpers = ThreadPoolExecutor(runtime.request.threads, "yolo-deploy-helper")

    def __call__(self, images: Sequence[Any], crowded: bool = False) -> list[Detections]:
        decoded = all(isinstance(image, np.ndarray | DeviceFrame) for image in images)
        frames = self._each(self._frame, images, parallel=not decoded)
        regions = [self.viewer((frame.shape[1], frame.shape[0])) for frame in frames]
        jobs = [
            Job(frame, view)
            for frame, parts in zip(frames, regions, strict=True)
            for views in parts
            for view in views
        ]
        found = self._candidates(jobs, crowded)
        return [
            self.finish(parts, [[next(found) for _ in views] for views in parts])
            for parts in regions
        ]

    def batches(self, jobs: Sequence[Job]) -> list[list[int]]:
        """Only views of one padded size share a batch, so none depends on its batch-mates."""
        groups: dict[object, list[int]] = defaultdict(list)
        for at, job in enumerate(jobs):
            groups[job.view.placement.padded_wh, isinstance(job.frame, np.ndarray)].append(at)
        return [part for group in groups.values() for part in chunks(group, self.runtime.batch)]

    def fill(self, jobs: Sequence[Job], parallel: bool = True) -> Any:
        batch = self.runtime.allocate((len(jobs), *jobs[0].view.placement.padded_wh[::-1], 3))
        self._each(
            lambda at: jobs[at].view.fill(jobs[at].frame, batch[at]), range(len(jobs)), parallel
        )
        return batch

    def finish(self, regions: list[list[View]], found: list[list[Candidates]]) -> Detections:
        results = [self.selection(_joined(*pair)) for pair in zip(regions, found, strict=True)]
        boxes, scores, class_ids, _ = results[0]
        if len(regions) > 1:
            extents = [views[0].region_xyxy for views in regions]
            rules = self.selection
            merged = merge_tiles([part[:3] for part in results], extents, rules.iou, rules.agnostic)
            boxes, scores, class_ids = (column[: rules.max_det] for column in merged)
        size_wh, dropped = regions[0][0].placement.source_wh, sum(part[3] for part in results)
        return Detections(clip(boxes, size_wh), scores, class_ids, self.labels, *size_wh, dropped)

    def close(self) -> None:
        self._helpers.shutdown()

    def _frame(self, image: Any) -> Any:
        if not isinstance(image, DeviceFrame):
            return as_bgr(image)
        if self.viewer.tta or self.viewer.tile_wh:
            raise InputError("tiling and test-time augmentation take frames in host memory only")
        return image

    def _candidates(self, jobs: list[Job], crowded: bool) -> Iterator[Candidates]:
        """Each job's, in order, as soon as its batch has run."""
        runtime, batches, conf = self.runtime, self.batches(jobs), self.selection.floor
        staggered = not crowded and len(jobs) >= runtime.halved_from
        if staggered:
            batches = [part for batch in batches for part in _halves(batch, runtime.halved_from)]
        many = runtime.workers > 1 and len(batches) > max(3, runtime.workers)
        spread = many and not (crowded or staggered)

        def prepare(batch: list[int]) -> Callable[[], list[Candidates]]:
            members = [jobs[at] for at in batch]
            if isinstance(members[0].frame, np.ndarray):
                filled = self.fill(members, not spread)
                return partial(runtime.run, filled, conf, crowded or spread or staggered)
            placements = [job.view.placement for job in members]
            return partial(runtime.run_on_gpu, [job.frame for job in members], placements, conf)

        if staggered:  # This thread resizes the next batch, then selects from the previous one.
            results = ordered_map(lambda run: run(), map(prepare, batches), self._helpers, 2)
        else:
            results = iter(self._each(lambda batch: prepare(batch)(), batches, spread))
        found: dict[int, Candidates] = {}
        finished = zip(batches, results, strict=True)
        for at in range(len(jobs)):
            while at not in found:
                found.update(zip(*next(finished), strict=True))
            yield found.pop(at)

    def _each(self, work: Callable[[T], R], items: Sequence[T], parallel: bool) -> list[R]:
        return list((self._helpers.map if parallel and len(items) > 1 else map)(work, items))


def _halves(batch: list[int], least: int) -> Iterator[list[int]]:
    """Cut at a power of two, to which a GPU's batches are rounded up."""
    whole = next_power_of_two(len(batch))
    return chunks(batch, whole // 2 if len(batch) >= least else whole)


def _joined(views: list[View], found: list[Candidates]) -> Candidates:
    """The candidates of all the views of one region, in the picture's pixels."""
    boxes = [view.to_picture(part.xyxy) for view, part in zip(views, found, strict=True)]
    if len(found) == 1:
        return Candidates(boxes[0], found[0].scores, found[0].class_ids, found[0].dropped)
    scores = np.concatenate([part.scores for part in found])
    return Candidates(np.concatenate(boxes), scores, dropped=sum(part.dropped for part in found))
