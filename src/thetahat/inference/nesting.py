"""Whether a larger model can reproduce a smaller one's fit, where it does so, and what the test must then be."""

from dataclasses import dataclass, replace

import numpy as np

from thetahat.arrays import Floats, Integers
from thetahat.certify import Solution, solve
from thetahat.errors import ConvergenceError, ModelError, ThetahatError
from thetahat.inference.censoring import Censoring
from thetahat.inference.outcomes import FINE, Outcomes, outcomes
from thetahat.inference.products import weights_of
from thetahat.inference.resampling import Resampler, refit, with_edges_of
from thetahat.objective import Objective, Rows
from thetahat.objective.prepare import objective_over
from thetahat.progress import task
from thetahat.solve.newton import Curvature, restricted
from thetahat.solve.search import ascend, search
from thetahat.symbolic.likelihood import LEFT, RIGHT, UPPER
from thetahat.symbolic.unknowns import RESPONSE

_RULE = FINE._replace(scores=np.linspace(-6, 6, 21), limits=1, counts=256, neglected=1e-9)
_ROWS = 1500
_ALIKE = 1e-5  # the variance of a row's log-likelihood ratio, below which two distributions are the same
_OBSERVED = (RESPONSE, LEFT, RIGHT, UPPER)


@dataclass(frozen=True)
class Embedding:
    at_ends: list[str]  # the larger model's parameters that are then at an end of their range
    regular: bool  # whether the others are determined, and the support is fixed


def _possible(objective: Objective, point: Floats) -> Outcomes:
    """Nesting is a matter of distributions, and not of how they are seen, so interval data is taken as exact."""
    if objective.likelihood.observation.interval:
        columns = {variable: column for variable, column in objective.rows.columns.items() if variable is not UPPER}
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

    def mismatch(point: Floats) -> float:
        ratios = expected.rowwise([expected.value], point)[0] - wanted
        return float(np.nan_to_num(rows.average(ratios**2), nan=np.inf))

    with np.errstate(all="ignore"):
        point = ascend(expected, large_fit.point).point
        if mismatch(point) > min(_ALIKE, 1e-4 / nobs):
            point = min([point, *(peak.point for peak in search(expected, {}, 0).peaks)], key=mismatch)
        if mismatch(point) > min(_ALIKE, 1e-2 / nobs):
            return None
        layout, hessian = expected.layout, expected(point, 2).hessian
    ends = layout.bounded & layout.free & ((np.abs(hessian.diagonal()) < 1e-7 * nobs) | (np.abs(point) > 100))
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
    return Embedding(names, determined and not layout.unknowns.edges)


def simulated_statistics(
    small: Objective, small_fit: Solution, large: Objective, replicates: int, seed: int
) -> list[float]:
    """Twice the log-likelihood ratio, in data drawn from the smaller model, with each fitted as the data was."""
    if small.likelihood.observation.interval:
        raise ModelError("This test needs data drawn from the smaller model, which interval data does not allow.")
    statistics: list[float] = []
    resampler, rng = Resampler(small, small_fit.point), np.random.default_rng(seed)
    with task("Bootstrap", replicates) as advance:
        for _ in range(2 * replicates):
            drawn, sources = resampler.draw_with_sources(rng)
            point, same = refit(drawn, small_fit.point), _alongside(large, sources, drawn.rows)
            try:
                if point is not None:
                    statistics.append(2 * (solve(same, {}).loglik - drawn(point, 0).value))
                    advance(1)
            except ThetahatError:
                continue  # the test is among data sets that, like the real one, have both maxima
            if len(statistics) == replicates:
                return statistics
    raise ConvergenceError("Most data sets drawn from the smaller model have no maximum, so there is no test.")
