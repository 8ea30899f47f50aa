"""The values of a hyperparameter that take a prior from overwhelming to negligible."""

import math
from collections.abc import Callable

import numpy as np

from thetahat.arrays import Floats, Mask
from thetahat.errors import ModelError
from thetahat.objective.prior import Term, terms_of
from thetahat.objective.working_set import MODEST, likelihood_hessian
from thetahat.solve.ascent import ascend
from thetahat.solve.trail import Trail

POINTS = 100


def automatic_grid(trail: Trail, origin: Floats) -> Floats:
    """Evenly spaced on a log scale, the strongest prior first.

    Under a kink, that is the last value at which every coefficient is on it, and the prior then weakens
    a thousandfold (a hundredfold with more coefficients than rows). A smooth prior starts with a
    hundred times the data's curvature.
    """
    objective, name = trail.under(1.0), trail.name
    layout, variable = objective.layout, objective.layout.unknowns.known[name]
    terms = [t for t in terms_of(layout) if t.scales is not None and variable in t.density.expansion.value.inputs]
    refusal = ModelError(
        f"There is no automatic grid for {name}: that needs the width of a prior on coefficients that the data move. "
        f"Give the values: over={{{name!r}: [...]}} (--over {name}=...)."
    )
    if not terms or trail.in_likelihood:
        raise refusal
    scanned = np.zeros(layout.size, dtype=bool)
    scanned[np.concatenate([term.coordinates for term in terms])] = True
    wide = layout.size >= objective.rows.size
    if objective.corners is not None and objective.corners.present[scanned].all():
        strength, span = _against_slopes(trail, origin, scanned), 1e-2 if wide else 1e-3
    else:
        strength, span = _against_curvature(trail, origin, terms), 1e-4 if wide else 1e-6
    first = _where(strength, 1 + 1e-8)  # so that rounding lets no coefficient go
    last = _where(strength, span)
    if first is None or last is None:
        raise refusal
    return np.geomspace(first, last, POINTS)


def _against_slopes(trail: Trail, origin: Floats, scanned: Mask) -> Callable[[float], float]:
    """How many times over the corners can hold the coefficients against the data's pull."""
    objective = trail.under(1.0)
    corners = objective.corners
    assert corners is not None and objective.prior is not None
    places = np.where(np.isfinite(corners.low), corners.low, corners.high)
    start = np.where(
        scanned, np.where(corners.kinked, corners.kinks[0], places) if len(corners.kinks) else places, origin
    )
    point = ascend(objective, start, objective.layout.free & ~scanned).point
    pull = objective.without_prior(point, 1).gradient

    def strength(value: float) -> float:
        prior = trail.under(value).prior
        if prior is None or prior.corners is None:
            return math.nan
        up, down = prior.corners.margins(point, prior.smooth_part(point, 1).gradient)
        with np.errstate(all="ignore"):
            return float(1 / np.maximum(pull / -up, pull / down)[scanned].max())

    return strength


def _against_curvature(trail: Trail, origin: Floats, terms: list[Term]) -> Callable[[float], float]:
    """The prior's curvature over a hundred times the likelihood's, in the coefficient where that is least."""
    objective = trail.under(1.0)
    at = np.concatenate([term.coordinates for term in terms])
    runs = [run for t in terms for run in np.array_split(t.coordinates, 1 + len(t.coordinates) // MODEST)]
    information = np.abs(np.concatenate([likelihood_hessian(objective, origin, run).diagonal() for run in runs]))
    if objective.likelihood.kinks:  # they have no curvature, but their scores vary as much as if they had
        few = objective.sample(2000)
        information = (few.scores(origin)[:, at] ** 2).mean(axis=0) * objective.rows.total_weight

    def strength(value: float) -> float:
        constants = trail.under(value).layout.constants
        curvatures = [
            -term.density(origin[term.coordinates] / term.scales, constants, 2)[2] / term.scales**2
            for term in terms
            if term.scales is not None
        ]
        with np.errstate(all="ignore"):
            return float((np.concatenate(curvatures) / (100 * information)).min())

    return strength


def _where(strength: Callable[[float], float], target: float) -> float | None:
    """The value with this strength, by secants on log scales, which are exact for a power law."""
    points = [(x, strength(math.exp(x))) for x in (0.0, 1.0)]
    for _ in range(30):
        (x0, s0), (x1, s1) = points[-2:]
        if not (0 < s0 < math.inf and 0 < s1 < math.inf) or s0 == s1:
            return None
        x = x1 + (x1 - x0) * math.log(target / s1) / math.log(s1 / s0)
        if abs(x) > 300:
            return None
        points.append((x, strength(math.exp(x))))
        if abs(points[-1][1] / target - 1) < 1e-12:
            return math.exp(x)
    return None
