"""What the sections of a Darknet cfg mean.

Anything that could change the output is understood, or refused with its line.
"""

from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from typing import Any

from torch import nn

from yolo_deploy.core.errors import InputError
from yolo_deploy.core.files import read_text
from yolo_deploy.models.blocks import ConvBlock
from yolo_deploy.models.darknet.builder import ACTIVATIONS, Darknet
from yolo_deploy.models.darknet.sections import Section, read_sections
from yolo_deploy.models.network import Model

# Keys that only Darknet's own trainer and scorer read.
_TRAINING_KEYS = frozenset(
    """absolute angle adversarial_lr aspect attention batch bias_match blur burn_in class_scale
    cls_normalizer coord_scale counters_per_class cutmix decay delta_normalizer dropblock
    dropblock_size dropblock_size_abs dynamic_minibatch ema_alpha exposure flip focal_loss gamma
    gaussian_noise hue ignore_thresh iou_loss iou_normalizer iou_thresh iou_thresh_kind jitter
    label_smooth_eps learning_rate loss_scale map max max_batches max_chart_loss max_crop max_delta
    min_crop mixup momentum mosaic mosaic_bound noobject_scale obj_normalizer object_scale
    objectness_smooth onlyforward optimized_memory policy power random rescore resize resize_step
    saturation scales sgdr_cycle sgdr_mult show_details step steps stopbackward subdivisions thresh
    train_only_bn truth_thresh use_cuda_graph weights_reject_freq beta_nms dont_update
    burnin_update adam b1 b2 eps""".split()  # noqa: SIM905
)


def read_cfg(path: Path) -> Model:
    """The untrained model that a cfg describes."""
    sections = read_sections(path)
    if not sections or sections[0].kind not in ("net", "network"):
        raise InputError(f"{path}: a Darknet cfg starts with a [net] section")
    reader = _Reader(sections[0])
    for section in sections[1:]:
        reader.add(section)
    return reader.finish(sections[0])


def read_tree(path: Path) -> tuple[int, ...]:
    """Each class's parent, from lines of a name and the parent's position."""
    parents: list[int] = []
    closed: set[int] = set()
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if not (words := line.split()):
            continue
        numeric = len(words) > 1 and words[-1].removeprefix("-").isdecimal()
        if not numeric or not -1 <= (parent := int(words[-1])) < len(parents):
            raise InputError(
                f"{path}:{number}: expected a name and an earlier class's number or -1"
            )
        if parents and parent != parents[-1]:
            closed.add(parents[-1])
        if parent in closed:
            raise InputError(f"{path}:{number}: the children of {parent} must stand together")
        parents.append(parent)
    return tuple(parents)


class _Reader:
    def __init__(self, section: Section) -> None:
        section.only(channels=3)
        self.net = Darknet(section.count("width"), section.count("height"))
        self.results: list[int] = []
        """For each section so far, the layer that holds its result."""
        self.head: dict[str, Any] = {}
        self.info: dict[str, Any] = {}
        self.classes, self.family = 0, ""
        if section.get("letter_box", int, 0):
            self.info["resize"] = "letterbox"
        section.refuse_unread(_TRAINING_KEYS)

    def add(self, section: Section) -> None:
        steps: dict[str, Callable[[Section], object]] = {
            "convolutional": self._convolutional,
            "conv": self._convolutional,
            "maxpool": self._maxpool,
            "route": self._route,
            "local": self._local,
            "connected": self._connected,
            "detection": self._detection,
            "region": self._region,
            "yolo": self._yolo,
            "upsample": lambda s: self.net.upsample(s.count("stride", 2)),
            "reorg": lambda s: self.net.reorg(s.count("stride", 1)),
            "dropout": lambda s: self.net.dropout(s.get("probability", float, 0.5)),
            "sam": self._sam,
            "shortcut": lambda s: self.net.shortcut(
                self._earlier(s, "from", s.get("from", int)),
                s.choice("activation", ACTIVATIONS, "linear"),
            ),
        }
        if section.kind not in steps:
            raise section.error("is not a supported section")
        try:
            steps[section.kind](section)
        except InputError:
            raise
        except ValueError as error:
            raise section.error(str(error)) from None
        section.refuse_unread(_TRAINING_KEYS)
        self.results.append(self.net.at)

    def finish(self, first: Section) -> Model:
        if not self.family:
            raise InputError(f"{first.path}: no [yolo], [region] or [detection] section")
        try:
            return self.net.finish(self.family, self.classes, self.head, **self.info)
        except InputError as error:
            raise first.error(str(error), "width") from None

    def _earlier(self, section: Section, key: str, index: int) -> int:
        if not -len(self.results) <= index < len(self.results):
            raise section.error(f"{key}={index} is not an earlier layer", key)
        return self.results[index]

    def _convolutional(self, section: Section) -> None:
        size = section.count("size", 1)
        padding = section.get("padding", int, 0)
        if size % 2 == 0 or not (section.get("pad", int, 0) or padding == size // 2):
            raise section.error("is supported with an odd size and pad=1 only", "pad")
        section.only(dilation=1, binary=0, xnor=0, antialiasing=0)
        self.net.conv(
            section.count("filters", 1),
            size,
            section.count("stride", 1),
            section.choice("activation", ACTIVATIONS, "logistic"),
            norm=bool(section.get("batch_normalize", int, 0)),
            groups=section.count("groups", 1),
        )

    def _maxpool(self, section: Section) -> None:
        stride = section.count("stride", 1)
        size = section.count("size", stride)
        section.only(padding=size - 1, maxpool_depth=0, antialiasing=0)
        self.net.maxpool(size, stride)

    def _route(self, section: Section) -> None:
        sources = [self._earlier(section, "layers", i) for i in section.several("layers", int)]
        parts, index = section.count("groups", 1), section.get("group_id", int, 0)
        if not 0 <= index < parts:
            raise section.error(f"group_id={index} is not one of {parts} groups", "group_id")
        for at, source in enumerate(sources if parts > 1 else ()):
            self.net.route(source)
            sources[at] = self.net.part(index, parts)
        self.net.route(*sources)

    def _sam(self, section: Section) -> None:
        section.choice("activation", ["linear"], "linear")
        self.net.attention(self._earlier(section, "from", section.get("from", int)))

    def _local(self, section: Section) -> None:
        if (section.count("size", 1), section.get("pad", int, 0)) != (3, 1):
            raise section.error("is supported with size=3 and pad=1 only", "size")
        section.only(stride=1)
        activation = section.choice("activation", ACTIVATIONS, "logistic")
        self.net.local(section.count("filters", 1), activation)

    def _connected(self, section: Section) -> None:
        section.only(batch_normalize=0)
        activation = section.choice("activation", ACTIVATIONS, "logistic")
        self.net.connected(section.count("output", 1), activation)

    def _detection(self, section: Section) -> None:
        if (section.get("coords", int, 1), section.get("sqrt", int, 0)) != (4, 1):
            raise section.error("is supported with coords=4 and sqrt=1 only", "sqrt")
        scoring = "softmax" if section.get("softmax", int, 0) else "direct"
        self._agree(section, "yolov1", coding="direct", scoring=scoring)
        self.net.grid(section.count("side", 7), section.count("num", 1), self.classes)

    def _region(self, section: Section) -> None:
        section.only(coords=4, background=0)
        if not section.get("softmax", int, 0):
            raise section.error("needs softmax=1: Darknet's forks disagree without it", "softmax")
        if tree := section.get("tree", str, ""):
            given = section.path.parent / tree
            beside = section.path.with_name(PureWindowsPath(tree).name)
            if not given.is_file() and not beside.is_file():
                raise section.error(f"needs its tree file; put it at {beside}", "tree")
            parents = read_tree(given if given.is_file() else beside)
            self._agree(section, "yolo9000", coding="exp", scoring="tree", parents=parents)
            if len(parents) != self.classes:
                raise section.error(f"has {self.classes} classes, its tree {len(parents)}", "tree")
        else:
            self._agree(section, "yolov2", coding="exp", scoring="softmax")
        anchors = [(w * self.net.stride, h * self.net.stride) for w, h in _anchors(section)]
        self.net.output(self.classes, anchors, ignore_iou=section.get("thresh", float, 0.5))

    def _yolo(self, section: Section) -> None:
        anchors = _anchors(section)
        mask = section.several("mask", int, list(range(len(anchors))))
        if not all(0 <= index < len(anchors) for index in mask):
            raise section.error(f"mask goes beyond the {len(anchors)} anchors", "mask")
        squared = bool(section.get("new_coords", int, 0))
        if squared:  # Our decoder applies the sigmoid, which this cfg leaves to the layer before.
            last = self.net.net.layers[self.net.at]
            if not isinstance(last, ConvBlock) or not isinstance(last.act, nn.Sigmoid):
                raise section.error("new_coords=1 needs activation=logistic before", "new_coords")
            last.act = nn.Identity()
        nms = section.choice("nms_kind", ("default", "greedynms", "diounms"), "default")
        if nms == "diounms":
            self.info |= {"nms": "diou", "nms_beta": section.get("beta_nms", float, 0.6)}
        modern = squared or {"scale_x_y", "iou_loss"} & section.values.keys()
        family = self.family or ("yolov4" if modern else "yolov3")
        self._agree(section, family, coding="squared" if squared else "exp")
        scale_xy = section.get("scale_x_y", float, 1.0)
        ignore_iou = section.get("ignore_thresh", float, 0.5)
        self.net.output(self.classes, [anchors[i] for i in mask], scale_xy, ignore_iou)

    def _agree(self, section: Section, family: str, **head: Any) -> None:
        classes = section.count("classes", 20)
        if self.family and (classes, head) != (self.classes, self.head):
            raise section.error("differs from the first output in its classes or box coding")
        self.family, self.classes, self.head = family, classes, head


def _anchors(section: Section) -> list[tuple[float, float]]:
    values, count = section.several("anchors", float), section.count("num", 1)
    if len(values) != 2 * count:
        raise section.error(f"num={count} needs {2 * count} anchor values", "anchors")
    return list(zip(values[::2], values[1::2], strict=True))
