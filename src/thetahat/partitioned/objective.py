"""An objective whose sums are those of its partitions, added in order."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial, reduce
from typing import Any, ClassVar

import numpy as np

from thetahat.arrays import Floats, Integers
from thetahat.data import Table
from thetahat.design.selection import spread_rows
from thetahat.errors import DataError
from thetahat.objective import Objective, Sums
from thetahat.objective.summing import Summer
from thetahat.partitioned.plan import Plan
from thetahat.partitioned.reading import positions
from thetahat.partitioned.sampling import Sampler
from thetahat.partitioned.source import Result, Source
from thetahat.partitioned.withheld import Counts, WithheldRows, refuse
from thetahat.symbolic.likelihood import row_likelihood

_WITNESSES = 16  # impossible rows that each partition adds to a sample


@dataclass(frozen=True, eq=False, kw_only=True)
class _Elsewhere(Objective):
    """An objective over rows that are not at hand."""

    in_memory: ClassVar[bool] = False
    source: Source
    plan: Plan

    @cached_property
    def _current_plan(self) -> Plan:
        """A variant may fix other values. One with another graph cannot be sent."""
        layout = self.layout
        if self.value is not self.likelihood.value or self.settings or layout.unknowns is not self.plan.layout.unknowns:
            refuse(self.source)
        if layout is self.plan.layout and self.prior_weight == self.plan.prior_weight:
            return self.plan
        return replace(self.plan, fixed=layout.fixed, bases=layout.bases, prior_weight=self.prior_weight)

    @cached_property
    def without_prior(self) -> Summer:
        return lambda point, order: reduce(Sums.plus, self.each(_sums, point, order))

    def each(self, function: Callable[..., Result], *arguments: Any) -> Iterator[Result]:
        seen = 0
        for size, results in self.source.map(partial(_on_each, self._current_plan, function, arguments)):
            seen += size
            yield from results
        if seen != self.rows.size:
            raise DataError(
                f"The data had {self.rows.size:,} usable rows when the fit began, and now has {seen:,}. "
                "Fit data that stays the same from one reading to the next."
            )

    def require_rows(self, subject: str) -> None:
        refuse(self.source, subject)

    def _over(self, source: Source) -> Sampled:
        counts = source.only_result(partial(_on_all, self.plan, _counts, ()))
        shared = {each.name: getattr(self, each.name) for each in fields(_Elsewhere)}
        shared.update(rows=WithheldRows(source, counts), source=source)
        return Sampled(**shared)


@dataclass(frozen=True, eq=False, kw_only=True)
class Sampled(_Elsewhere):
    """Over a sample that is held in one place, perhaps on a worker."""

    def run(self, function: Callable[..., Result], *arguments: Any) -> Result:
        return self.source.only_result(partial(_on_all, self._current_plan, function, arguments))

    def sample(self, count: int) -> Objective:
        return self if count >= self.rows.size else self._over(self.source.select(partial(_spread, count)))


@dataclass(frozen=True, eq=False, kw_only=True)
class Partitioned(_Elsewhere):
    sampler: Sampler
    held: Source  # what the sampler picked

    @staticmethod
    def of(source: Source, plan: Plan, counts: Counts, sampler: Sampler, held: Source) -> Partitioned:
        likelihood = row_likelihood(plan.layout.unknowns, plan.observation)
        shared = plan.layout, likelihood, WithheldRows(source, counts), likelihood.value, counts.size
        return Partitioned(*shared, source=source, plan=plan, sampler=sampler, held=held)

    @cached_property
    def _stand_in(self) -> Objective:
        return self._over(self.held)

    def stand_in(self, failed: Floats | None = None) -> Objective:
        if failed is None:
            return self._stand_in
        return self._over(self.source.select(partial(_with_impossible, self._current_plan, self.sampler, failed)))

    def sample(self, count: int) -> Objective:
        """Well beyond the size of the sample that is held, the next step is all the rows."""
        return self if count > 2 * self._stand_in.rows.size else self._stand_in.sample(count)


def _on_each(
    plan: Plan, function: Callable[..., Result], arguments: tuple[Any, ...], index: int, partition: Table
) -> tuple[int, list[Result]]:
    with np.errstate(all="ignore"):
        found = [(objective.rows.size, function(objective, *arguments)) for objective in plan.objectives(partition)]
    return sum(size for size, _ in found), [result for _, result in found]


def _on_all(plan: Plan, function: Callable[..., Result], arguments: tuple[Any, ...], _: int, sample: Table) -> Result:
    with np.errstate(all="ignore"):
        return function(plan.objective(plan.reading.usable(sample).table), *arguments)


def _sums(objective: Objective, point: Floats, order: int) -> Sums:
    return objective.without_prior(point, order)


def _counts(objective: Objective) -> Counts:
    return Counts.of(objective.rows)


def _spread(count: int, index: int, sample: Table) -> Integers:
    return spread_rows(len(sample), count)


def _with_impossible(plan: Plan, sampler: Sampler, point: Floats, index: int, partition: Table) -> Integers:
    with np.errstate(all="ignore"):
        values = [objective.rowwise([objective.value], point)[0] for objective in plan.objectives(partition)]
    impossible = positions(plan.reading.usable(partition))[~np.isfinite(np.concatenate([[], *values]))]
    return np.union1d(sampler(index, partition), impossible[spread_rows(len(impossible), _WITNESSES)])
