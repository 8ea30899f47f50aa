"""The closed form for Gaussian noise around a linear mean: least squares, from one pass of sums."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from thetahat.arrays import Floats
from thetahat.objective import Objective
from thetahat.solve.newton import EPS, Ascent, Curvature, is_usable, restricted
from thetahat.solve.peak import Peak
from thetahat.symbolic.algebra import is_unknown, log
from thetahat.symbolic.calculus import derivative, is_affine
from thetahat.symbolic.likelihood import RowLikelihood


@dataclass(frozen=True)
class LinearGaussian:
    spread: int | None  # the predictor s of which log sigma is `power` times s; None if sigma is known
    power: float = 1.0


def linear_gaussian(likelihood: RowLikelihood) -> LinearGaussian | None:
    """The structure of a model that least squares solves."""
    return None if likelihood.unknowns.model.priors else gaussian_structure(likelihood)


@lru_cache(maxsize=256)
def gaussian_structure(likelihood: RowLikelihood) -> LinearGaussian | None:
    """The likelihood's structure, if it is the Normal linear model on some scale of the response."""
    unknowns, seen = likelihood.unknowns, likelihood.observation
    family = unknowns.model.family
    if family.gaussian is None or seen.censored or seen.truncated:
        return None
    centre, sigma = map(unknowns.law.graph, family.stated.values())
    if not is_affine(centre, unknowns.variables):
        return None
    if not is_unknown(sigma):
        return LinearGaussian(None)
    spread, *others = (k for k, variable in enumerate(unknowns.variables) if variable in sigma.inputs)
    predictor = unknowns.predictors[spread]
    power = derivative(log(sigma), predictor.variable).value
    if others or not power or predictor.parameter.formula or predictor.variable in centre.inputs:
        return None
    return LinearGaussian(spread, power)


def least_squares(objective: Objective, start: Floats, structure: LinearGaussian) -> Peak:
    """The log-likelihood is quadratic in the mean, so one Newton step is exact, and sigma then follows.

    The step is repeated only if it removed most of the sum of squares, which loses digits.
    """
    layout, size, power = objective.layout, objective.rows.total_weight, structure.power
    spread = None if structure.spread is None else layout.blocks[structure.spread].start
    mean, point = layout.free.copy(), start.copy()
    if spread is not None:
        mean[spread] = False
    still = np.zeros(layout.size, dtype=bool)
    for _ in range(6):
        sums = objective(point, 2)
        value, gradient, hessian = sums
        curvature = Curvature(restricted(hessian, mean))
        if not is_usable(sums, layout.free) or not curvature.definite:
            break
        step = curvature.step(gradient[mean]) if mean.any() else np.zeros(0)
        point[mean] += step
        explained = float(gradient[mean] @ step)
        squares = size if spread is None else -hessian[spread, spread] / (2 * power**2)  # Σ (residual / sigma)²
        if not squares > 0:
            break
        value += explained / 2
        if spread is not None:
            ratio = max(squares - explained, 1e-12 * squares) / size  # of the new variance to the old
            point[spread] += math.log(ratio) / (2 * power)
            value += size * (ratio - 1 - math.log(ratio)) / 2
            hessian = hessian / ratio
            hessian[spread, :] = hessian[:, spread] = 0
            hessian[spread, spread] = -2 * power**2 * size
        if explained <= squares / 2 and (spread is None or 1e-3 < ratio < 1e3):
            rounding = 8 * EPS * (abs(value) + size)
            return Peak(Ascent("converged", point, value, hessian, np.zeros(layout.size), still, rounding), layout.free)
    return Peak(Ascent("stalled", point, sums.value, sums.hessian, np.zeros(layout.size), ~still, 0.0), layout.free)
