"""Certified solutions along a series of values of a known constant, each started from the one before."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from thetahat.arrays import Floats
from thetahat.certify.optimality import with_conditions_checked
from thetahat.certify.reasons import certificate_of
from thetahat.certify.solution import Solution
from thetahat.certify.unbounded import check_bounded
from thetahat.certify.verdict import certified, solution_at, solve
from thetahat.errors import ConvergenceError, ThetahatError
from thetahat.objective import Objective
from thetahat.objective.working_set import MODEST
from thetahat.solve.ascent import ascend
from thetahat.solve.multistart import first_starts
from thetahat.solve.newton import Ascent
from thetahat.solve.peak import Peak
from thetahat.solve.prior_starts import inside
from thetahat.solve.summits import Search
from thetahat.solve.trail import GaussianSums, Trail
from thetahat.solve.wide import climb_by_rows, is_wide
from thetahat.symbolic.concavity import global_argument


class Stop:
    """A maximum on a path. Describing it can take longer than finding it, so that may wait until it is asked for."""

    def __init__(self, objective: Objective, point: Floats, finish: Callable[[], Solution]) -> None:
        self.point, self._layout, self._prior, self._finish = point, objective.layout, objective.prior, finish

    @cached_property
    def solution(self) -> Solution:
        return self._finish()

    @property
    def estimates(self) -> Floats:
        if self._layout.bounded.any() or (self._prior is not None and self._prior.exact_values(self.point)):
            return self.solution.estimates
        return self._layout.natural(self.point)


def _lightened(solution: Solution) -> Solution:
    """Without its Hessian if that is large, or a path would hold one for each value."""
    return solution if len(solution.hessian) <= MODEST else replace(solution, hessian=np.zeros((0, 0)))


def _finished(objective: Objective, solution: Solution) -> Stop:
    return Stop(objective, solution.point, lambda: solution)


class Tracer:
    def __init__(self, objective: Objective, name: str, start: Mapping[str, float], seed: int) -> None:
        self.trail, self.start, self.seed = Trail(objective, name), start, seed
        argument = global_argument(objective.model, objective.likelihood.observation)
        self.proof = argument.why if argument and argument.convex else None
        self.collapse = check_bounded(objective)
        summarised = self.collapse is None and self.trail.has_summary
        few = replace(objective.sample(64), whole_size=64) if summarised else objective  # any origin serves a summary
        self.origin = first_starts(few, start, np.random.default_rng(seed), False)[0]
        if summarised:
            self.trail.summarise(self.origin)

    def stops(self, values: Sequence[float], advance: Callable[[float], None]) -> list[Stop]:
        found: list[Stop] = []
        for value in values:
            found.append(self._at(value, found[-1].point if found else self.origin if self.proof else None))
            advance(1)
        if self.proof is None and len(values) > 1:
            self._sweep_back(values, found)
        return found

    def _sweep_back(self, values: Sequence[float], found: list[Stop]) -> None:
        """A peak that is followed can be overtaken by another, which a search at the far end finds."""
        point = None
        for k in reversed(range(len(values))):
            try:
                rival = self._at(values[k], point)
            except ThetahatError:
                return
            height = rival.solution.logposterior
            if not height > found[k].solution.logposterior + 1e-7 * (1 + abs(height)):
                return
            found[k], point = rival, rival.point

    def _at(self, value: float, start: Floats | None) -> Stop:
        """Without a start, or if that leads nowhere, by the whole search of a single fit."""
        if start is not None:
            with suppress(ThetahatError):
                stop = self._from(self.trail.under(value), start)
                if not self.trail.is_accurate(stop.point):
                    self.trail.summarise(stop.point)
                    stop = self._from(self.trail.under(value), stop.point)
                return stop
        objective = self.trail.under(value, from_rows=True)
        try:
            return _finished(objective, _lightened(solve(objective, self.start, self.seed)))
        except ThetahatError as error:
            error.args = (f"At {self.trail.name} = {value:.6g}: {error}",)
            raise

    def _from(self, objective: Objective, start: Floats) -> Stop:
        start = start if objective.prior is None else inside(objective.prior, start)
        if self.proof and (exact := self.trail.exactly(objective, start)):
            return Stop(objective, exact[0], partial(self._exact_solution, objective, *exact))
        if self.proof and is_wide(objective):
            start, arrived = climb_by_rows(objective, start, objective.layout.free)
            if arrived:
                return Stop(objective, start, partial(self._climbed, objective, start))
        return _finished(objective, self._climbed(objective, start))

    def _climbed(self, objective: Objective, start: Floats) -> Solution:
        # A parameter at the end of its range has no slope there to bring it back.
        start = np.where(objective.layout.bounded & (np.abs(start - self.origin) > 20), self.origin, start)
        peak = ascend(objective, start)
        if not peak.ascent.level:
            raise ConvergenceError
        return _lightened(certified(objective, Search.of_one(peak, start, self.proof), self.collapse))

    def _exact_solution(self, objective: Objective, point: Floats, gradient: Floats) -> Solution:
        sums, prior, corners = objective.without_prior, objective.prior, objective.corners
        assert isinstance(sums, GaussianSums) and prior is not None and corners is not None
        own, still = prior.smooth_part(point, 1), np.zeros(len(point), dtype=bool)
        ascent = Ascent(
            "converged", point, sums.value_at(point, gradient) + own.value, sums.hessian, 0 * point, still, 0
        )
        peak = Peak(ascent, ~corners.holds(point))
        peak = with_conditions_checked(
            objective, peak, gradient + own.gradient, lambda among: sums.hessian[np.ix_(among, among)], independent=True
        )
        return solution_at(objective, peak, certificate_of(objective, peak, Search.of_one(peak, point, self.proof)))
