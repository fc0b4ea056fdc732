"""YOLO9000's WordTree (Redmon and Farhadi, 2017): classes arranged under parent classes."""

from collections.abc import Sequence

import numpy as np

from yolo_deploy.core.arrays import Array

CONFIDENT = 0.5


class WordTree:
    def __init__(self, parents: Sequence[int]) -> None:
        """`parents[i]` is below `i`, or -1 for a root."""
        self.parents = np.array(parents)
        _, self.groups = np.unique(self.parents, return_inverse=True)
        """`[classes]`: siblings share a number."""
        self.members = [np.flatnonzero(self.groups == g) for g in range(self.groups.max() + 1)]
        self.children = {int(self.parents[group[0]]): group for group in self.members}

    def jumps(self) -> list[Array]:
        """Each class's 1st, 2nd, 4th... ancestor, with `classes` standing for none.

        Adding a value to that of each of these ancestors in turn sums it along the whole path.
        """
        none = len(self.parents)
        jump = np.append(np.where(self.parents < 0, none, self.parents), none)
        jumps = []
        while (jump != none).any():
            jumps.append(jump)
            jump = jump[jump]
        return jumps

    def choose(self, scores: Array) -> Array:
        """Follow each row's best child down for as long as its probability stays above a half.

        `scores` `[N, classes]` are objectness times the product along each class's path.
        """
        chosen = np.empty(len(scores), np.int64)
        roots = self.children[-1]
        for index, row in enumerate(scores):
            # The roots' probabilities sum to one, so their scores sum to the objectness.
            floor, node = CONFIDENT * row[roots].sum(), int(roots[row[roots].argmax()])
            while (below := self.children.get(node)) is not None and row[below].max() > floor:
                node = int(below[row[below].argmax()])
            chosen[index] = node
        return chosen
