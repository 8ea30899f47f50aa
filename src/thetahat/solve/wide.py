"""Climbing without the whole Hessian, for a smooth prior on many coefficients.

With far more of them than rows, the likelihood's Hessian has low rank and the prior's is diagonal, so Newton's step
is found from a system with an unknown for each row's predictors (Woodbury's identity).
"""

import numpy as np

from thetahat.arrays import Floats, Mask
from thetahat.objective import Objective
from thetahat.objective.summing import WIDE, numeric_coefficients
from thetahat.objective.working_set import MODEST
from thetahat.solve.newton import EPS, SETTLED


def is_wide(objective: Objective) -> bool:
    prior, layout = objective.prior, objective.layout
    if prior is None or prior.corners is not None or not objective.in_memory or layout.size <= MODEST:
        return False
    unknowns = objective.rows.size * len(layout.predictors) + objective.unrestrained.sum()
    return bool(2 * unknowns < layout.size) and not objective.likelihood.kinks


def approach_by_gradients(objective: Objective, start: Floats, free: Mask) -> Floats:
    """Where one Hessian costs as much as hundreds of gradients, L-BFGS leaves Newton's method only the last step.

    A smooth prior keeps it from running off. If a bounded parameter does, the start is given back.
    """
    from scipy.optimize import minimize

    layout, point = objective.layout, start.copy()

    def loss(values: Floats) -> tuple[float, Floats]:
        point[free] = values
        value, gradient, _ = objective(point, 1)
        return -value, -gradient[free]

    found = minimize(loss, start[free], jac=True, method="L-BFGS-B", options={"ftol": 0, "gtol": 0, "maxfun": 500})
    point[free] = found.x
    strayed = np.abs(point - start)[layout.bounded].max(initial=0) > 3
    return point if -found.fun > objective(start, 0).value and not strayed else start


def has_costly_hessian(objective: Objective) -> bool:
    if objective.prior is None or objective.corners is not None or not objective.in_memory:
        return False
    return numeric_coefficients(objective.layout, objective.rows) > WIDE and not objective.likelihood.kinks


def has_collapsed(objective: Objective, travel: Floats, depth: float = 17) -> bool:
    """Whether a spread has shrunk so far, around columns that can fit anything, that its square is lost in rounding."""
    layout = objective.layout
    return layout.size > objective.rows.size and bool(np.abs(travel[layout.bounded]).max(initial=0) > depth)


def climb_by_rows(objective: Objective, start: Floats, free: Mask) -> tuple[Floats, bool]:
    """The highest point reached, and whether the score is zero there."""
    layout, size = objective.layout, objective.rows.total_weight
    point, here = start, objective(start, 1)
    for _ in range(100):
        try:
            step = _step(objective, point, here.gradient, free, cautious=False)
            if not here.gradient[free] @ step[free] > -EPS * size:
                step = _step(objective, point, here.gradient, free, cautious=True)
        except np.linalg.LinAlgError:
            break
        decrement, rounding = float(here.gradient[free] @ step[free]), 8 * EPS * (abs(here.value) + size + len(point))
        longest = np.abs(step[layout.unitless]).max(initial=0)
        if abs(decrement) <= 1e-17 * size and longest <= SETTLED:
            return point + step, True
        if not decrement > 0 or has_collapsed(objective, point - start):
            break
        for length in min(1, 3 / max(longest, 1)) * 0.5 ** np.arange(30):
            trial = objective(point + length * step, 1)
            if trial.value >= here.value + 1e-4 * length * decrement - rounding:
                point, here = point + length * step, trial
                break
        else:
            break
    return point, False


def _step(objective: Objective, point: Floats, gradient: Floats, free: Mask, cautious: bool) -> Floats:
    """Solves (ZᵀWZ + D) s = g through t = WZs, where Z maps coordinates to the rows' predictors.

    A `cautious` step takes each curvature by its size and none across predictors, so it leads uphill.
    """
    layout, rows, expansion, prior = objective.layout, objective.rows, objective.expansion, objective.prior
    assert prior is not None
    stiffness, count = -prior.curvatures(point), len(layout.predictors)
    eliminated = free & (stiffness > 0)
    kept = np.flatnonzero(free & ~eliminated)
    if len(kept) > layout.size // 2:
        raise np.linalg.LinAlgError
    softness = np.divide(1, stiffness, out=np.zeros(layout.size), where=eliminated)

    arrays = [
        np.ones((rows.size, 1)) if (matrix := rows.matrices.get(p.parameter.name)) is None else matrix.array
        for p in layout.predictors
    ]
    arrays = [array if isinstance(array, np.ndarray) else array.toarray() for array in arrays]
    weights = np.zeros((count, count, rows.size))
    for (j, k), curvature in zip(expansion.pairs, objective.rowwise(expansion.hessian, point), strict=True):
        weights[j, k] = weights[k, j] = -curvature * (1 if rows.weights is None else rows.weights)
    if cautious:
        weights, stiffness = np.abs(weights) * np.eye(count)[:, :, None], np.abs(stiffness)

    # For each predictor: how t, the kept coordinates and the gradient move it.
    width = count * rows.size
    moves = np.zeros((count, rows.size, width + len(kept) + 1))
    for j, (array, block) in enumerate(zip(arrays, layout.blocks, strict=True)):
        scaled, own = array * np.sqrt(softness[block]), np.flatnonzero((kept >= block.start) & (kept < block.stop))
        moves[j, :, j * rows.size : (j + 1) * rows.size] = scaled @ scaled.T
        moves[j][:, width + own] = -array[:, kept[own] - block.start]
        moves[j, :, -1] = array @ (softness * gradient)[block]
    top = np.einsum("jkn,knm->jnm", weights, moves).reshape(width, -1)
    bottom = np.c_[-moves[:, :, width:-1].reshape(width, -1).T, np.diag(stiffness[kept]), gradient[kept]]
    top[np.diag_indices(width)] += 1
    system = np.vstack([top, bottom])
    solution = np.linalg.solve(system[:, :-1], system[:, -1])

    pulls = np.concatenate([t @ array for t, array in zip(solution[:width].reshape(count, -1), arrays, strict=True)])
    step: Floats = softness * np.where(eliminated, gradient - pulls, 0)
    step[kept] = solution[width:]
    return step
