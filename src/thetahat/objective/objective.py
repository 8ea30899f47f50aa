"""The function that a fit maximises."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any, ClassVar, TypeVar

import numpy as np

from thetahat.arrays import Floats, Mask
from thetahat.design.matrix import Index
from thetahat.design.selection import spread_rows
from thetahat.graph import Node
from thetahat.kernels.arrays import evaluate
from thetahat.language import Model
from thetahat.objective.corners import Corners
from thetahat.objective.layout import Layout
from thetahat.objective.prior import LogPrior, terms_of
from thetahat.objective.rows import Rows, Sums
from thetahat.objective.summing import Summer, summer
from thetahat.symbolic.expansion import Expansion, expansion_of
from thetahat.symbolic.likelihood import RowLikelihood

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Objective:
    """The sum of `value` over the rows, plus the log-prior, as a function of the working coordinates."""

    in_memory: ClassVar[bool] = True  # if not, the rows can be counted, and reached only by `each` and `run`

    layout: Layout
    likelihood: RowLikelihood
    rows: Rows
    value: Node  # the row's log-likelihood, or a variant of it
    whole_size: int  # rows in the fit, of which `rows` may be a sample
    settings: Mapping[Node, float] = field(default_factory=dict)  # further constants that a variant needs
    prior_weight: float = 1.0  # the power to which the prior is raised

    @property
    def model(self) -> Model:
        return self.layout.unknowns.model

    @cached_property
    def expansion(self) -> Expansion:
        return expansion_of(self.value, self.layout.unknowns.variables)

    @cached_property
    def constants(self) -> dict[Node, Any]:
        return self.layout.constants | dict(self.settings)

    @cached_property
    def without_prior(self) -> Summer:
        return summer(self.expansion, self.layout, self.rows, self.constants, self.whole_size)

    @cached_property
    def prior(self) -> LogPrior | None:
        weight = self.prior_weight
        return LogPrior(self.layout, terms_of(self.layout), weight) if self.model.priors and weight else None

    @property
    def corners(self) -> Corners | None:
        """The prior's kinks and walls, if it has any."""
        return None if self.prior is None else self.prior.corners

    @property
    def unrestrained(self) -> Mask:
        """The free coordinates that have no prior, and which the data alone must determine."""
        return self.layout.free if self.prior is None else self.layout.free & ~self.prior.covered

    def __call__(self, point: Floats, order: int = 2) -> Sums:
        sums = self.without_prior(point, order)
        return sums if self.prior is None else self.prior.added_to(sums, point, order)

    def at_several(self, points: Floats, order: int = 2) -> list[Sums]:
        """The sums at each row of `points`, for which rows that are not in memory are read only once."""
        parts = self.each(_sums_at_several, points, order)
        totals = reduce(lambda these, those: list(map(Sums.plus, these, those)), parts)
        prior = self.prior
        return totals if prior is None else [prior.added_to(s, p, order) for s, p in zip(totals, points, strict=True)]

    def take(self, index: Index) -> Objective:
        return replace(self, rows=self.rows.take(index))

    def pieces(self) -> Iterator[Objective]:
        """Runs of rows that are small enough for a `jacobian`."""
        step = max(4 * self.layout.size, (1 << 21) // (self.layout.size + 1))
        return (self.take(slice(first, first + step)) for first in range(0, self.rows.size, step))

    def sample(self, count: int) -> Objective:
        """About `count` rows from all over the data."""
        return self if count >= self.rows.size else self.take(spread_rows(self.rows.size, count))

    def stand_in(self, failed: Floats | None = None) -> Objective:
        """As many rows as can be held in one place, with some of those that are impossible at the point `failed`."""
        return self

    def each(self, function: Callable[..., Result], *arguments: Any) -> Iterator[Result]:
        """`function(part, *arguments)` for each of the parts, in order, in which the rows come into memory."""
        yield function(self, *arguments)

    def run(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """`function(self, *arguments)`, in the process that holds the rows if one holds them all."""
        return function(self, *arguments)

    def require_rows(self, subject: str) -> None:
        """Unless the rows are in memory, raises an error that starts "<subject>, the rows themselves are needed"."""

    def inputs(self, point: Floats) -> dict[Node, Any]:
        """All that a row's graph can depend on, for all rows."""
        inputs = {**self.rows.columns, **self.constants, **self.layout.scalars(point)}
        for block, predictor in self.layout.linear:
            inputs[predictor.variable] = self.rows.matrices[predictor.parameter.name].predictor(point[block])
        return inputs

    def rowwise(self, outputs: Sequence[Node], point: Floats) -> list[Floats]:
        """Each output's value in each row, unweighted."""
        return evaluate(outputs, self.inputs(point))

    def jacobian(self, slopes: Sequence[Floats]) -> Floats:
        """Rows by coordinates, from each row's derivatives by the predictors. This builds the design matrices."""
        result = np.empty((self.rows.size, self.layout.size))
        for block, predictor, slope in zip(self.layout.blocks, self.layout.predictors, slopes, strict=True):
            matrix = self.rows.matrices.get(predictor.parameter.name)
            result[:, block] = slope[:, None] if matrix is None else slope[:, None] * matrix.toarray()
        return result

    def scores(self, point: Floats) -> Floats:
        """Each row's gradient, unweighted."""
        return self.jacobian(self.rowwise(self.expansion.gradient, point))


def _sums_at_several(part: Objective, points: Floats, order: int) -> list[Sums]:
    return [part.without_prior(point, order) for point in points]
