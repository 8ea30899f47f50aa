"""From each row's numbers by predictor to sums by coordinate, without building more than the design matrices."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from thetahat.arrays import Floats
from thetahat.design.matrix import cross
from thetahat.objective import Objective


def designs(objective: Objective) -> list[Any]:
    """Each predictor's derivative by its block of coordinates: an ndarray or a sparse array."""
    rows = objective.rows
    matrices = (rows.matrices.get(predictor.parameter.name) for predictor in objective.layout.predictors)
    return [np.ones((rows.size, 1)) if matrix is None else matrix.array for matrix in matrices]


def weights_of(objective: Objective) -> Floats:
    return np.ones(objective.rows.size) if objective.rows.weights is None else objective.rows.weights


def vector_sum(objective: Objective, entries: Sequence[Floats] | Floats) -> Floats:
    """Σ Xₐᵀ entries[a], weighted, as a gradient is made from slopes."""
    weights = weights_of(objective)
    return np.concatenate([(weights * e) @ design for e, design in zip(entries, designs(objective), strict=True)])


def matrix_sum(objective: Objective, entries: Floats) -> Floats:
    """Σ Xₐᵀ diag(entries[a, b]) X_b, weighted, as a Hessian is made from curvatures."""
    weights, matrices = weights_of(objective), list(enumerate(designs(objective)))
    return np.block([[cross(left, weights * entries[a, b], right) for b, right in matrices] for a, left in matrices])
