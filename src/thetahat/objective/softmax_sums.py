"""Sums over rows for a Categorical of many levels, whose graph would have a Hessian entry for each pair of them."""

import numpy as np
from scipy.linalg.blas import dsyrk

from thetahat.arrays import Floats
from thetahat.objective.layout import Layout
from thetahat.objective.rows import Rows, Sums
from thetahat.symbolic.unknowns import RESPONSE

_CELLS = 1 << 21  # rows in a piece times coordinates, which bounds the temporaries


class SoftmaxSums:
    """By a row's scores the gradient is e_y - p and the Hessian is ppᵀ - diag(p), so one product serves all pairs."""

    def __init__(self, layout: Layout, rows: Rows) -> None:
        step = max(256, _CELLS // layout.size)
        self._count = len(layout.predictors)
        self._pieces = [rows.take(slice(first, first + step)) for first in range(0, rows.size, step)]

    def __call__(self, point: Floats, order: int) -> Sums:
        value, gradient, hessian = Sums.zero(len(point), order)
        coefficients = point.reshape(self._count, -1)
        width = coefficients.shape[1]
        diagonal = np.zeros((self._count, width, width))
        with np.errstate(all="ignore"):
            for rows in self._pieces:
                design, logs = _log_probabilities(rows, coefficients)
                weights = np.ones(rows.size) if rows.weights is None else rows.weights
                own = np.arange(rows.size), rows.columns[RESPONSE].astype(np.intp)
                value += float(weights @ logs[own])
                if order > 0:
                    slopes = -np.exp(logs)
                    slopes[own] += 1
                    gradient += ((weights * slopes.T[1:]) @ design).ravel()
                if order > 1:
                    chances = np.exp(logs[:, 1:])
                    spread = (chances * np.sqrt(weights)[:, None])[:, :, None] * design[:, None, :]
                    # In place, and only the lower triangle, since the Hessian may take much of the memory.
                    dsyrk(1.0, spread.reshape(rows.size, -1).T, 1.0, hessian.T, overwrite_c=True)
                    diagonal -= (design.T * (weights * (chances * (1 - chances)).T)[:, None, :]) @ design
        if order > 1:
            for level, entry in enumerate(diagonal):
                block = slice(level * width, (level + 1) * width)
                hessian[block, block], hessian[: block.start, block] = entry, hessian[block, : block.start].T
        return Sums(value, gradient, hessian)


def _log_probabilities(rows: Rows, coefficients: Floats) -> tuple[Floats, Floats]:
    """The design matrix, and each row's log-probability of each level."""
    matrix = next(iter(rows.matrices.values()), None)
    design = np.ones((rows.size, 1)) if matrix is None else matrix.toarray()
    scores = np.zeros((rows.size, 1 + len(coefficients)))
    scores[:, 1:] = design @ coefficients.T
    if matrix is not None and matrix.offset is not None:
        scores[:, 1:] += matrix.offset[:, None]
    scores -= scores.max(axis=1, keepdims=True)
    return design, scores - np.log(np.exp(scores).sum(axis=1, keepdims=True))
