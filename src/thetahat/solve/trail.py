"""One likelihood under a series of priors, sharing the work that does not depend on the prior."""

import copy
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from thetahat.arrays import Floats
from thetahat.objective import Objective, Sums
from thetahat.objective.prior import LogPrior
from thetahat.objective.summing import Summer
from thetahat.objective.working_set import MODEST
from thetahat.solve.active_set import ActiveSet
from thetahat.solve.least_squares import LinearGaussian, gaussian_structure


class GaussianSums:
    """The Normal linear model's sums at any point, from its sums at one: no more passes over the rows."""

    def __init__(self, objective: Objective, origin: Floats, structure: LinearGaussian) -> None:
        self.origin, self.power, self.size = origin, structure.power, objective.rows.total_weight
        self.spread = None if structure.spread is None else objective.layout.blocks[structure.spread].start
        self.value, self.gradient, self.hessian = objective.without_prior(origin, 2)
        if (k := self.spread) is not None:
            self.squares = -self.hessian[k, k] / (2 * self.power**2)  # Σ (residual / sigma)²
            self.gradient[k] = self.hessian[k, :] = self.hessian[:, k] = 0
        self.information = -self.hessian.diagonal()

    def value_at(self, point: Floats, gradient: Floats) -> float:
        """With a known sigma, the gradient at a point gives the value at no cost."""
        return self.value + float((self.gradient + gradient) @ (point - self.origin)) / 2

    def __call__(self, point: Floats, order: int) -> Sums:
        step, k, power = point - self.origin, self.spread, self.power
        gradient = self.gradient + self.hessian @ step
        value, hessian = self.value_at(point, gradient), self.hessian
        if k is not None:
            precision = np.exp(-2 * power * step[k])
            squares = (self.squares - 2 * (value - self.value)) * precision
            value = self.value + (self.squares - squares) / 2 - self.size * power * step[k]
            gradient *= precision
            if order > 1:
                hessian = hessian * precision
                hessian[k, :] = hessian[:, k] = -2 * power * gradient
                hessian[k, k] = -2 * power**2 * squares
            gradient[k] = power * (squares - self.size)
        return Sums(value, gradient[: len(step) * (order > 0)], hessian if order > 1 else np.zeros((0, 0)))


class _Step(NamedTuple):
    strength: float  # of all the kinks together
    point: Floats
    gradient: Floats  # of the likelihood


class Trail:
    """`name` is a known constant of the model, most often one that only a prior uses."""

    def __init__(self, objective: Objective, name: str) -> None:
        self.objective, self.name = objective, name
        self.in_likelihood = objective.layout.unknowns.known[name] in objective.value.inputs
        self.summer: Summer = objective.without_prior
        self._steps: list[_Step] = []  # the last two

    def under(self, value: float, from_rows: bool = False) -> Objective:
        """The objective with the constant at this value. `from_rows` forgoes the Gram matrix."""
        objective = self.objective
        layout = copy.copy(objective.layout)  # with its names, which are slow to make for thousands of columns
        vars(layout).pop("constants", None)
        vars(layout)["fixed"] = {**layout.fixed, self.name: value}
        changed = replace(objective, layout=layout)
        if objective.prior is not None:
            vars(changed)["prior"] = LogPrior(layout, objective.prior.terms, objective.prior_weight)
        if not self.in_likelihood:
            vars(changed)["without_prior"] = objective.without_prior if from_rows else self.summer
        return changed

    @property
    def has_summary(self) -> bool:
        """Whether the likelihood is a function of a Gram matrix, and that is not much larger than the rows."""
        objective = self.objective
        small = objective.layout.size < max(objective.rows.size, MODEST)
        return small and not self.in_likelihood and gaussian_structure(objective.likelihood) is not None

    def summarise(self, origin: Floats) -> None:
        """From now on, works from the sums at this point."""
        structure = gaussian_structure(self.objective.likelihood)
        assert structure is not None
        self.summer, self._steps = GaussianSums(self.objective, origin, structure), []

    def is_accurate(self, point: Floats) -> bool:
        """False once a fit is so close that the Gram matrix has lost the digits of its residuals."""
        sums = self.summer
        if not isinstance(sums, GaussianSums):
            return True
        step = point - sums.origin
        precision = 1.0 if sums.spread is None else np.exp(-2 * sums.power * step[sums.spread])
        return bool(precision * (step**2 @ sums.information) < 1e5 * sums.size)

    @cached_property
    def _active_set(self) -> ActiveSet:
        assert isinstance(self.summer, GaussianSums)
        return ActiveSet(self.summer.hessian, self.objective.rows.total_weight)

    def exactly(self, objective: Objective, start: Floats) -> tuple[Floats, Floats] | None:
        """Where the log-posterior is a quadratic less corners, the quadratic model is the problem itself.

        Returns the maximum and the likelihood's gradient there. None if the problem is of another
        kind, or if the coordinates off a corner are not independent.
        """
        sums, prior, corners = self.summer, objective.prior, objective.corners
        if not isinstance(sums, GaussianSums) or sums.spread is not None or not objective.layout.free.all():
            return None
        if prior is None or corners is None or prior.curved:
            return None
        strength, steps = float(corners.strengths.sum()), self._steps
        if not steps or steps[-1].point is not start:
            steps[:] = [_Step(strength, start, sums(start, 1).gradient)]
        _, point, gradient = steps[-1]
        ahead = None
        if len(steps) == 2 and steps[0].strength != steps[1].strength and not corners.has_walls:
            # The path is straight between kinks, so a step along it shows which coordinates are about to move.
            share = (strength - steps[1].strength) / (steps[1].strength - steps[0].strength)
            ahead = gradient + min(share, 2) * (gradient - steps[0].gradient) if share > 0 else None
        tilt = prior.smooth_part(start, 1).gradient if corners.has_walls else 0.0  # a lone kink is symmetric
        point, gradient = self._active_set.maximise(point, gradient + tilt, corners, ahead)
        steps[:] = steps[-1], _Step(strength, point, gradient - tilt)
        independent = np.count_nonzero(~corners.holds(point)) == len(self._active_set.active)
        return (point, steps[-1].gradient) if self._active_set.optimal and independent else None
