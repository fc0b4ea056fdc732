"""From raw output maps to boxes and probabilities: the reference that exports are held to."""

from functools import lru_cache

import torch
from torch import Tensor

from yolo_deploy.core.metadata import Head, Level
from yolo_deploy.core.tree import WordTree


def to_input(batch_bgr: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """uint8 BGR `[B, H, W, 3]` to RGB `[B, 3, H, W]` from 0 to 1, channels-last in memory."""
    return batch_bgr.flip(3).permute(0, 3, 1, 2).to(dtype).div_(255)


def by_anchor(raw: Tensor, level: Level) -> Tensor:
    """A view of a raw map as `[B, anchors, h, w, 5 + classes]`."""
    batch, _, height, width = raw.shape
    return raw.view(batch, len(level.anchors_wh), -1, height, width).permute(0, 1, 3, 4, 2)


def decode(raw_maps: list[Tensor], head: Head) -> Tensor:
    """float32 `[B, N, 5 + classes]`: centre and size in input pixels, objectness, classes.

    Rows run over level, anchor, y and x.
    """
    rows = []
    for raw, level in zip(raw_maps, head.levels, strict=True):
        logits = by_anchor(raw.float(), level)
        anchors = anchors_wh(level, raw.device)[:, None, None]
        boxes = decode_boxes(logits[..., :4], cells_xy(raw), anchors, level, head)
        objectness = logits[..., 4:5] if head.coding == "direct" else logits[..., 4:5].sigmoid()
        rows.append(
            torch.cat([boxes, objectness, _classes(logits[..., 5:], head)], 4).flatten(1, 3)
        )
    return torch.cat(rows, 1)


def decode_boxes(
    logits: Tensor, cells: Tensor, anchors: Tensor, level: Level, head: Head
) -> Tensor:
    """`[..., 4]` logits to centre and size in input pixels."""
    xy, wh = logits[..., :2], logits[..., 2:]
    if head.coding == "direct":
        wh = wh**2
    else:
        xy = xy.sigmoid() * level.scale_xy - (level.scale_xy - 1) / 2
        wh = wh.exp() if head.coding == "exp" else (2 * wh.sigmoid()) ** 2
    return torch.cat([(xy + cells) * level.stride, wh * anchors], -1)


def cells_xy(raw: Tensor) -> Tensor:
    """Each cell's column and row, `[h, w, 2]`."""
    ys, xs = (
        torch.arange(count, device=raw.device, dtype=torch.float32) for count in raw.shape[2:]
    )
    return torch.stack(torch.meshgrid(xs, ys, indexing="xy"), 2)


def anchors_wh(level: Level, device: torch.device) -> Tensor:
    # Filled on the device, because a CUDA graph cannot capture a copy from the host.
    values = [torch.full((), float(v), device=device) for pair in level.anchors_wh for v in pair]
    return torch.stack(values).view(-1, 2)


def tree_log_probabilities(logits: Tensor, parents: tuple[int, ...]) -> Tensor:
    """Each class's log-probability: a softmax among siblings, multiplied along its path."""
    groups, jumps = _tree_tables(parents, logits.device)
    index, totals = groups.expand_as(logits), torch.zeros_like(logits)
    peaks = totals.scatter_reduce(-1, index, logits.detach(), "amax", include_self=False)
    shifted = logits - peaks[..., groups]
    summed = shifted - totals.scatter_add(-1, index, shifted.exp())[..., groups].log()
    summed = torch.nn.functional.pad(summed, (0, 1))
    for jump in jumps:
        summed = summed + summed[..., jump]
    return summed[..., :-1]


@lru_cache(maxsize=8)
@torch.inference_mode(False)
def _tree_tables(parents: tuple[int, ...], device: torch.device) -> tuple[Tensor, list[Tensor]]:
    tree = WordTree(parents)
    jumps = [torch.as_tensor(jump, device=device) for jump in tree.jumps()]
    return torch.as_tensor(tree.groups, device=device), jumps


def _classes(logits: Tensor, head: Head) -> Tensor:
    if head.scoring == "sigmoid":
        return logits.sigmoid()
    if head.scoring == "softmax":
        return logits.softmax(-1)
    if head.scoring == "tree":
        return tree_log_probabilities(logits, head.parents).exp()
    return logits
