"""3x3 convolutions with fewer multiplications (Lavin and Gray, 2016).

A direct kernel runs at the processor's peak, so only doing less is faster. A tile of the input
and the filter are both evaluated at a few points, multiplied there, and interpolated back.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from yolo_deploy.core.arrays import Array

_POINTS = (0, 1, -1, 2, -2)


class Tiling(NamedTuple):
    """`side` results in a row are `outputs @ ((filters @ taps) * (inputs @ cells))`."""

    side: int
    stride: int

    @property
    def points(self) -> int:
        """The products in a row; also the cells that a row of the tile reads."""
        return (self.side - 1) * self.stride + 3

    @property
    def inputs(self) -> Array:
        return self._matrices()[0]

    @property
    def filters(self) -> Array:
        return self._matrices()[1]

    @property
    def outputs(self) -> Array:
        return self._matrices()[2]

    def _matrices(self) -> tuple[Array, Array, Array]:
        if self.stride == 1:
            return _toom_cook(self.side, 3)
        # The outer taps are a filter of two on the even cells; the middle one reads the odd cells.
        inputs, filters = np.zeros((self.points, self.points)), np.zeros((self.points, 3))
        even, plain = self.side + 1, np.eye(self.side)
        inputs[:even, ::2], filters[:even, ::2], outputs = _toom_cook(self.side, 2)
        inputs[even:, 1::2], filters[even:, 1] = plain, 1
        return inputs, filters, np.hstack([outputs, plain])


@cache
def _toom_cook(results: int, taps: int) -> tuple[Array, Array, Array]:
    points = np.array(_POINTS[: results + taps - 2], np.float64)

    def evaluation(terms: int) -> Any:
        """Of a polynomial at each point and at infinity."""
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    # The interpolation's denominators go into the filters, which are transformed only once.
    denominators = [np.prod(point - points[points != point]) for point in points]
    scales = np.array([*denominators, 1])[:, None]
    inputs = np.rint(np.linalg.inv(evaluation(len(points) + 1)).T * scales)
    return inputs, evaluation(taps) / scales, evaluation(results).T
