"""Bootstrap intervals: Efron's bias-corrected and accelerated percentiles of parametric replicates."""

import math
from dataclasses import replace

import numpy as np
from scipy.special import ndtr, ndtri

from thetahat.arrays import Floats
from thetahat.certify import Solution
from thetahat.design import INTERCEPT
from thetahat.errors import ConvergenceError, DataError, NoMaximumError
from thetahat.families.links import IDENTITY
from thetahat.inference.estimands import Target
from thetahat.inference.resampling import Resampler, refit
from thetahat.objective import Objective
from thetahat.progress import task
from thetahat.solve.firth import firth as solve_firth
from thetahat.solve.positions import with_values

MOST_LOST = 0.02  # of the replicates, for having no maximum
MOST_DRAWS = 200_000_000  # that frequency weights may add, over all the replicates


def _check_draws(objective: Objective, replicates: int) -> None:
    """A row of weight w is drawn w times, so a small table can stand for hours of work."""
    rows = objective.rows
    added = 0 if objective.likelihood.observation.interval else rows.total_weight - rows.size
    if added * replicates > MOST_DRAWS:
        raise DataError(
            f"The weights add {added:,.0f} observations to each of {replicates:,} replicates, over the limit of "
            f"{MOST_DRAWS:,} in all. Use fewer replicates, or the default intervals, which are accurate with so many."
        )


def _unwrapped(objective: Objective, point: Floats, around: Floats) -> Floats:
    """With each angle turned to within half a turn of where it is at `around`, on average over the rows."""
    layout = objective.layout
    for name, parameter in objective.model.parameters.items():
        formula, bounds = parameter.formula, parameter.range
        turning = name if formula is None else f"{name}[{INTERCEPT}]"
        periodic = bounds.kind == "angle" and not bounds.bounded and (formula is None or formula.link is IDENTITY)
        if periodic and turning in layout.names:
            new, old = (np.mean(objective.rowwise([layout.unknowns.values[name]], at)) for at in (point, around))
            if turns := round((new - old) / math.tau):
                angle = layout.natural(point)[layout.names.index(turning)]
                point = with_values(layout, point, {turning: angle - turns * math.tau})
    return point


class Bootstrap:
    def __init__(self, solution: Solution, objective: Objective, firth: bool, replicates: int, seed: int) -> None:
        _check_draws(objective, replicates)
        self.solution, self.layouts, self.points = solution, [], []
        resampler, rng, scores = Resampler(objective, solution.point), np.random.default_rng(seed), []
        with task("Bootstrap", replicates) as advance, np.errstate(all="ignore"):
            for done in range(1, replicates + 1):
                replicate = resampler.draw(rng)
                try:
                    point = solve_firth(replicate, solution.point).point if firth else refit(replicate, solution.point)
                except ConvergenceError:
                    point = None
                if point is not None:
                    self.layouts.append(replicate.layout)
                    self.points.append(_unwrapped(replicate, point, solution.point))
                    scores.append(replace(replicate, layout=solution.layout)(solution.point, 1).gradient)
                elif done - len(self.points) > MOST_LOST * replicates:
                    raise NoMaximumError(
                        f"{done - len(self.points)} of the first {done} bootstrap replicates have no maximum, and an "
                        "interval from the others would be too short. The default intervals do not need one."
                    )
                advance(1)
        self._whitened_scores = np.nan_to_num(scores) @ solution.root

    def interval(self, target: Target, estimate: float, level: float, at_edge: bool) -> tuple[float, float] | None:
        """None if the replicates cannot tell: they pile up on the estimate, or all fall to one side of it."""
        pairs = zip(self.layouts, self.points, strict=True)
        values = np.array([(replace(target, layout=a) if a.edges else target).value(point) for a, point in pairs])
        tails = np.array([1 - level, 1 + level]) / 2
        if at_edge:
            # An extreme's errors are all of one sign, so it is they that are carried over, and not the percentiles.
            low, high = 2 * estimate - np.quantile(values, tails[::-1])
            return (float(low), float(high)) if low < high else None
        tied = np.isclose(values, estimate, rtol=1e-9, atol=0)
        below = np.mean((values < estimate) & ~tied) + tied.mean() / 2
        if not 0 < below < 1 or tied.mean() > 0.25 or np.isnan(values).any():
            return None
        # The acceleration is a sixth of the skewness of the score, along the least favourable direction.
        slopes = np.nan_to_num(target(self.solution.point, 1).gradient) @ self.solution.root
        score = self._whitened_scores @ (slopes / (np.abs(slopes).max(initial=0) or 1))
        score -= score.mean()
        acceleration = np.mean(score**3) / score.std() ** 3 / 6 if score.std() > 0 else 0.0
        shifted = ndtri(below) + ndtri(tails)
        adjusted = ndtr(ndtri(below) + shifted / np.maximum(1 - acceleration * shifted, 1e-9))
        low, high = np.quantile(values, adjusted, method="inverted_cdf")
        return (float(low), float(high)) if low < high else None
