"""Which convolutions run as one launch, handing their results on in registers."""

from collections.abc import Iterable
from typing import NamedTuple

from yolo_deploy.graph.layers import Conv, Layers, Pool
from yolo_deploy.runtimes.fused.stem import can_widen

MOST_FILTERS = 128
"""A program of a chain holds every filter of its cells; beyond this, registers run out."""


class Link(NamedTuple):
    conv: Conv
    carried: int
    """How many of its first input channels are the previous link's first output."""
    stored: bool
    """Whether its first output is needed in memory."""


def group(layers: Layers, most_filters: int) -> list[list[Link] | Pool]:
    groups: list[list[Link] | Pool] = []
    for step in layers.steps:
        chain = groups[-1] if groups else None
        if isinstance(step, Pool):
            groups.append(step)
        elif isinstance(chain, list) and _follows(layers, chain, step, most_filters):
            name, channels = chain[-1].conv.outputs[0]
            others = (other for other in layers.steps if other is not step)
            read = [held for other in others for held in layers.read(other)]
            stored = _overlaps(layers, name, [*read, *layers.features])
            chain[-1] = chain[-1]._replace(stored=stored)
            chain.append(Link(step, channels, True))
        else:
            groups.append([Link(step, 0, True)])
    return groups


def _follows(layers: Layers, chain: list[Link], conv: Conv, most_filters: int) -> bool:
    last = chain[-1].conv
    carried, channels = last.outputs[0]
    written = [name for link in chain for name, _ in link.conv.outputs]
    return (
        (*conv.weight.shape[2:], conv.stride) == (1, 1, 1)
        and max(len(last.weight), len(conv.weight)) <= most_filters
        and not can_widen(layers, last)
        and conv.source not in layers.coarse
        and layers.root(conv.source) == layers.root(carried)
        and layers.channels[conv.source] >= channels
        and layers.scales.get(conv.source) == layers.scales.get(carried)
        # What this launch writes is not in memory until it ends.
        and not _overlaps(layers, conv.source, (name for name in written if name != carried))
        and not (conv.residual and _overlaps(layers, conv.residual, written))
    )


def _overlaps(layers: Layers, name: str, others: Iterable[str]) -> bool:
    root, start = layers.root(name)
    for other in others:
        home, offset = layers.root(other)
        if home == root and -layers.channels[other] < offset - start < layers.channels[name]:
            return True
    return False
