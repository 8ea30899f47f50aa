"""From one start to a peak, by the method that the likelihood's shape calls for."""

from dataclasses import replace

import numpy as np

from thetahat.arrays import Floats, Mask
from thetahat.objective import Objective
from thetahat.objective.delegation import beside_the_rows
from thetahat.solve.edges import centred_on_stair, climb_to_edges, is_against_wall, stepped_coordinates
from thetahat.solve.least_squares import least_squares, linear_gaussian
from thetahat.solve.newton import restricted
from thetahat.solve.peak import Peak, at_data_extremes, climb

# How near to a wall, relative to the furthest row, a climb that seems to have arrived may only have jammed.
_JAMMED = {"levelled": 1e-6, "converged": 1e-12}


@beside_the_rows
def ascend(
    objective: Objective, start: Floats, free: Mask | None = None, to_walls: bool = True, iterations: int = 300
) -> Peak:
    """`free` can hold more coordinates still. Without `to_walls`, a climb that runs into a wall is given up."""
    likelihood = objective.likelihood
    if free is None and objective.value is likelihood.value and objective.corners is None:
        if (structure := linear_gaussian(likelihood)) and (
            peak := least_squares(objective, start, structure)
        ).ascent.level:
            return peak
        if extreme := at_data_extremes(objective, start):
            return extreme
    kinked = _is_kinked(objective, free)
    if kinked and (objective.corners or _lacks_curvature(objective, start, free)):
        return climb_to_edges(objective, start, free)
    peak = climb(objective, start, min(iterations, 60) if kinked else iterations, free)
    if (
        peak.ascent.level
        and not peak.ends
        and is_against_wall(objective, peak.point, peak.free, _JAMMED[peak.ascent.outcome])
    ):
        peak = replace(peak, ascent=replace(peak.ascent, outcome="stalled"))
    if peak.value == -np.inf:
        return peak
    if peak.ascent.outcome == "converged" or not (kinked or (likelihood.walls and to_walls)):
        return peak
    if peak.ascent.outcome == "levelled" and not kinked and _is_curved(peak):
        return peak
    ahead = (peak.point, peak.point + peak.ascent.step)
    unfinished = peak.ascent.outcome in ("exhausted", "stalled")
    if unfinished and not kinked and not any(is_against_wall(objective, point, peak.free, 0.01) for point in ahead):
        return peak
    at_edges = climb_to_edges(objective, start, free)
    return at_edges if at_edges.ascent.level or not peak.ascent.level else peak


def _is_curved(peak: Peak) -> bool:
    return bool(restricted(peak.ascent.hessian, peak.free).diagonal().all())


def _is_kinked(objective: Objective, free: Mask | None) -> bool:
    kinks = objective.likelihood.kinks
    return bool(kinks) and (free is None or bool((objective.layout.coordinates_under(kinks) & free).any()))


def _lacks_curvature(objective: Objective, point: Floats, free: Mask | None) -> bool:
    return not objective(point, 2).hessian.diagonal()[... if free is None else free].all()


def ascend_on_stair(objective: Objective, start: Floats, to_walls: bool = True, iterations: int = 300) -> Peak:
    """As `ascend`, but a change point stays between the same two rows. That is for a search that tries the others."""
    if not (stepped := stepped_coordinates(objective)).any():
        return ascend(objective, start, None, to_walls, iterations)
    peak = ascend(objective, start, objective.layout.free & ~stepped, to_walls, iterations)
    return centred_on_stair(objective, peak, stepped) if peak.ascent.level else replace(peak, free=peak.free | stepped)
