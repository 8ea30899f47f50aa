"""Rough climbs from many starts at once, by Levenberg and Marquardt's method, to see where each one leads."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from thetahat.arrays import Floats, Mask

# From points, and perhaps weights for the rows at each, to values, gradients and Hessians.
Functions = Callable[[Floats, Floats | None], tuple[Floats, Floats, Floats]]

_REACH = 3.0  # the longest step on a unitless scale
_FURTHEST = 25.0  # from its start on such a scale, where a climb is plainly on its way to a limit


class Climbs(NamedTuple):
    points: Floats
    values: Floats  # minus infinity where the start was impossible
    arrived: Mask  # whether less than `enough` is left to gain
    evaluations: int  # of all the climbs together


def climb_together(
    functions: Functions,
    starts: Floats,
    free: Mask,
    unitless: Mask,
    iterations: int,
    enough: float,
    weights: Floats | None = None,
) -> Climbs:
    """`starts` is (p, d). `free` is (d,), or (p, d) if each climb holds its own coordinates."""
    points, free = starts.copy(), np.broadcast_to(free, starts.shape)
    values, gradients, hessians = _usable(functions(points, weights), free)
    damping, arrived, evaluations = np.full(len(points), 1e-3), np.zeros(len(points), dtype=bool), len(points)
    active = np.flatnonzero(values > -np.inf)
    for _ in range(iterations):
        if not len(active):
            break
        diagonal = np.abs(np.einsum("pii->pi", hessians[active]))
        scale = np.sqrt(np.where(diagonal > 0, diagonal, 1))
        curvatures, axes = np.linalg.eigh(-hessians[active] / scale[:, :, None] / scale[:, None, :])
        slopes = np.einsum("pij,pi->pj", axes, gradients[active] / scale)
        arrived[active] = (slopes**2 / (np.abs(curvatures) + 1e-12)).sum(axis=1) < enough
        # Where the function is not concave, curvatures count by their size, so that the step goes uphill.
        steps = np.einsum("pij,pj->pi", axes, slopes / (np.abs(curvatures) + damping[active, None])) / scale
        steps *= free[active] * (_REACH / np.abs(steps[:, unitless]).max(axis=1, initial=_REACH))[:, None]
        near = np.abs((points - starts)[active][:, unitless]).max(axis=1, initial=0) < _FURTHEST
        going = ~arrived[active] & near & (damping[active] < 1e9)
        active, trials = active[going], (points[active] + steps)[going]
        if not len(active):
            break
        sums = _usable(functions(trials, None if weights is None else weights[active]), free[active])
        gained, evaluations = sums[0] > values[active], evaluations + len(active)
        for kept, new in zip((points, values, gradients, hessians), (trials, *sums), strict=True):
            kept[active[gained]] = new[gained]
        damping[active] = np.maximum(damping[active] * np.where(gained, 0.2, 10), 1e-12)
    return Climbs(points, values, arrived, evaluations)


def _usable(sums: tuple[Floats, Floats, Floats], free: Mask) -> tuple[Floats, Floats, Floats]:
    """A held coordinate gets no slope and no curvature, and a point with anything undefined is impossible."""
    values, gradients = sums[0], np.where(free, sums[1], 0)
    hessians = np.where(free[:, :, None] & free[:, None, :], sums[2], 0)
    usable = np.isfinite(values + gradients.sum(axis=1) + 1e20 * np.abs(hessians).sum(axis=(1, 2)))
    return np.where(usable, values, -np.inf), gradients, hessians
