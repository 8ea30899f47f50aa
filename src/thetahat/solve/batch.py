"""Newton's method on many small problems at once. It keeps only those whose maximum is plainly regular."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from thetahat.arrays import Floats, Integers, Mask
from thetahat.solve.newton import EPS, SETTLED

# From some of the problems and a point for each, to their values, gradients and Hessians.
Functions = Callable[[Integers, Floats], tuple[Floats, Floats, Floats]]

EVALUATIONS = 60
_REACH = 3.0  # the longest step on a unitless scale
_CLEAR_PIVOT = 1e-5
_CLEAR_SCATTER = 1e-8  # one row's standard error, relative to the estimate; below that, the fit may be perfect


@dataclass(frozen=True)
class Maxima:
    found: Mask
    points: Floats
    covariances: Floats  # of the free coordinates


def maximise_each(functions: Functions, start: Floats, free: Mask, unitless: Mask, sizes: Floats) -> Maxima:
    """The stopping test is that of `maximise`. `sizes` holds each problem's number of observations."""
    count, width, unitless = len(sizes), int(free.sum()), unitless[free]
    points, steps = np.tile(start, (count, 1)), np.zeros((count, len(start)))
    values, promises = np.full(count, -np.inf), np.zeros(count)
    found, covariances = np.zeros(count, dtype=bool), np.full((count, width, width), np.nan)
    active = np.arange(count)
    for _ in range(EVALUATIONS):
        value, gradient, hessian = functions(active, points[active] + steps[active])
        gradient, curvature = gradient[:, free], -hessian[:, free][:, :, free]
        rounding = 8 * EPS * (np.abs(value) + sizes[active])
        usable = np.isfinite(value + gradient.sum(axis=1) + curvature.sum(axis=(1, 2)))
        gained = usable & (value - values[active] >= 1e-4 * promises[active] - rounding)
        back, moved = active[~gained], active[gained]
        steps[back] *= 0.3
        promises[back] *= 0.3
        points[moved] += steps[moved]
        values[moved], gradient, curvature, size = value[gained], gradient[gained], curvature[gained], sizes[moved]

        inverse, pivot = _inverses(curvature)
        step = np.einsum("gij,gj->gi", inverse, gradient)
        decrement = np.einsum("gi,gi->g", gradient, step)
        unit = np.sqrt(size[:, None] / np.abs(np.einsum("gii->gi", curvature)))
        settled = (np.abs(step) <= SETTLED * np.where(unitless, 1, unit)).all(axis=1) & (decrement <= 1e-13 * size)
        scattered = (unit > _CLEAR_SCATTER * (np.abs(points[moved][:, free]) + unitless)).all(axis=1)
        length = _REACH / np.abs(step[:, unitless]).max(axis=1, initial=_REACH)
        steps[np.ix_(moved, free)], promises[moved] = step * length[:, None], decrement * length
        found[moved], covariances[moved] = settled & scattered & (pivot > _CLEAR_PIVOT), inverse
        active = np.sort(np.r_[back[steps[back].any(axis=1)], moved[~settled & np.isfinite(decrement)]])
        if not len(active):
            break
    return Maxima(found, points + steps, covariances)


def _inverses(curvatures: Floats) -> tuple[Floats, Floats]:
    """Each inverse, and its smallest pivot at a unit diagonal. Where that is not positive, curvatures count by size."""
    diagonal = np.abs(np.einsum("gii->gi", curvatures))
    scale = np.sqrt(np.where(diagonal > 0, diagonal, 1))
    scales = scale[:, :, None] * scale[:, None, :]
    swept, smallest = (curvatures / scales).transpose(1, 2, 0).copy(), np.ones(len(curvatures))
    for k in range(len(swept)):  # Gauss-Jordan, because LAPACK would fail them all for one that is not definite
        pivot, column = swept[k, k].copy(), swept[k] / swept[k, k]
        smallest = np.fmin(smallest, pivot)
        swept -= swept[k, :, None] * column
        swept[k], swept[:, k], swept[k, k] = column, column, -1 / pivot
    inverses = -swept.transpose(2, 0, 1)
    if (others := ~(smallest > 4 * EPS)).any():
        values, vectors = np.linalg.eigh(np.nan_to_num(curvatures[others] / scales[others]))
        inverses[others] = vectors / np.maximum(np.abs(values), 1e-8)[:, None, :] @ vectors.transpose(0, 2, 1)
    return inverses / scales, smallest
