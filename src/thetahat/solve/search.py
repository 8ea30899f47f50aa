"""The highest peak that the starts lead to."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from thetahat.arrays import Floats, Mask
from thetahat.objective import Objective
from thetahat.objective.delegation import beside_the_rows
from thetahat.solve.edges import climb_to_edges, edges_of, is_against_wall
from thetahat.solve.least_squares import least_squares, linear_gaussian
from thetahat.solve.newton import restricted
from thetahat.solve.peak import Peak, at_data_extremes, climb
from thetahat.solve.prior_starts import posterior_starts
from thetahat.solve.staging import approached, carried_over, first_sample, is_smooth, next_sample
from thetahat.solve.starts import starting_points
from thetahat.solve.symmetry import has_spurious_component
from thetahat.symbolic.concavity import global_argument

FINALISTS = 3  # distinct peaks of a sample that go on to more rows


@dataclass(frozen=True)
class Search:
    peaks: list[Peak]  # best first
    starts: list[Floats]
    agreed: int  # how many starts led to the best
    proof: str | None


@beside_the_rows
def ascend(objective: Objective, start: Floats, free: Mask | None = None, to_walls: bool = True) -> Peak:
    """From one start, by the method that the likelihood's shape calls for. `free` can hold more coordinates still."""
    likelihood = objective.likelihood
    if free is None and objective.value is likelihood.value and objective.corners is None:
        if (structure := linear_gaussian(likelihood)) and (
            peak := least_squares(objective, start, structure)
        ).ascent.level:
            return peak
        if extreme := at_data_extremes(objective, start):
            return extreme
    if likelihood.kinks and (objective.corners or _lacks_curvature(objective, start)):
        return climb_to_edges(objective, start, free)
    peak = climb(objective, start, 60 if likelihood.kinks else 300, free)
    if peak.ascent.outcome == "levelled" and not peak.ends and is_against_wall(objective, peak.point):
        peak = replace(peak, ascent=replace(peak.ascent, outcome="stalled"))
    if peak.value == -np.inf:
        return peak
    if peak.ascent.outcome == "converged" or not (likelihood.kinks or (likelihood.walls and to_walls)):
        return peak
    if peak.ascent.outcome == "levelled" and not likelihood.kinks and _is_curved(peak):
        return peak
    at_edges = climb_to_edges(objective, start, free)
    return at_edges if at_edges.ascent.level or not peak.ascent.level else peak


def _is_curved(peak: Peak) -> bool:
    return bool(restricted(peak.ascent.hessian, peak.free).diagonal().all())


def _lacks_curvature(objective: Objective, point: Floats) -> bool:
    return not objective(point, 2).hessian.diagonal().all()


def search(
    objective: Objective, start: Mapping[str, float], seed: int, admissible: Callable[[Floats], bool] | None = None
) -> Search:
    """`admissible` rules out peaks where a user's density is no density."""
    proof = global_argument(objective.model, objective.likelihood.observation)
    rng = np.random.default_rng(seed)
    if objective.prior is not None:
        if (sample := objective.stand_in()) is not objective:  # against which the whole prior would weigh too much
            sample = replace(sample, prior_weight=objective.prior_weight * sample.rows.size / objective.rows.size)
        starts = posterior_starts(sample, start, rng, thorough=proof is None)
        peaks, agreed = _through(objective, sample, starts, proof is not None, admissible)
        return Search(peaks, starts, agreed, proof)
    failed = None
    # A start that suits a sample may leave other rows outside the support. Then all the rows choose the starts.
    for sample in dict.fromkeys([objective if objective.layout.unknowns.edges else first_sample(objective), objective]):
        sample = sample.stand_in(failed)
        starts = starting_points(sample, start, rng, thorough=proof is None)
        if proof is not None and admissible is None and sample is not objective and is_smooth(objective) and starts:
            peak = ascend(objective, approached(objective, sample, starts[0]))
            if peak.ascent.level:
                return Search([peak], starts, 1, proof)
        peaks, agreed = _through(objective, sample, starts, proof is not None, admissible)
        if peaks[0].ascent.outcome != "infeasible":
            break
        failed = peaks[0].point
    return Search(peaks, starts, agreed, proof)


def _through(
    whole: Objective, sample: Objective, starts: list[Floats], proved: bool, admissible: Callable[[Floats], bool] | None
) -> tuple[list[Peak], int]:
    climbs: list[tuple[Peak, Floats]] = []
    # Where the likelihood is unbounded against a wall, a peak away from the walls is the one wanted.
    family = sample.model.family
    for to_walls in (False, True) if family.degenerate and edges_of(sample) else (True,):
        for start in starts[: 3 if climbs else None]:
            climbs.append((ascend(sample, start, to_walls=to_walls), start))
            if proved and climbs[-1][0].ascent.level and admissible is None:
                break
        if any(peak.ascent.outcome == "converged" and not peak.ends for peak, _ in climbs):
            break
    climbs = _ranked(sample, climbs, admissible)
    agreed = sum(peak.ascent.level and _tied(peak, climbs[0][0]) for peak, _ in climbs)
    while sample is not whole:
        finalists = _finalists(climbs)
        peak, start = finalists[0]
        if peak.contact:  # refused now, since Newton's method would take hundreds of passes to jam there
            whole.require_rows("A sample's maximum is against an edge of the support or of a range. To find the data's")
        if len(finalists) == 1 and peak.ascent.level and not peak.ends and is_smooth(whole) and whole.prior is None:
            sample, points = whole, [approached(whole, sample, carried_over(peak, start))]
        else:
            sample, points = next_sample(whole, sample), [carried_over(*finalist) for finalist in finalists]
        climbs = [
            (_continued(sample, point, start), start) for point, (_, start) in zip(points, finalists, strict=True)
        ]
        climbs = _ranked(sample, climbs, admissible)
    return [peak for peak, _ in climbs], agreed


def _continued(stage: Objective, point: Floats, start: Floats) -> Peak:
    result = ascend(stage, point)
    return ascend(stage, start) if result.ascent.outcome == "infeasible" else result


def _tied(peak: Peak, other: Peak) -> bool:
    return abs(peak.value - other.value) <= peak.tolerance + other.tolerance


def _ranked(
    objective: Objective, climbs: list[tuple[Peak, Floats]], admissible: Callable[[Floats], bool] | None
) -> list[tuple[Peak, Floats]]:
    """The best first, and the earliest of those that tie. A climb that failed comes after any that did not."""
    if len(climbs) < 2:
        return climbs

    def standing(peak: Peak) -> int:
        sound = peak.ascent.level and (admissible is None or admissible(peak.point))
        if not sound or not objective.model.family.degenerate:
            return 2 * sound
        return 1 if peak.contact == "wall" or has_spurious_component(objective, peak.point) else 2

    standings = [standing(peak) for peak, _ in climbs]
    order = sorted(range(len(climbs)), key=lambda k: (-standings[k], -np.nan_to_num(climbs[k][0].value, nan=-np.inf)))
    best = climbs[order[0]][0]
    ties = [k for k in order if standings[k] == standings[order[0]] and _tied(climbs[k][0], best)] or order[:1]
    first = min(ties, key=lambda k: (climbs[k][0].ascent.outcome != "converged" and best.ascent.rounding < 1e-8, k))
    return [climbs[k] for k in (first, *(k for k in order if k != first))]


def _finalists(climbs: list[tuple[Peak, Floats]]) -> list[tuple[Peak, Floats]]:
    """The distinct peaks that more rows might still prove to be the highest."""
    chosen = climbs[:1]
    for peak, start in climbs[1:]:
        close = peak.ascent.level and peak.value > chosen[0][0].value - 30
        if close and len(chosen) < FINALISTS and not any(_tied(peak, other) for other, _ in chosen):
            chosen.append((peak, start))
    return chosen
