"""Climbing from one start to a peak, which may lie at the end of a parameter's range."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from thetahat.arrays import Floats, Mask
from thetahat.objective import Objective
from thetahat.solve.newton import Ascent, Curvature, Space, is_usable, maximise, restricted
from thetahat.solve.proximal import maximise_over_corners
from thetahat.solve.wide import approach_by_gradients, climb_by_rows, has_collapsed, has_costly_hessian, is_wide

# Positions that stand for an end of a range. The first reaches it exactly; the others are for
# densities that overflow there, and are within rounding of their limit.
FAR = (1000.0, 230.0, 46.0)
WELL_CONDITIONED = 1e-7  # the smallest scaled pivot that needs no second look
REFRESHED_ROWS = 250_000  # beyond this, a whole pass is too much to pay for a standard error's eighth digit


@dataclass(frozen=True)
class Peak:
    ascent: Ascent
    free: Mask  # neither fixed nor held at an end or on a corner of the prior
    ends: Mapping[int, bool] = field(default_factory=dict)  # coordinates at an end, and whether it is the upper
    contact: Literal["", "kink", "wall"] = ""  # what the peak sits on, where the likelihood is not smooth
    touching: tuple[int, ...] = ()  # the coordinates which that contact determines
    flat: bool = False  # the top is a bounded plateau, and this is its middle
    twins: tuple[int, ...] = ()  # coordinates in which the top is flat between the prior's corners

    @property
    def point(self) -> Floats:
        return self.ascent.point

    @property
    def value(self) -> float:
        return self.ascent.value

    @property
    def tolerance(self) -> float:
        """Values closer than this are a tie."""
        return 1e-8 + 20 * self.ascent.rounding


def is_sharp(peak: Peak) -> bool:
    """Whether the climb came to rest, on an edge or where the curvature is clearly more than rounding."""
    if peak.ascent.outcome != "converged":
        return False
    return bool(peak.contact) or Curvature(restricted(peak.ascent.hessian, peak.free)).pivot > WELL_CONDITIONED


def space_of(objective: Objective, free: Mask | None = None) -> Space:
    layout = objective.layout
    capped = objective.model.family.support.discrete  # a prior with a pole has been refused by now
    return Space(layout.free if free is None else free, layout.unitless, objective.rows.total_weight, capped)


def climb(objective: Objective, start: Floats, iterations: int = 300, free: Mask | None = None) -> Peak:
    space = space_of(objective, free)
    if is_wide(objective):
        origin, (start, arrived) = start, climb_by_rows(objective, start, space.free)
        value, gradient, _ = objective(start, 1)
        if not arrived and has_collapsed(objective, start - origin, 11) and max(abs(gradient[space.unitless])) > 0.1:
            hessian = np.zeros((len(start),) * 2)
            return Peak(Ascent("escaped", start, value, hessian, start - origin, space.free, 0.0), space.free)
    elif has_costly_hessian(objective):
        start = approach_by_gradients(objective, start, space.free)
    if objective.corners is None:
        return settle(objective, Peak(maximise(objective, start, space, iterations), space.free))
    ascent = maximise_over_corners(objective, start, space, iterations)
    peak = Peak(ascent, space.free & ~objective.corners.holds(ascent.point))
    if not (settled := settle(objective, peak)).ends:
        return peak
    # With those held at their ends, others may leave or reach a corner.
    again = climb(objective, settled.point, iterations, space.free & (settled.free | ~peak.free))
    return replace(again, ends={**settled.ends, **again.ends})


def refreshed(objective: Objective, peak: Peak) -> Peak:
    """With the value and curvature at the peak itself, where that is cheap.

    A climb ends with those from before its last step, which leave about seven digits in a standard error.
    """
    ascent, rows = peak.ascent, objective.rows
    if ascent.outcome != "converged" or peak.contact or objective.corners is not None or rows.size > REFRESHED_ROWS:
        return peak
    sharpness = np.abs(ascent.hessian.diagonal()) / rows.total_weight
    if not (np.abs(ascent.step) * np.where(objective.layout.unitless, 1, np.sqrt(sharpness)) > 1e-10).any():
        return peak
    sums = objective(peak.point, 2)
    fresh = replace(peak, ascent=replace(ascent, value=sums.value, hessian=sums.hessian))
    return fresh if is_usable(sums, peak.free) else peak


def settle(objective: Objective, peak: Peak) -> Peak:
    """Puts each bounded parameter that is still heading for an end exactly there, if that is no worse."""
    while peak.ascent.outcome == "levelled":
        heading = np.flatnonzero(objective.layout.bounded & peak.free & (np.abs(peak.ascent.step) > 0.05))
        heading = heading[np.argsort(-np.abs(peak.point[heading]), kind="stable")]
        moves = (_at_end(objective, peak, int(k), together) for together in (False, True) for k in heading)
        better = next(filter(None, moves), None)
        if better is None:
            break
        peak = better
    return peak


def _at_end(objective: Objective, peak: Peak, coordinate: int, together: bool) -> Peak | None:
    """`together` takes along the parameters that are heading off with this one, as a and b do in a Beta."""
    step, free = peak.ascent.step, peak.free.copy()
    free[coordinate] = False
    upper = bool(step[coordinate] > 0)
    carried = objective.layout.bounded & free & (np.abs(step) > 0.05) & together
    for far in FAR[-1:] if together else FAR:
        distance = max(far - peak.point[coordinate] * np.sign(step[coordinate]), 20)
        point = peak.point.copy()
        point[coordinate] += distance * np.sign(step[coordinate])
        # Parameters that leave together keep a power law, whose exponent the steps give only roughly.
        point[carried] += distance * np.round(2 * step[carried] / abs(step[coordinate])) / 2
        sums = objective(point, 2)
        if is_usable(sums, free) and sums.value >= peak.value - peak.tolerance:
            ascent = maximise(objective, point, space_of(objective, free))
            along = {
                int(k): bool(step[k] > 0) for k in np.flatnonzero(np.abs(ascent.point - peak.point) * carried > 10)
            }
            if ascent.level and ascent.value <= peak.value + 1e-3:  # a larger gain is an unbounded likelihood
                return replace(peak, ascent=ascent, free=free, ends={**peak.ends, coordinate: upper, **along})
    return None


def at_data_extremes(objective: Objective, start: Floats) -> Peak | None:
    """The closed form where an end of the support is a parameter: the most extreme value, if the slope agrees."""
    layout = objective.layout
    ends = {
        k: upper for k, p in layout.plain.items() for name, upper in layout.unknowns.edges if p.parameter.name == name
    }
    if not ends:
        return None
    held, outward = list(ends), np.where(list(ends.values()), 1.0, -1.0)
    point, free = start.copy(), layout.free.copy()
    point[held], free[held] = FAR[0] * outward, False
    ascent = maximise(objective, point, space_of(objective, free))
    inside = ascent.point.copy()
    inside[held] = start[held] + 12 * outward
    if not ascent.level or not (objective(inside, 1).gradient[held] * outward > 1e-13).all():
        return None
    return settle(objective, Peak(ascent, free, ends))
