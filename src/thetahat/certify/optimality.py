"""What can be said of a peak where the prior has corners: its optimality conditions, and whether it is unique."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from thetahat.arrays import Floats, Integers, Mask
from thetahat.certify.diagnosis import examined, smooth_coordinates
from thetahat.certify.existence import separation
from thetahat.errors import ConvergenceError
from thetahat.language.spelling import listing
from thetahat.objective import Objective
from thetahat.solve.active_set import DEPENDENT, slack
from thetahat.solve.newton import Curvature, restricted
from thetahat.solve.peak import WELL_CONDITIONED, Peak
from thetahat.solve.proximal import posterior_hessian
from thetahat.solve.recipe import typical_response

SELECTED = (
    "the lasso puts estimates exactly on its kink, so they are not near Normal, "
    "and curvature says nothing of which ones it picks"
)
Hessians = Callable[[Integers], Floats]  # of the smooth part, among the given coordinates


def examined_at_corners(objective: Objective, peak: Peak, start: Floats, proved: bool) -> Peak:
    """As `examined`, but a top that is flat between corners passes."""
    assert objective.prior is not None
    if peak.contact:
        peak = _snapped(objective, peak)
    elif peak.ascent.level:
        point = peak.point
        gradient = objective.without_prior(point, 1).gradient + objective.prior.smooth_part(point, 1).gradient
        peak = with_conditions_checked(objective, peak, gradient, lambda at: posterior_hessian(objective, point, at))
    hessian = peak.ascent.hessian
    if len(hessian) < len(peak.point):
        unrestrained = Curvature(restricted(hessian, objective.unrestrained[peak.free]))
        if peak.ascent.outcome == "converged" and unrestrained.pivot > WELL_CONDITIONED and Curvature(hessian).definite:
            return peak
        if separated := separation(objective, peak):
            raise separated
        whole = posterior_hessian(objective, peak.point, np.arange(len(peak.point)))
        peak = replace(peak, ascent=replace(peak.ascent, hessian=whole))
    return examined(objective, peak, start, proved)


def _snapped(objective: Objective, peak: Peak) -> Peak:
    """Where the likelihood's own kinks determine a coefficient, they may put it on the prior's but for rounding."""
    corners, point = objective.corners, peak.point.copy()
    assert corners is not None
    unit = np.where(objective.layout.unitless, 1, np.abs(typical_response(objective)).mean())
    for places in (*corners.kinks, corners.low, corners.high):
        near = objective.layout.free & (np.abs(point - places) < 1e-9 * unit)
        point[near] = places[near]
    if (value := objective(point, 0).value) < peak.value - peak.tolerance:
        return peak
    return replace(peak, ascent=replace(peak.ascent, point=point, value=value), free=peak.free & ~corners.holds(point))


def with_conditions_checked(
    objective: Objective, peak: Peak, gradient: Floats, hessians: Hessians, independent: bool = False
) -> Peak:
    """Checks each coordinate that is on a corner against the smooth part's gradient, and finds any flat top.

    `independent` says that those off a corner are known to be.
    """
    corners, point, hessian = objective.corners, peak.point, peak.ascent.hessian
    assert corners is not None
    scale = np.zeros(len(point))
    scale[peak.free if len(hessian) < len(point) else ...] = np.sqrt(np.abs(hessian.diagonal()))
    scale[scale == 0] = np.median(scale[scale > 0]) if scale.any() else 0  # working columns are of one size
    allowed = 100 * slack(corners, point, scale, objective.rows.total_weight)
    up, down = corners.margins(point, gradient)
    held, margin = objective.layout.free & corners.holds(point), np.maximum(up, down)
    if peak.ascent.outcome == "converged" and (broken := held & (margin > 100 * allowed)).any():
        names = listing(np.array(objective.layout.coordinates)[broken])
        raise ConvergenceError(f"The solver stopped where the optimality conditions fail for {names}.")
    tied = held & (margin >= -allowed)
    if not tied.any() and (independent or Curvature(restricted(hessian, peak.free)).pivot > WELL_CONDITIONED):
        return peak
    among = np.flatnonzero(peak.free | tied)
    outward = np.where(tied, np.where(up > down, 1, -1), 0)[among]
    twins, spare = _flat_top(hessians(among), outward, corners.present[among])
    free = peak.free.copy()
    free[among[spare]] = False
    hessian = hessian if len(hessian) == len(point) else restricted(hessian, free[peak.free])
    return replace(peak, ascent=replace(peak.ascent, hessian=hessian), free=free, twins=tuple(among[twins].tolist()))


def _flat_top(hessian: Floats, outward: Integers, cornered: Mask) -> tuple[Mask, Integers]:
    """The coordinates that can move at no cost, and some off a corner that can be held to stop that.

    `outward` is the one way that each on a corner may go, and 0 for the others.
    """
    from scipy.linalg import qr

    scaled, off = Curvature(hessian).scaled, outward == 0
    null, inner = _null_space(scaled), _null_space(scaled[np.ix_(off, off)])
    twins = np.zeros(len(scaled), dtype=bool)
    twins[off] = (np.abs(inner) > 1e-6).any(axis=1)
    if null.shape[1] > inner.shape[1]:
        twins |= np.abs(null @ _allowed_move(null[~off] * outward[~off, None])) > 1e-6
    # A dependence among coordinates without corners is no plateau but a ridge, and is left to be reported.
    stoppable = inner[cornered[off]]
    rank = np.linalg.matrix_rank(stoppable, tol=1e-6) if stoppable.size else 0
    spare = qr(stoppable.T, mode="r", pivoting=True)[1][:rank] if rank else np.zeros(0, dtype=np.intp)
    return twins & cornered, np.flatnonzero(off & cornered)[spare]


def _null_space(scaled: Floats) -> Floats:
    values, vectors = np.linalg.eigh(scaled)
    null: Floats = vectors[:, np.abs(values) < DEPENDENT]
    return null


def _allowed_move(moves: Floats) -> Floats:
    """A combination of the columns that makes as many rows positive as can be, and none negative."""
    from scipy.optimize import linprog

    moves = np.where(np.abs(moves) > 1e-9, moves, 0)
    count, width = moves.shape
    result = linprog(
        np.r_[np.zeros(width), -np.ones(count)],
        A_ub=np.hstack([-moves, np.eye(count)]),
        b_ub=np.zeros(count),
        bounds=[(-1e4, 1e4)] * width + [(0, 1)] * count,
    )
    return result.x[:width] if result.x is not None and result.x[width:].max() > 0.5 else np.zeros(width)


def conditions_met(objective: Objective, peak: Peak) -> str:
    """A clause for the certificate; empty unless the prior has kinks."""
    corners = objective.corners
    if corners is None or not len(corners.kinks):
        return ""
    kinked, held = corners.kinked.sum(), corners.on_kink(peak.point).sum()
    return (
        f"The optimality conditions hold for every estimate, with {held:,} of {kinked:,} on the prior's kink"
        + ", and the likelihood is at a kink too" * (peak.contact == "kink")
    )


def flat_top(objective: Objective, peak: Peak) -> str:
    """A sentence for the certificate, after a space; empty if the maximum is unique."""
    if not peak.twins:
        return ""
    names = listing(objective.layout.coordinates[k] for k in peak.twins)
    return (
        f" The top is flat: the columns of {names} depend on each other or on the rest, so other estimates "
        "do exactly as well and predict the same for these rows. This is one of them."
    )


def walls_reached(objective: Objective, peak: Peak) -> list[str]:
    """For the certificate, the place where estimates are at an end of their prior's support, if any are."""
    corners = objective.corners
    reached = [] if corners is None else np.flatnonzero(corners.on_wall(peak.point) & np.isfinite(peak.point)).tolist()
    if not reached:
        return []
    assert objective.prior is not None
    values, names = objective.prior.exact_values(peak.point), objective.layout.coordinates
    return [listing(f"{names[k]} = {values[names[k]]:g}" for k in reached) + ", where the prior's support ends"]


def without_errors(objective: Objective, peak: Peak) -> dict[str, str]:
    """Why the prior leaves some estimates without a standard error."""
    corners, layout = objective.corners, objective.layout
    if corners is None:
        return {}
    selected = corners.kinked
    selected[list(layout.plain)] &= ~smooth_coordinates(peak)[list(layout.plain)]
    undetermined = np.zeros(layout.size, dtype=bool)
    undetermined[list(peak.twins)] = True
    reasons = {
        "the top is flat, so the data do not determine it": undetermined,
        "it is on a boundary, where its estimate is not near Normal": corners.on_wall(peak.point),
        SELECTED: selected,
    }
    names = layout.coordinates
    return {names[k]: reason for reason, mask in reasons.items() for k in np.flatnonzero(mask).tolist()}
