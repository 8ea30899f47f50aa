"""Maxima that sit where the likelihood is not smooth: on a kink, or against a wall of the support or a range.

Kinks are rounded off and walls become barriers, less and less, so that Newton's method can follow
the maximum in. The point is then put exactly on the edges that it has reached.
"""

from dataclasses import dataclass, replace

import numpy as np

from thetahat.arrays import Floats, Mask
from thetahat.graph import ZERO, Node, minimum, total
from thetahat.objective import Objective
from thetahat.solve.newton import EPS, Ascent, maximise
from thetahat.solve.peak import FAR, Peak, climb, space_of
from thetahat.symbolic.expansion import expansion_of
from thetahat.symbolic.likelihood import SOFTNESS, edge_scale

REACHED = 1e-6  # how near an edge counts as on it, relative to the typical distance
_CELLS = 10_000_000  # of the Jacobian; beyond that, only the rows nearest to an edge are looked at


def edges_of(objective: Objective) -> list[Node]:
    return objective.likelihood.kinks + objective.likelihood.walls


def _typical(distances: Floats) -> float:
    sizes = np.abs(distances[np.isfinite(distances) & (distances != 0)])
    return float(np.quantile(sizes, 0.75, method="higher")) if len(sizes) else 1.0


def _scales(objective: Objective, point: Floats) -> Floats:
    """Each edge's typical distance from the rows.

    One that is the same for all rows has no such thing, and takes the move that one row's standard error gives it.
    """
    edges = edges_of(objective)
    distances = objective.rowwise(edges, point)
    scales = np.array([_typical(each) for each in distances])
    if shared := [k for k, each in enumerate(distances) if np.ptp(each) == 0]:
        few = objective.sample(200)
        squares = (np.nan_to_num(few.scores(point)) ** 2).mean(axis=0)
        units = np.where(squares > 0, squares, np.inf) ** -0.5
        moves = np.nan_to_num(np.abs(edge_slopes(few, point)[:: few.rows.size])) @ np.where(
            objective.layout.unitless, 0, units
        )
        scales[shared] = np.maximum(scales, moves)[shared]
    return scales


def within_walls(objective: Objective, point: Floats, free: Mask | None = None) -> Floats:
    """A point where no wall is crossed, if one is near: least squares on how far the rows fall short of a margin."""
    walls = objective.likelihood.walls
    scales = {edge_scale(k): _typical(margins) for k, margins in enumerate(objective.rowwise(walls, point))}
    shortfall = total(minimum(wall / edge_scale(k) - SOFTNESS, 0) ** 2 for k, wall in enumerate(walls))
    for margin in 0.01 ** np.arange(1, 6):
        relaxed = replace(
            objective, value=-shortfall / SOFTNESS**2, settings={**objective.settings, **scales, SOFTNESS: margin}
        )
        point = maximise(relaxed.without_prior, point, space_of(objective, free), 50).point
        if np.isfinite(objective(point, 0).value):
            break
    return point


def is_against_wall(objective: Objective, point: Floats, free: Mask, within: float) -> bool:
    """Newton's method jams there, and its steps shrink as if it had arrived. A wall that is held does not count."""
    layout = objective.layout
    walls = [k for k, wall in enumerate(objective.likelihood.walls) if (layout.coordinates_under([wall]) & free).any()]
    return bool(walls) and any(objective.each(_touches_wall, point, walls, within))


def _touches_wall(objective: Objective, point: Floats, walls: list[int], within: float) -> bool:
    margins = objective.rowwise([objective.likelihood.walls[k] for k in walls], point)
    furthest = (np.max(margin, where=np.isfinite(margin), initial=0) for margin in margins)
    return any((m < within * size).any() for m, size in zip(margins, furthest, strict=True))


def rounded_off(objective: Objective, point: Floats, free: Mask, softness: float) -> Objective:
    """With kinks rounded off and walls made barriers, on the scale of the rows' distances from them at the point."""
    scales = _scales(objective, point)
    return _softened(objective, scales, free, softness)


def _softened(objective: Objective, scales: Floats, free: Mask, softness: float) -> Objective:
    """A kink that no free coordinate can move is left sharp."""
    settings = {edge_scale(k): scale for k, scale in enumerate(scales)} | {SOFTNESS: softness}
    for k, kink in enumerate(objective.likelihood.kinks):
        if not (objective.layout.coordinates_under([kink]) & free).any():
            settings[edge_scale(k)] = 1e-100
    return replace(objective, value=objective.likelihood.softened, settings={**objective.settings, **settings})


def climb_to_edges(objective: Objective, start: Floats, free: Mask | None = None) -> Peak:
    """Rounding off can erase the peak that the start is on. If the climb ends lower, it is repeated with less."""
    objective.require_rows("The climb has run into an edge of the support or of a parameter's range. To follow it")
    free, height = objective.layout.free if free is None else free, objective(start, 0).value
    for coarsest in (1, 3, 6):
        peak = _through_softenings(objective, start, free, coarsest)
        if not peak.value < height - peak.tolerance or peak.ascent.outcome in ("exhausted", "escaped"):
            break
    return peak


def stepped_coordinates(objective: Objective) -> Mask:
    """Those that only place jumps, as a change point does, so that the likelihood is a staircase in them."""
    if not objective.likelihood.kinks:
        return np.zeros(objective.layout.size, dtype=bool)
    layout, pairs = objective.layout, zip(objective.layout.predictors, objective.expansion.gradient, strict=True)
    without_slope = layout.coordinates_under(predictor.variable for predictor, slope in pairs if slope is ZERO)
    return without_slope & layout.coordinates_under(objective.likelihood.kinks) & layout.free


def centred_on_stair(objective: Objective, peak: Peak, stepped: Mask) -> Peak:
    """From the top of one stair, which was climbed with the `stepped` coordinates held."""
    scales = _scales(objective, peak.point)
    return _finish(objective, replace(peak, free=peak.free | stepped), scales)


def _through_softenings(objective: Objective, start: Floats, free: Mask, coarsest: int) -> Peak:
    layout, scales, point = objective.layout, _scales(objective, start), start
    height = -np.inf
    for softness in 0.1 ** np.arange(coarsest, 11):
        softened = _softened(objective, scales, free, softness)
        peak, previous = climb(softened, point, 100, free), point
        if peak.ascent.outcome == "stalled" and _survey(objective, peak.point, peak.free, scales).reached.any():
            return _finish(objective, peak, scales)  # at a jump to zero density, which cannot be rounded off
        if peak.ascent.outcome in ("escaped", "infeasible") or (softness > 1e-4 and not peak.ascent.level):
            return replace(peak, ascent=replace(peak.ascent, value=objective(peak.point, 0).value))
        if abs(peak.value - height) < 1e-10 + peak.ascent.rounding and not objective.likelihood.walls:
            break  # no kink is near, and the curvature that is left would be rounding
        height = peak.value
        # A parameter at the end of its range is let go again, near that end.
        point = peak.point.copy()
        for k, upper in peak.ends.items():
            point[k] = start[k] * (not layout.bounds(k).high < np.inf) + (15 if upper else -15)
        if softness > 1e-4:  # outliers may have made the start's distances far larger than the fit's
            scales = np.clip(_scales(objective, peak.point), scales / 1000, scales)
    # A barrier holds a parameter off the end of its range, by less at each stage.
    drift = (peak.point - previous) * (layout.bounded & peak.free)
    if (heading := np.abs(drift) > 1).any():
        point, still = np.where(heading, FAR[0] * np.sign(drift), peak.point), peak.free & ~heading
        at_end = climb(softened, point, 100, still)
        if at_end.ascent.level and at_end.value >= peak.value - 100 * peak.tolerance:
            ends = {int(k): bool(drift[k] > 0) for k in np.flatnonzero(heading)}
            peak = replace(at_end, ends={**peak.ends, **ends, **at_end.ends})
    return _finish(objective, peak, scales)


@dataclass(frozen=True)
class _Surroundings:
    """The edges near a point, nearest first, in units of their typical distance."""

    distances: Floats
    slopes: Floats  # by the coordinates; zero for those that are not free
    is_wall: Mask
    reached: Mask
    scores: Floats  # of the same rows, weighted

    def basis(self) -> list[int]:
        """The nearest edges whose slopes are independent."""
        rest = self.slopes / _column_sizes(self.slopes)
        rest /= np.linalg.norm(rest, axis=1, keepdims=True)
        chosen: list[int] = []
        while len(candidates := np.flatnonzero(np.linalg.norm(rest, axis=1) > 1e-7)):
            chosen.append(int(candidates[0]))
            unit = rest[chosen[-1]] / np.linalg.norm(rest[chosen[-1]])
            rest -= np.outer(rest @ unit, unit)
        return chosen

    def directions(self, rows: list[int]) -> Floats:
        """Column j moves edge rows[j] by 1, and the other rows not at all."""
        sizes = _column_sizes(self.slopes)
        directions: Floats = np.linalg.pinv(self.slopes[rows] / sizes) / sizes[:, None]
        return directions


def _column_sizes(matrix: Floats) -> Floats:
    sizes = np.linalg.norm(matrix, axis=0)
    return np.where(sizes > 0, sizes, 1.0)


def edge_slopes(objective: Objective, point: Floats) -> Floats:
    """The Jacobian of every edge of every row, edge after edge."""
    variables = objective.layout.unknowns.variables
    gradients = (expansion_of(edge, variables).gradient for edge in edges_of(objective))
    return np.vstack([objective.jacobian(objective.rowwise(gradient, point)) for gradient in gradients])


def _survey(objective: Objective, point: Floats, free: Mask, scales: Floats) -> _Surroundings:
    edges = edges_of(objective)
    distances = np.array(objective.rowwise(edges, point)) / scales[:, None]
    most = _CELLS // (len(edges) * len(point))
    if objective.rows.size > most:
        rows = np.sort(np.argsort(np.nan_to_num(np.abs(distances), nan=np.inf).min(axis=0))[:most])
        objective, distances = objective.take(rows), distances[:, rows]
    size = objective.rows.size
    slopes = np.where(free, edge_slopes(objective, point), 0) / np.repeat(scales, size)[:, None]
    is_wall = np.repeat(np.arange(len(edges)) >= len(objective.likelihood.kinks), size)
    distances = distances.ravel()
    order = np.flatnonzero(np.isfinite(distances + slopes.sum(axis=1)) & slopes.any(axis=1))
    order = order[np.argsort(np.abs(distances[order]), kind="stable")]
    reached = np.abs(distances[order]) <= REACHED + 8 * EPS * (np.abs(slopes[order]) @ np.abs(point))
    weights = 1 if objective.rows.weights is None else objective.rows.weights[:, None]
    scores = np.nan_to_num(objective.scores(point) * weights) * free
    return _Surroundings(distances[order], slopes[order], is_wall[order], reached, scores)


def _snapped(objective: Objective, point: Floats, near: _Surroundings, active: list[int]) -> Floats:
    """On the active edges: as near as rounding allows on the inside of a wall, or on the higher side of a jump."""
    directions, height = near.directions(active), objective(point, 0).value
    for margin in (0, *np.outer(EPS * 4.0 ** np.arange(14), [1, -1]).ravel()):
        moved: Floats = point - directions @ (
            near.distances[active] - np.where(near.is_wall[active], abs(margin), margin)
        )
        if objective(moved, 0).value > height - 1e-3:
            return moved
    return point


def _finish(objective: Objective, peak: Peak, scales: Floats) -> Peak:
    point, free = peak.point, peak.free
    for _ in range(20):
        near = _survey(objective, point, free, scales)
        basis = near.basis()
        if active := [row for row in basis if near.reached[row]]:
            point = _snapped(objective, point, near, active)
            near = _survey(objective, point, free, scales)
            basis = near.basis()
        directions = near.directions(basis)
        if objective.prior is not None:  # a curved prior leaves a plateau only in the coordinates that it spares
            spared = _survey(objective, point, free & objective.unrestrained, scales)
            directions = np.hstack([spared.directions(spared.basis()), directions])
        point, flat, improved = _centred(objective, point, near, free, scales, directions, peak.tolerance)
        if not improved and (endless := _endless(objective, point, near, directions, peak.tolerance)) is not None:
            moving = np.abs(endless * _column_sizes(near.slopes)) > 1e-9
            value, _, hessian = objective(point, 2)
            return replace(
                peak, ascent=Ascent("levelled", point, value, hessian, endless, moving, peak.ascent.rounding)
            )
        active = [row for row in basis if near.reached[row]]
        touching = near.slopes[active].any(axis=0) | flat
        # What no edge determines is smooth, and is finished by Newton's method.
        ascent = maximise(objective, point, space_of(objective, free & ~touching))
        point = ascent.point
        if not improved:
            on_wall = near.is_wall[active].any() or (flat.any() and near.is_wall.all())
            contact = "wall" if on_wall else "kink" if touching.any() else ""
            touched = tuple(np.flatnonzero(touching).tolist())
            return replace(peak, ascent=ascent, contact=contact, touching=touched, flat=bool(flat.any()))  # type: ignore[arg-type]
    return replace(peak, ascent=replace(ascent, outcome="stalled"))


def _endless(
    objective: Objective, point: Floats, near: _Surroundings, directions: Floats, tolerance: float
) -> Floats | None:
    """A direction in which no edge lies ahead and the value stays the same, so that the top is no peak."""
    value = objective(point, 0).value
    for direction in (*directions.T, *-directions.T):
        rates = near.slopes @ direction
        ahead = (np.abs(rates) > 1e-9) & ~near.reached & (near.distances * rates < 0)
        heights = (objective(point + length * direction, 0).value for length in (0.1, 1, 100))
        if not ahead.any() and all(abs(height - value) <= 10 * tolerance for height in heights):
            return np.asarray(direction)
    return None


def _centred(
    objective: Objective,
    point: Floats,
    near: _Surroundings,
    free: Mask,
    scales: Floats,
    directions: Floats,
    tolerance: float,
) -> tuple[Floats, Mask, bool]:
    """Looks both ways along each direction, as far as the next edge, and moves to the middle of a plateau.

    Returns the point, the coordinates in which the top is flat, and whether there was a way up.
    """
    flat = np.zeros(len(point), dtype=bool)
    value = objective(point, 0).value
    for direction in directions.T:
        rates = near.slopes @ direction
        crossing = (np.abs(rates) > 1e-9) & ~near.reached
        lengths = -near.distances[crossing] / rates[crossing]
        span = 0.0
        plateau = False
        for length in (lengths[lengths > 0].min(initial=np.inf), lengths[lengths < 0].max(initial=-np.inf)):
            probe = objective(point + 1e-3 * np.clip(length, -1, 1) * direction, 1)
            if probe.value > value + 100 * tolerance:
                ahead = [point + share * np.clip(length, -1, 1) * direction for share in (1e-3, 0.5, 1)]
                return max(ahead, key=lambda place: np.nan_to_num(objective(place, 0).value, nan=-np.inf)), flat, True
            slope = abs(probe.gradient[free] @ direction[free])
            level = slope <= 1e-10 * np.abs(near.scores @ direction).sum() and probe.value >= value - tolerance
            if (
                level
                and np.isfinite(length)
                and objective(point + length / 2 * direction, 0).value >= value - tolerance
            ):
                span, plateau = span + length, True
        if plateau:
            point = point + span / 2 * direction
            flat |= np.abs(direction * _column_sizes(near.slopes)) > 1e-9
            near = _survey(objective, point, free, scales)
    return point, flat, False
