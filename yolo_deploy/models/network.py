"""A detector as a list of layers, and the model that pairs it with its description."""

from dataclasses import dataclass

from torch import Tensor, nn

from yolo_deploy.core.metadata import Head, ModelInfo

IMAGE = -1
"""The index that stands for the network's input."""


class Network(nn.Module):
    """`layers[i]` reads the results of the layers `inputs[i]`; `outputs` name the raw maps."""

    def __init__(self, layers: nn.ModuleList, inputs: list[list[int]], outputs: list[int]) -> None:
        super().__init__()
        self.layers, self.inputs, self.outputs = layers, inputs, outputs
        self._last_use = {source: at for at, sources in enumerate(inputs) for source in sources}
        self._last_use |= dict.fromkeys(outputs, len(layers))

    def forward(self, images: Tensor) -> list[Tensor]:
        """RGB `[B, 3, H, W]`, 0 to 1, to a `[B, anchors * (5 + classes), h, w]` a level."""
        results = {IMAGE: images}
        for at, (layer, sources) in enumerate(zip(self.layers, self.inputs, strict=True)):
            results[at] = layer(*(results[source] for source in sources))
            for source in set(sources):
                if self._last_use[source] == at:
                    del results[source]
        return [results[index] for index in self.outputs]


class Assembler:
    """Collects layers into a `Network`, keeping track of each one's channels and stride."""

    def __init__(self) -> None:
        self.layers: list[nn.Module] = []
        self.inputs: list[list[int]] = []
        self.channels = {IMAGE: 3}
        self.strides = {IMAGE: 1.0}

    @property
    def last(self) -> int:
        return len(self.layers) - 1

    def add(self, layer: nn.Module, channels: int, *sources: int, stride: float = 1) -> int:
        """Append a layer that reads `sources`, by default the layer before; return its index."""
        sources = sources or (self.last,)
        self.layers.append(layer)
        self.inputs.append(list(sources))
        self.channels[self.last] = channels
        self.strides[self.last] = self.strides[sources[0]] * stride
        return self.last

    def upsample(self, factor: int = 2) -> int:
        layer = nn.Upsample(scale_factor=factor)
        return self.add(layer, self.channels[self.last], stride=1 / factor)

    def network(self, outputs: list[int]) -> Network:
        return Network(nn.ModuleList(self.layers), self.inputs, outputs)


@dataclass(frozen=True)
class Model:
    network: Network
    info: ModelInfo

    @property
    def head(self) -> Head:
        assert self.info.head is not None
        return self.info.head

    @property
    def parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.network.parameters())
