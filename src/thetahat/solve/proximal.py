"""Proximal Newton: Newton's method where the prior has kinks or walls.

Each step maximises the smooth part's quadratic model less the corners' penalty, exactly, over a
working set: the coordinates that are off a corner, and those that pull hardest to leave one.
"""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from thetahat.arrays import Floats, Integers
from thetahat.objective import Objective, Sums
from thetahat.objective.working_set import MODEST, likelihood_hessian
from thetahat.solve.active_set import ActiveSet, NotConcaveError, slack
from thetahat.solve.newton import EPS, ESCAPE, SETTLED, Ascent, Curvature, Outcome, Space
from thetahat.solve.wide import has_collapsed

PATIENCE = 4  # steps without a gain worth having, after which the value is level


def posterior_hessian(objective: Objective, point: Floats, among: Integers) -> Floats:
    """Of the smooth part."""
    prior, hessian = objective.prior, likelihood_hessian(objective, point, among)
    if prior is None:
        return hessian
    return hessian + (prior if prior.corners is None else prior.smooth_part)(point, 2, among).hessian


def maximise_over_corners(objective: Objective, start: Floats, space: Space, iterations: int = 300) -> Ascent:
    """With more than a modest number of coordinates, the Hessian is only that of the free ones off a corner."""
    with np.errstate(all="ignore"):
        return _Run(objective, start, space).run(iterations)


class _Run:
    def __init__(self, objective: Objective, start: Floats, space: Space) -> None:
        assert objective.prior is not None and objective.prior.corners is not None
        self.objective, self.prior, self.corners = objective, objective.prior, objective.prior.corners
        self.start, self.space = start, space
        self.point, self.here = start, self.sums(start)
        self.step, self.moving = np.zeros(len(start)), space.free.copy()
        self.stiffest = np.zeros(len(start))
        self.reach = 3.0  # the longest step allowed on a unitless scale

    def sums(self, point: Floats) -> Sums:
        """The log-posterior, and the gradient of its smooth part."""
        return self.objective.without_prior(point, 1).plus(self.prior.smooth_part(point, 1))

    @property
    def rounding(self) -> float:
        return 8 * EPS * (abs(self.here.value) + self.space.size + len(self.point))

    def is_usable(self, sums: Sums) -> bool:
        return bool(np.isfinite(sums.value + sums.gradient[self.space.free].sum()))

    def end(self, outcome: Outcome) -> Ascent:
        smooth = self.space.free & ~self.corners.holds(self.point)
        among = np.flatnonzero(smooth | (len(smooth) <= MODEST))
        hessian = posterior_hessian(self.objective, self.point, among)
        return Ascent(outcome, self.point, self.here.value, hessian, self.step, self.moving & smooth, self.rounding)

    def run(self, iterations: int) -> Ascent:
        if not self.is_usable(self.here):
            return self.end("infeasible")
        size, idle, previous = self.space.size, 0, np.inf
        for _ in range(iterations):
            among = self.working_set()
            if not len(among):
                return self.end("converged")
            hessian = posterior_hessian(self.objective, self.point, among)
            if not np.isfinite(hessian.sum()):
                return self.end("infeasible" if self.point is self.start else "stalled")
            target, concave = self.proposal(among, hessian)
            self.step = target - self.point
            promise = float(self.here.gradient[among] @ self.step[among]) - self.corners.rise(self.point, target)
            self.stiffest[among] = np.fmax(self.stiffest[among], np.abs(hessian.diagonal()))
            self.moving = np.abs(self.step) > self.negligible()
            still = promise <= 1e-13 * size + self.rounding and not self.moving.any()
            if still and self.move(target) and self.is_optimal(among):
                return self.end("converged" if concave else "levelled")

            slight = promise <= 1e-10 * min(1, size) + 1e-13 * size + self.rounding
            idle += slight and promise < 2 * previous + self.rounding
            previous, before, height = promise, self.point, self.here.value
            if idle > PATIENCE or not (still or self.search(target, promise)):
                return self.end("levelled" if slight and self.is_optimal(among) else "stalled")
            # An unbounded posterior gains in step with the logarithm of what shrinks.
            if self.is_far() and self.here.value - height > 0.1 * self.extent(self.point - before) > 0.01:
                return self.end("escaped")
        return self.end("exhausted")

    def is_far(self) -> bool:
        """Collinear columns can have huge coefficients that cancel, so a formula with a prior does not count."""
        travel = self.point - self.start
        for block, _ in self.objective.layout.linear:
            travel[block] *= not self.prior.covered[block].any()
        return not self.space.capped and (self.extent(travel) > ESCAPE or has_collapsed(self.objective, travel))

    def extent(self, move: Floats) -> float:
        return float(np.abs(move[self.space.unitless]).max(initial=0))

    def violations(self) -> Floats:
        """By how much each free coordinate on a corner breaks the optimality conditions, beyond rounding."""
        allowed = slack(self.corners, self.point, np.sqrt(self.stiffest), self.space.size)
        excess = np.maximum(*self.corners.margins(self.point, self.here.gradient)) - allowed
        return np.where(self.space.free & self.corners.holds(self.point), excess, 0)

    def is_optimal(self, among: Integers) -> bool:
        """For the coordinates outside the working set. The step has vouched for those in it."""
        return not (np.delete(self.violations(), among) > 0).any()

    def working_set(self) -> Integers:
        chosen = self.space.free & ~self.corners.holds(self.point)
        violations = self.violations()
        worst = np.flatnonzero(violations > 0)
        chosen[worst[np.argsort(-violations[worst], kind="stable")][: max(MODEST, chosen.sum())]] = True
        return np.flatnonzero(chosen)

    def proposal(self, among: Integers, hessian: Floats) -> tuple[Floats, bool]:
        """Where the quadratic model is highest, and whether that is the true one."""
        target = self.point.copy()
        problem = self.point[among], self.here.gradient[among], self.corners.take(among)
        for model in self.models(among, hessian):
            with suppress(NotConcaveError):
                target[among] = ActiveSet(model, self.space.size).maximise(*problem)[0]
                break
        return target, model is hessian

    def models(self, among: Integers, hessian: Floats) -> Iterator[Floats]:
        """The Hessian, and stand-ins for one that is not concave.

        Each predictor on its own often is, and keeps the low rank that makes a wide lasso's steps sparse.
        Failing that, curvatures count by their size.
        """
        yield hessian
        if len(self.point) > MODEST:
            owners = np.searchsorted([block.stop for block in self.objective.layout.blocks], among, side="right")
            yield np.where(owners == owners[:, None], hessian, 0)
        curvature = Curvature(hessian)
        values, vectors = np.linalg.eigh(curvature.scaled)
        root = vectors * np.sqrt(np.maximum(np.abs(values), 1e-8)) * curvature.scale[:, None]
        yield -root @ root.T

    def negligible(self) -> Floats:
        unit = np.where(self.stiffest > 0, np.sqrt(self.space.size / self.stiffest), 0)
        tolerance: Floats = SETTLED * np.where(self.space.unitless, 1, unit) + 4 * EPS * np.abs(self.point)
        return tolerance

    def search(self, target: Floats, promise: float) -> bool:
        """Backtracks until the gain is a fair share of the promise. Only a whole step lands on new corners."""
        longest = self.extent(self.step)
        length = self.reach / longest if longest > self.reach else 1.0
        for attempt in range(60):
            point = target if length == 1 else self.point + length * self.step
            if (point == self.point).all():
                break
            if self.move(point, self.here.value + 1e-4 * length * promise - self.rounding * (attempt == 0)):
                self.reach = max(3.0, length * longest * (1 if attempt else 2))
                return True
            length *= 0.5 if attempt < 4 else 0.2
        return False

    def move(self, point: Floats, least: float = -np.inf) -> bool:
        sums = self.sums(point)
        if accepted := self.is_usable(sums) and sums.value >= least:
            self.point, self.here = point, sums
        return accepted
