"""Examining a peak that is not plainly regular: it is passed, or the reason why there is no answer is raised."""

from dataclasses import replace

import numpy as np

from thetahat.arrays import Floats, Integers, Mask
from thetahat.certify.existence import separation
from thetahat.certify.naming import involved, limit_of
from thetahat.certify.ridges import flat_directions, is_flat_everywhere, not_identified, sensitivities
from thetahat.errors import ConvergenceError, NoMaximumError, ThetahatError
from thetahat.families import Mixed
from thetahat.language.spelling import listing
from thetahat.objective import Objective
from thetahat.solve.newton import Curvature, maximise, restricted
from thetahat.solve.peak import Peak, settle, space_of

WELL_CONDITIONED = 1e-7  # the smallest scaled pivot that needs no second look


def smooth_coordinates(peak: Peak) -> Mask:
    smooth = peak.free.copy()
    smooth[list(peak.touching)] = False
    return smooth


def examined(objective: Objective, peak: Peak, start: Floats, proved: bool) -> Peak:
    """The peak, perhaps climbed a little further, if it is an isolated maximum."""
    layout, smooth, alone = objective.layout, smooth_coordinates(peak), objective.unrestrained
    if peak.contact:
        directions, flat = flat_directions(sensitivities(objective, peak.point), peak.free & alone)
        if (flat & ~smooth).any():  # a ridge among the smooth coordinates alone shows in their curvature
            degenerate = objective.model.family.degenerate
            raise _failure(objective, peak, start) if degenerate else not_identified(involved(layout, directions, flat))
    curvature = Curvature(restricted(peak.ascent.hessian, smooth))
    sharp = peak.ascent.outcome == "converged" and curvature.pivot > WELL_CONDITIONED
    if sharp and (proved or not _plateau(objective, peak, smooth).any()):
        return peak
    if separated := separation(objective, peak):
        raise separated
    if peak.ascent.outcome == "levelled" and curvature.definite and not peak.contact:
        # A near miss levels off long before it turns, so it gets more time.
        ascent = maximise(objective, peak.point, space_of(objective, peak.free), 150, patience=60)
        if ascent.outcome == "converged":
            peak = settle(objective, replace(peak, ascent=ascent))
            curvature = Curvature(restricted(peak.ascent.hessian, smooth))
    if not peak.ascent.level:
        raise _failure(objective, peak, start)

    scores = sensitivities(objective, peak.point)
    directions, flat = flat_directions(scores, smooth & alone, 1e-9 if curvature.definite else 1e-5)
    if flat.any() and curvature.pivot <= WELL_CONDITIONED:
        raise _flatness(objective, peak, directions, flat)
    level_sides = _plateau(objective, peak, smooth)
    if (level_sides == 2).any():  # a parameter that cancels, so that its scores are rounding rather than zero
        raise not_identified([layout.coordinates[k] for k in np.flatnonzero(level_sides == 2)])
    running = (level_sides > 0) | (_still_moving(objective, peak, smooth, curvature) & curvature.definite)
    if running.any():
        raise _runaway(objective, peak, peak.ascent.step[:, None], running)
    if not curvature.definite:
        directions = np.zeros((layout.size, 1))
        directions[smooth, 0] = curvature.weakest()[1]
        flat[smooth] = np.abs(directions[smooth, 0] * curvature.scale) > 1e-3
        raise _flatness(objective, peak, directions, flat)
    return peak


def _plateau(objective: Objective, peak: Peak, smooth: Mask) -> Integers:
    """On how many sides of each plain coordinate a standard error costs nothing, as when exp(-k*x) has underflowed."""
    layout = objective.layout
    found = np.zeros(layout.size, dtype=int)
    for k in layout.plain:
        sharpness = abs(peak.ascent.hessian[k, k])
        # A curvature that has faded away leaves the coordinate far less certain than it is large.
        if smooth[k] and not sharpness * (1 if layout.unitless[k] else peak.point[k] ** 2) > 1e-2:
            for move in np.array([1, -1]) * (sharpness**-0.5 if sharpness else abs(peak.point[k]) or 1):
                probe = peak.point + np.where(
                    np.arange(layout.size) == k, np.clip(move, -30, 30) if layout.unitless[k] else move, 0
                )
                found[k] += abs(objective(probe, 0).value - peak.value) <= peak.tolerance
    return found


def _still_moving(objective: Objective, peak: Peak, smooth: Mask, curvature: Curvature) -> Mask:
    """Where the last step is more than rounding can explain."""
    ascent = peak.ascent
    allowed = 1e-4 * np.where(objective.layout.unitless, 1, np.abs(peak.point))
    if ascent.rounding > 1e-8 and curvature.definite:
        errors = np.linalg.norm(curvature.root_of_inverse(), axis=1)
        noise = 3 * np.sqrt(ascent.rounding) * errors
        allowed[smooth] = np.maximum(allowed[smooth], np.minimum(noise, 1e3 * allowed[smooth]))
    return ascent.moving & smooth & (np.abs(ascent.step) > allowed)


def _flatness(objective: Objective, peak: Peak, directions: Floats, flat: Mask) -> ThetahatError:
    layout = objective.layout
    names = involved(layout, directions, flat)
    is_mixture = isinstance(objective.model.family.tails, Mixed) and objective.model.family.guess is None
    vanished = any(layout.bounds(k).kind == "weight" for k in peak.ends)
    if is_mixture and (vanished or not is_flat_everywhere(objective, peak.point, layout.free, flat)):
        return not_identified(names, "The data show fewer distinct components than the mixture has: use fewer.")
    if peak.ends:
        ends = listing(
            f"{layout.coordinates[k]} = {end_value(objective, k, upper):g}" for k, upper in peak.ends.items()
        )
        return NoMaximumError(
            f"The likelihood is highest in the limit {ends}, where nothing determines {listing(names)}. "
            "Use a simpler family, fix a parameter, or add a prior.",
            limit_of(layout, peak.point, names),
        )
    if is_flat_everywhere(objective, peak.point, smooth_coordinates(peak), flat):
        return not_identified(names)
    return _runaway(objective, peak, directions, flat)


def end_value(objective: Objective, coordinate: int, upper: bool) -> float:
    bounds = objective.layout.bounds(coordinate)
    return bounds.high if upper else bounds.low


def _runaway(objective: Objective, peak: Peak, directions: Floats, running: Mask) -> NoMaximumError:
    names = involved(objective.layout, directions, running)
    return NoMaximumError(
        f"There is no maximum: the likelihood keeps rising, or stays level, as {listing(names)} "
        f"run{'s' * (len(names) == 1)} off without end. The data are as well described by a limit of this model. "
        "Use that simpler model, fix or bound a parameter, or add a prior. If you know of a peak, give it as `start`.",
        # Where every row has become certain, there is nothing left to determine the others.
        limit_of(objective.layout, peak.point, names) if peak.ascent.level and abs(peak.value) > 1e-6 else None,
    )


def _failure(objective: Objective, peak: Peak, start: Floats) -> ThetahatError:
    layout, ascent, family = objective.layout, peak.ascent, objective.model.family
    travel = (peak.point - start) * peak.free
    far = layout.unitless & (np.abs(travel) > 12)
    if far.any() or (family.degenerate and ascent.outcome != "infeasible"):
        names = involved(layout, (travel * far)[:, None], far)
        course = f" as {listing(names)} run{'s' * (len(names) == 1)} off" if names else ""
        cause = f"because {family.degenerate}" if family.degenerate else "as it can when some rows are fitted exactly"
        return NoMaximumError(
            f"There is no maximum: from every start the likelihood kept growing{course}, {cause}. "
            "Fix or bound a parameter, add a prior, or use a simpler model."
        )
    if ascent.outcome != "infeasible":
        directions, flat = flat_directions(
            sensitivities(objective, peak.point), peak.free & objective.unrestrained, 1e-5
        )
        if flat.any():
            return _flatness(objective, peak, directions, flat)
    how = {"exhausted": "ran out of steps", "infeasible": "met an undefined derivative"}
    return ConvergenceError(
        f"The solver {how.get(ascent.outcome, 'could make no more progress')} before it reached a maximum. "
        "Give start values (start={...}, or --start), or bound the parameters."
    )
