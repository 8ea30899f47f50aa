"""Whether a larger model can reproduce a smaller one's fit, where it does so, and what the test must then be."""

from dataclasses import dataclass, replace

import numpy as np

from thetahat.arrays import Floats, Integers
from thetahat.certify import Solution
from thetahat.errors import ConvergenceError, ModelError
from thetahat.graph import variable
from thetahat.inference.censoring import Censoring
from thetahat.inference.outcomes import FINE, Outcomes, outcomes
from thetahat.inference.products import weights_of
from thetahat.inference.resampling import Resampler, refit, with_edges_of
from thetahat.objective import Objective, Rows
from thetahat.objective.prepare import objective_over
from thetahat.progress import task
from thetahat.solve.ascent import ascend
from thetahat.solve.newton import Curvature, restricted
from thetahat.solve.peak import climb
from thetahat.solve.search import search
from thetahat.symbolic.likelihood import LEFT, RIGHT, UPPER
from thetahat.symbolic.unknowns import RESPONSE

_RULE = FINE._replace(scores=np.linspace(-6, 6, 21), limits=1, counts=256, neglected=1e-9)
_ROWS = 1500
_ALIKE = 1e-4  # the variance of the whole log-likelihood ratio, below which two distributions are the same
_WANTED = variable("wanted")
_OBSERVED = (RESPONSE, LEFT, RIGHT, UPPER)


@dataclass(frozen=True)
class Embedding:
    at_ends: list[str]  # the larger model's parameters that are then at an end of their range
    regular: bool  # whether the others are determined, and the support is fixed


def _possible(objective: Objective, point: Floats) -> Outcomes:
    """Nesting is a matter of distributions, and not of how they are seen, so interval data is taken as exact."""
    if objective.likelihood.observation.interval:
        columns = {v: column for v, column in objective.rows.columns.items() if v is not UPPER}
        ends = objective.rows.columns[RESPONSE], objective.rows.columns[UPPER]
        columns[RESPONSE] = np.where(np.isfinite(ends[0]), *ends)
        objective = objective_over(objective.layout, replace(objective.rows, columns=columns))
    return outcomes(objective, point, _RULE, Censoring(objective.rows))


def _alongside(objective: Objective, sources: Integers, observed: Rows) -> Objective:
    """The objective at the covariates of its rows `sources`, with the responses and weights of other rows."""
    rows = objective.rows.take(sources)
    columns = {v: column for v, column in rows.columns.items() if v not in _OBSERVED}
    columns |= {v: column for v, column in observed.columns.items() if v in _OBSERVED}
    rows = replace(rows, columns=columns, weights=observed.weights)
    return objective_over(with_edges_of(objective.layout, rows), rows)


def embedding(small: Objective, small_fit: Solution, large: Objective, large_fit: Solution) -> Embedding | None:
    """Fits the larger model to all that the smaller one expects to see. None if it cannot match that.

    The objectives are over the same rows, in the same order.
    """
    nobs, count = small.rows.total_weight, max(_ROWS, 5 * large.layout.size)
    alike = not (small.model.covariates or large.model.covariates or len(large.rows.columns) > 1)
    small, large = (each.sample(1 if alike else count) for each in (small, large))
    possible = _possible(small, small_fit.point)
    own = possible.as_rows()
    rows = replace(own.rows, weights=weights_of(own) * (nobs / own.rows.total_weight))
    expected = _alongside(large, np.nonzero(possible.chances)[1], rows)
    (wanted,) = own.rowwise([own.value], small_fit.point)

    difference = expected.value - _WANTED
    matched = replace(expected.rows, columns={**expected.rows.columns, _WANTED: wanted})
    matching = replace(expected, rows=matched, value=-(difference * difference))

    def polished(point: Floats) -> Floats:
        """Least squares on the log-likelihoods takes out the error of the quadrature."""
        return climb(matching, point, 60).point if -1e-2 * nobs < matching(point, 0).value < -1e-9 else point

    def mismatch(point: Floats) -> float:
        return float(np.nan_to_num(-matching(point, 0).value, nan=np.inf))

    with np.errstate(all="ignore"):
        point = polished(ascend(expected, large_fit.point).point)
        if mismatch(point) > _ALIKE:
            point = min([point, *(polished(s.peak.point) for s in search(expected, {}, 0).summits[:3])], key=mismatch)
        if mismatch(point) > _ALIKE:
            return None
        layout, hessian = expected.layout, expected(point, 2).hessian
    ends = layout.bounded & layout.free & ((np.abs(hessian.diagonal()) < 1e-7 * nobs) | (np.abs(point) > 100))
    # A formula reaches the end of its link's range in all rows at once, and its slopes then mean nothing.
    for block, predictor in layout.linear:
        free = layout.free[block]
        if predictor.unitless and (np.abs(hessian.diagonal()[block][free]) < 1e-7 * nobs).all():
            ends[block] = free
    together = layout.bounded & layout.free & ~ends & (np.abs(point) > 12)
    names = [layout.coordinates[k] for k in np.flatnonzero(ends)]
    inside = layout.free & ~ends
    if together.sum() > 1 and Curvature(restricted(hessian, together)).pivot < 1e-4:  # as a BetaBinomial's a and b
        names.append(" + ".join(layout.coordinates[k] for k in np.flatnonzero(together)))
        inside[together.argmax()] = False
    # Coefficients were determined by all the rows, though perhaps not by this sample of them.
    if large.rows.size < large.whole_size and not alike:
        inside &= np.isin(np.arange(layout.size), list(layout.plain))
    determined = bool(large.likelihood.kinks) or Curvature(restricted(hessian, inside)).pivot > 1e-7
    # A parameter that the smaller fit put at an end of its own accord is no part of the hypothesis.
    names = [] if len(names) <= len(small_fit.exact) else [name for name in names if name not in small_fit.exact]
    return Embedding(names, determined and not layout.unknowns.edges)


def simulated_statistics(
    small: Objective, small_fit: Solution, large: Objective, replicates: int, seed: int
) -> list[float]:
    """Twice the log-likelihood ratio, in data drawn from the smaller model, with each fitted as the data was."""
    if small.likelihood.observation.interval:
        raise ModelError("This test needs data drawn from the smaller model, which interval data does not allow.")
    statistics: list[float] = []
    resampler, rng = Resampler(small, small_fit.point), np.random.default_rng(seed)
    with task("Bootstrap", replicates) as advance, np.errstate(all="ignore"):
        for _ in range(2 * replicates):
            drawn, sources = resampler.draw_with_sources(rng)
            if (point := refit(drawn, small_fit.point)) is not None:
                null, best = drawn(point, 0).value, search(_alongside(large, sources, drawn.rows), {}, 0).best
                # A climb that failed ran into a corner which a fit leaves aside, and counts as no gain.
                statistics.append(2 * max(0, best.value - null) if best.ascent.level else 0.0)
                advance(1)
            if len(statistics) == replicates:
                return statistics
    raise ConvergenceError("Most data sets drawn from the smaller model have no maximum, so there is no test.")
