"""The result of detecting objects in one picture."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from yolo_deploy.core.arrays import Array
from yolo_deploy.core.drawing import draw_boxes
from yolo_deploy.core.errors import InputError
from yolo_deploy.core.images import ImageLike, as_bgr


@dataclass(frozen=True, eq=False)
class Detections:
    """Boxes in the picture's own pixels, best score first. The caller owns the arrays."""

    xyxy: Array
    """float32 `[N, 4]`: left, top, right, bottom."""
    scores: Array
    """float32 `[N]`."""
    class_ids: Array
    """int64 `[N]`."""
    names: Sequence[str] = field(repr=False)
    """The label of every class that the model knows."""
    width: int
    height: int
    dropped: int = 0
    """Candidates above the threshold that a size limit kept out of suppression."""

    def __post_init__(self) -> None:
        count = len(self.scores)
        if self.xyxy.shape != (count, 4) or self.class_ids.shape != (count,):
            raise InputError(
                f"{count} scores need boxes of shape ({count}, 4) and {count} class ids, "
                f"got {self.xyxy.shape} and {self.class_ids.shape}"
            )

    @property
    def labels(self) -> list[str]:
        return [self.names[index] for index in self.class_ids.tolist()]

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: int | slice | Sequence[int] | Array) -> "Detections":
        """The detections picked by a boolean mask, a slice, or one or more positions."""
        rows = np.atleast_1d(np.arange(len(self))[index])
        return replace(
            self, xyxy=self.xyxy[rows], scores=self.scores[rows], class_ids=self.class_ids[rows]
        )

    def to_dicts(self) -> list[dict[str, Any]]:
        """Plain values for JSON: `xyxy`, `score`, `class_id` and `label`."""
        boxes = self.xyxy.astype(float).round(2).tolist()
        scores = self.scores.astype(float).round(5).tolist()
        return [
            {"xyxy": box, "score": score, "class_id": index, "label": self.names[index]}
            for box, score, index in zip(boxes, scores, self.class_ids.tolist(), strict=True)
        ]

    def to_coco(
        self, image_id: int, category_ids: Sequence[int] | None = None
    ) -> list[dict[str, Any]]:
        """COCO results. `category_ids[class_id]` is the data set's id; by default the class id."""
        return [
            {
                "image_id": image_id,
                "category_id": index if category_ids is None else category_ids[index],
                "bbox": [x1, y1, x2 - x1, y2 - y1],
                "score": score,
            }
            for (x1, y1, x2, y2), score, index in self._rows()
        ]

    def to_yolo(self, scores: bool = False) -> str:
        """The text of a YOLO label file: class, then centre and size from 0 to 1."""
        lines = []
        for (x1, y1, x2, y2), score, index in self._rows():
            values = [(x1 + x2) / 2 / self.width, (y1 + y2) / 2 / self.height]
            values += [(x2 - x1) / self.width, (y2 - y1) / self.height] + [score] * scores
            lines.append(" ".join([str(index), *(f"{value:.6f}" for value in values)]) + "\n")
        return "".join(lines)

    def to_csv(self, header: bool = True) -> str:
        """CSV in which no label is run as a formula by a spreadsheet."""
        text = io.StringIO()
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        if header:
            writer.writerow(["x1", "y1", "x2", "y2", "score", "class_id", "label"])
        for row in self.to_dicts():
            label = row["label"]
            if label.lstrip().startswith(("=", "+", "-", "@")) or label.startswith(("\t", "\r")):
                label = "'" + label
            writer.writerow([*row["xyxy"], row["score"], row["class_id"], label])
        return text.getvalue()

    def to_supervision(self) -> Any:
        """A `supervision.Detections`, for its trackers and zones. Needs that package."""
        import supervision

        return supervision.Detections(
            xyxy=self.xyxy.copy(),
            confidence=self.scores.copy(),
            class_id=self.class_ids.copy(),
            data={"class_name": np.array(self.labels, dtype=str)},
        )

    def draw(self, image: ImageLike) -> Array:
        """A BGR copy of the picture with the boxes and labels on it."""
        captions = [f"{self.names[index]} {score:.2f}" for _, score, index in self._rows()]
        return draw_boxes(as_bgr(image).copy(), self.xyxy, self.class_ids, captions)

    def _rows(self) -> list[tuple[list[float], float, int]]:
        columns = self.xyxy.tolist(), self.scores.tolist(), self.class_ids.tolist()
        return list(zip(*columns, strict=True))
