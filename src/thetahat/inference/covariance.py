"""Covariances of the estimates. Each kind is kept as a square root A, with A Aᵀ the covariance."""

import numpy as np

from thetahat.arrays import Floats
from thetahat.certify import Solution
from thetahat.errors import ModelError
from thetahat.objective import Objective
from thetahat.symbolic.expansion import expansion_of


def least_squares_root(solution: Solution, objective: Objective) -> Floats:
    """Gauss-Newton's s² (JᵀJ)⁻¹, with N - d in the residual variance s². Sigma itself has s / √(2(N - d))."""
    layout, family, seen = solution.layout, objective.model.family, objective.likelihood.observation
    if family.gaussian is None or seen.censored or seen.truncated or objective.model.priors:
        raise ModelError(
            'The kind "least_squares" is for Normal and LogNormal models with no censoring, truncation or priors.'
        )
    centre, sigma = map(layout.unknowns.law.graph, family.stated.values())
    in_mean = layout.coordinates_under([centre]) & solution.regular
    size, count = objective.rows.total_weight, int(in_mean.sum())
    if size <= count:
        return np.full((layout.size, 1), np.nan)
    slopes = [slope / sigma for slope in expansion_of(centre, layout.unknowns.variables).gradient]
    triangle = np.zeros((0, count))
    for piece in objective.pieces():
        weights = 1 if piece.rows.weights is None else np.sqrt(piece.rows.weights)[:, None]
        jacobian = piece.jacobian(piece.rowwise(slopes, solution.point))[:, in_mean] * weights
        triangle = np.linalg.qr(np.vstack([triangle, jacobian]), mode="r")
    in_spread = solution.regular & ~in_mean
    inflation = size / (size - count) if (layout.coordinates_under([sigma]) & solution.regular).any() else 1.0
    root = np.zeros((layout.size, int(solution.regular.sum())))
    root[in_mean, :count] = np.linalg.inv(triangle) * np.sqrt(inflation)
    root[in_spread, count:] = (
        np.linalg.cholesky(np.linalg.inv(-solution.hessian[np.ix_(in_spread, in_spread)])) * inflation
    )
    return root
