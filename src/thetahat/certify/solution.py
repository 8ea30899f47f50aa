"""A maximum with its certificate: all that a fit knows once the rows are gone."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from thetahat.arrays import Floats, Mask
from thetahat.objective import Layout
from thetahat.solve.newton import Curvature, restricted

Status = Literal["global", "local", "boundary"]


@dataclass(frozen=True)
class Certificate:
    status: Status
    reason: str

    def __str__(self) -> str:
        return f"{self.status}: {self.reason}"


@dataclass(frozen=True, eq=False)
class Solution:
    layout: Layout
    point: Floats
    loglik: float
    logposterior: float
    hessian: Floats  # of the log-posterior, by the working coordinates; on a wide path or lasso, the regular ones only
    regular: Mask  # the coordinates in which the peak is smooth and inside, so that its curvature is information
    certificate: Certificate
    exact: Mapping[str, float] = field(default_factory=dict)  # estimates at an end that the point only nears
    no_error: Mapping[str, str] = field(default_factory=dict)  # why an estimate has no standard error

    @cached_property
    def estimates(self) -> Floats:
        values = self.layout.natural(self.point)
        for name, value in self.exact.items():
            values[self.layout.names.index(name)] = value
        return values

    def root_of(self, hessian: Floats) -> Floats:
        """A, where A Aᵀ inverts minus the Hessian in the regular coordinates, and is zero in the others."""
        root = Curvature(restricted(hessian, self.regular)).root_of_inverse()
        if self.regular.all():
            return root
        padded = np.zeros((self.layout.size, root.shape[1]))
        padded[self.regular] = root
        return padded

    @cached_property
    def root(self) -> Floats:
        """Of the working coordinates' covariance, from the observed information."""
        return self.root_of(self.hessian)

    def natural_root(self, root: Floats) -> Floats:
        """The same for the estimates; NaN for those that have no standard error."""
        moved = self.layout.push(self.point, root if root.shape[1] else np.zeros((len(root), 1)))
        if self.no_error:
            moved[[name in self.no_error for name in self.layout.names]] = np.nan
        return moved
