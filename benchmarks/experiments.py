"""Focus against the 6x6 convolution, and SPP against SPPF: are they equal, and which is faster?"""

from functools import partial

import torch
from torch import nn

from benchmarks.common import Row, record
from yolo_deploy.core.timing import race
from yolo_deploy.models.blocks import SPP, Focus
from yolo_deploy.models.fuse import focus_as_conv
from yolo_deploy.models.yolov5 import conv, sppf


@torch.inference_mode()
def compare(title: str, old: nn.Module, new: nn.Module, x: torch.Tensor) -> Row:
    difference = (old.eval()(x) - new.eval()(x)).abs().max().item()
    before, after = race({"old": partial(old, x), "new": partial(new, x)}, 4).values()
    return {
        "yolov5s in PyTorch": title,
        "Largest difference": f"{difference:.1g}",
        "Before ms": round(before.p50, 1),
        "After ms": round(after.p50, 1),
    }


if __name__ == "__main__":
    torch.manual_seed(0)
    focus, fast = Focus(conv(12, 32, 3)), sppf(512)
    slow = SPP(
        fast.reduce,
        nn.ModuleList(nn.MaxPool2d(size, 1, size // 2) for size in (5, 9, 13)),
        fast.merge,
    )
    rows = [
        compare(
            "Focus to a 6x6 convolution", focus, focus_as_conv(focus), torch.rand(1, 3, 640, 640)
        ),
        compare("SPP to SPPF", slow, fast, torch.rand(1, 512, 20, 20)),
    ]
    record("experiments", rows)
