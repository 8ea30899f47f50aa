"""The rows that a likelihood is summed over, and the sums that come back."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from thetahat.arrays import Floats, Numbers
from thetahat.design.matrix import Index, Matrix
from thetahat.graph import Node
from thetahat.symbolic.likelihood import LEFT, RIGHT, UPPER
from thetahat.symbolic.unknowns import RESPONSE


@dataclass(frozen=True)
class Rows:
    size: int
    columns: Mapping[Node, Numbers]  # by the variable that stands for each in a row's graph
    matrices: Mapping[str, Matrix]  # of each parameter with a formula, in the working basis
    weights: Floats | None = None  # all above zero

    @cached_property
    def total_weight(self) -> float:
        return float(self.size if self.weights is None else self.weights.sum())

    @cached_property
    def censored(self) -> Mapping[str, int]:
        """How many rows are censored in each way."""
        columns = self.columns
        wide = columns[UPPER] != columns[RESPONSE] if UPPER in columns else 0
        flags = {"right": columns.get(RIGHT, 0), "left": columns.get(LEFT, 0), "interval": wide}
        return {kind: int(np.count_nonzero(marks)) for kind, marks in flags.items()}

    def take(self, index: Index) -> Rows:
        return Rows(
            len(range(self.size)[index] if isinstance(index, slice) else index),
            {variable: column[index] for variable, column in self.columns.items()},
            {name: matrix.take(index) for name, matrix in self.matrices.items()},
            None if self.weights is None else self.weights[index],
        )

    def average(self, values: Numbers) -> float:
        return float(np.average(values, weights=self.weights))


class Sums(NamedTuple):
    """A value and its derivatives by the working coordinates. Those above the order asked for are empty."""

    value: float
    gradient: Floats
    hessian: Floats

    @staticmethod
    def zero(size: int, order: int) -> Sums:
        return Sums(0.0, np.zeros(size * (order > 0)), np.zeros((size * (order > 1),) * 2))

    def plus(self, other: Sums) -> Sums:
        return Sums(self.value + other.value, self.gradient + other.gradient, self.hessian + other.hessian)
