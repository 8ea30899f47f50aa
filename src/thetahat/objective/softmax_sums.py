"""Sums over rows for a Categorical of many levels, whose graph would have a Hessian entry for each pair of them."""

import numpy as np
from scipy.linalg.blas import dsyrk

from thetahat.arrays import Floats, Integers
from thetahat.objective.layout import Layout
from thetahat.objective.rows import Rows, Sums
from thetahat.symbolic.unknowns import RESPONSE

_CELLS = 1 << 21  # rows in a piece times coordinates, which bounds the temporaries


class SoftmaxSums:
    """By a row's scores the gradient is e_y - p and the Hessian is ppᵀ - diag(p), so one product serves all pairs."""

    def __init__(self, layout: Layout, rows: Rows) -> None:
        self._count, self._rows = len(layout.predictors), rows

    def __call__(self, point: Floats, order: int, among: Integers | None = None) -> Sums:
        """The Hessian is that of the coordinates `among`, which are in rising order, or of all."""
        coefficients = point.reshape(self._count, -1)
        among = (np.arange(len(point)) if among is None else among)[: None if order > 1 else 0]
        levels, columns = np.divmod(among, coefficients.shape[1])
        blocks = {int(level): slice(*np.searchsorted(levels, [level, level + 1])) for level in np.unique(levels)}
        value, gradient, hessian = 0.0, np.zeros(len(point) * (order > 0)), np.zeros((len(among),) * 2)
        diagonal = {level: hessian[block, block].copy() for level, block in blocks.items()}
        step = max(256, _CELLS // (len(among) + sum(coefficients.shape)))
        with np.errstate(all="ignore"):
            for first in range(0, self._rows.size, step):
                rows = self._rows.take(slice(first, first + step))
                design, logs = _log_probabilities(rows, coefficients)
                weights = np.ones(rows.size) if rows.weights is None else rows.weights
                own = np.arange(rows.size), rows.columns[RESPONSE].astype(np.intp)
                value += float(weights @ logs[own])
                if order > 0:
                    slopes = -np.exp(logs)
                    slopes[own] += 1
                    gradient += ((weights * slopes.T[1:]) @ design).ravel()
                if blocks:
                    chances, chosen = np.exp(logs.T[1:]), design.T[columns] * np.sqrt(weights)
                    # In place, and only the lower triangle, since the Hessian may take much of the memory.
                    dsyrk(1.0, (chosen * chances[levels]).T, 1.0, hessian.T, trans=True, overwrite_c=True)
                    for level, block in blocks.items():
                        diagonal[level] -= (chosen[block] * (chances[level] * (1 - chances[level]))) @ chosen[block].T
        for level, block in blocks.items():
            hessian[block, block], hessian[: block.start, block] = diagonal[level], hessian[block, : block.start].T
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
