"""Large data is climbed on samples first, so that few passes over all the rows are left.

All of this only chooses where Newton's method starts. Its stopping test is on all rows, with their own Hessian.
"""

import numpy as np

from thetahat.arrays import Floats
from thetahat.objective import Objective, Sums
from thetahat.objective.compiled_sums import CompiledSums
from thetahat.solve.least_squares import linear_gaussian
from thetahat.solve.newton import SETTLED, Ascent, Curvature, Function, Space, maximise, restricted
from thetahat.solve.peak import Peak, space_of

SMALLEST = 4000  # rows in a sample
ROWS_PER_COORDINATE = 60
GROWTH = 8  # from one sample to the next

# A sample with so many rows for each coordinate is two Newton steps from the maximum.
_AMPLE = 8000
# With so many coordinates, a gradient alone costs much less than a Hessian.
_WIDE = 20
# An old Hessian is kept while each step is at most this fraction of the one before.
_CONTRACTION = 0.08


def first_sample(whole: Objective) -> Objective:
    count = max(SMALLEST, ROWS_PER_COORDINATE * whole.layout.size)
    return whole.sample(count) if whole.rows.size > 3 * count else whole.stand_in()


def next_sample(whole: Objective, sample: Objective) -> Objective:
    count = GROWTH * sample.rows.size
    return whole.sample(count) if whole.rows.size > 3 * count else whole


def carried_over(peak: Peak, start: Floats) -> Floats:
    """A sample's peak as the start for more rows. What the sample left undetermined, such as a rare level, is reset."""
    if not peak.ascent.level:
        return start
    undetermined = peak.ascent.moving & (peak.ascent.outcome != "converged")
    undetermined[list(peak.ends)] = True
    return np.where(undetermined, start, peak.point)


def is_smooth(objective: Objective) -> bool:
    return not (objective.likelihood.kinks or objective.likelihood.walls)


def approached(whole: Objective, sample: Objective, start: Floats) -> Floats:
    """A point close to the maximum of a smooth likelihood, by the cheapest way there."""
    if linear_gaussian(whole.likelihood):  # one step is exact from anywhere
        return start
    size = whole.rows.size
    share = sample.rows.size / size
    ascent = _roughly(sample, whole, start, share)
    wanted = min(1 / GROWTH, _AMPLE * len(start) / size, whole.stand_in().rows.size / size)
    if ascent.outcome == "converged" and wanted > 2 * share:
        start, share = ascent.point, 1 / round(1 / wanted)
        ascent = _roughly(_thinned(whole, round(1 / wanted)), whole, start, share)
    if ascent.outcome != "converged":
        return start
    if len(start) < _WIDE or not whole.in_memory:  # a pass over partitions costs about as much without its Hessian
        return ascent.point
    # A sample's Hessian is off by about twice the root of coordinates over rows.
    accurate = 2 * np.sqrt(len(start) / (share * size)) < _CONTRACTION
    return _glide(whole, space_of(whole), ascent.point, ascent.hessian / share if accurate else None)


def _thinned(whole: Objective, every: int) -> Function:
    """The objective on about one row in `every`. A large sample is not copied, but read in place, in runs of rows."""
    sums, prior = whole.without_prior, whole.prior
    if every >= 24 or not isinstance(sums, CompiledSums):
        return whole.sample(whole.rows.size // every)
    if prior is None:
        return lambda point, order: sums(point, order, every)
    return lambda point, order: sums(point, order, every).plus(prior(point, order))


def _roughly(function: Function, whole: Objective, start: Floats, share: float) -> Ascent:
    """Climbs a sample until the error that one more step leaves is within the sample's noise.

    A little added curvature holds back what the sample leaves undetermined, such as a level it has no events of.
    """
    row = whole.rows.total_weight / whole.rows.size
    space = Space(whole.layout.free, whole.layout.unitless, whole.rows.total_weight * share)

    def damped(point: Floats, order: int) -> Sums:
        sums = function(point, order)
        if order == 2:
            own = np.abs(sums.hessian.diagonal())
            sums.hessian[np.diag_indices(len(point))] -= np.where(space.unitless, row, 1e-8 * own + (own == 0))
        return sums

    return maximise(damped, start, space, iterations=30, enough=0.3 * np.sqrt(len(start) * space.size * row))


def _glide(whole: Objective, space: Space, point: Floats, hessian: Floats | None) -> Floats:
    """Newton steps on all rows that keep a Hessian while it serves, until the next step should be negligible."""
    free, behind, height, before = space.free, point, -np.inf, 1.0
    curvature = None if hessian is None else Curvature(restricted(hessian, free))
    for _ in range(12):
        fresh = curvature is None
        sums = whole(point, 2 if fresh else 1)
        if not np.isfinite(sums.value + sums.gradient[free].sum()) or sums.value < height - 1e-12 * abs(height):
            return behind
        if curvature is None:
            curvature = Curvature(restricted(sums.hessian, free))
        if not curvature.definite:
            break
        step = np.zeros(len(point))
        step[free] = curvature.step(sums.gradient[free])
        typical = np.sqrt(abs(sums.gradient[free] @ step[free]) / space.size)
        length = float(max(np.abs(step[space.unitless]).max(initial=0), 3 * typical))
        if not length < 2:
            break
        behind, height, point = point, sums.value, point + step
        rate = length if fresh else length / before
        if 2 * length * rate < SETTLED:
            break
        curvature, before = curvature if rate < _CONTRACTION else None, length
    return point
