"""Covariances of the estimates. Each kind is kept as a square root A, with A Aᵀ the covariance."""

from dataclasses import replace
from functools import reduce

import numpy as np
from scipy.sparse import csr_array

from thetahat.arrays import Floats, Integers, Mask
from thetahat.certify import Solution
from thetahat.design.rank import stacked
from thetahat.errors import ModelError
from thetahat.inference.outcomes import FINE, outcomes_in_pieces
from thetahat.inference.products import designs, matrix_sum, weights_of
from thetahat.objective import Objective
from thetahat.solve.newton import Curvature, restricted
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
    triangle = reduce(stacked, objective.each(_jacobian_triangle, solution.point, in_mean))
    in_spread = solution.regular & ~in_mean
    inflation = size / (size - count) if (layout.coordinates_under([sigma]) & solution.regular).any() else 1.0
    root = np.zeros((layout.size, int(solution.regular.sum())))
    root[in_mean, :count] = np.linalg.inv(triangle) * np.sqrt(inflation)
    root[in_spread, count:] = (
        np.linalg.cholesky(np.linalg.inv(-solution.hessian[np.ix_(in_spread, in_spread)])) * inflation
    )
    return root


def _jacobian_triangle(objective: Objective, point: Floats, in_mean: Mask) -> Floats:
    unknowns = objective.layout.unknowns
    centre, sigma = map(unknowns.law.graph, objective.model.family.stated.values())
    slopes = [slope / sigma for slope in expansion_of(centre, unknowns.variables).gradient]
    triangle = np.zeros((0, int(in_mean.sum())))
    for piece in objective.pieces():
        weights = 1 if piece.rows.weights is None else np.sqrt(piece.rows.weights)[:, None]
        triangle = stacked(triangle, piece.jacobian(piece.rowwise(slopes, point))[:, in_mean] * weights)
    return triangle


def informative(solution: Solution, objective: Objective) -> Mask:
    """The coordinates that have an expected information. Unlike the observed one, it exists at a kink."""
    at_kink = objective.likelihood.kinks and solution.certificate.status != "boundary" and not objective.model.priors
    return solution.layout.free if at_kink else solution.regular


def expected_root(solution: Solution, objective: Objective) -> Floats:
    """From the variance of the score under the fitted model, with the curvature of any prior."""
    point, chosen = solution.point, informative(solution, objective)
    if not chosen.any():
        return np.zeros((len(point), 0))
    information = reduce(np.add, objective.each(_score_variance, point))
    if objective.prior is not None:
        information -= objective.prior(point, 2).hessian
    if not Curvature(-restricted(information, chosen)).definite:
        return np.full((len(point), 1), np.nan)
    return replace(solution, regular=chosen).root_of(-information)


def _score_variance(objective: Objective, point: Floats) -> Floats:
    information = np.zeros((len(point), len(point)))
    for piece in outcomes_in_pieces(objective, point, FINE):
        scores = np.nan_to_num(piece.evaluate(objective.expansion.gradient, point), posinf=0, neginf=0)
        information += matrix_sum(piece.objective, np.einsum("akn,bkn->abn", scores * piece.chances, scores))
    return information


def _slopes(objective: Objective, point: Floats) -> Floats:
    return np.nan_to_num(objective.rowwise(objective.expansion.gradient, point), posinf=0, neginf=0)


def _score_squares(objective: Objective, point: Floats) -> Floats:
    slopes = _slopes(objective, point)
    return matrix_sum(objective, slopes[:, None] * slopes)


def robust_root(solution: Solution, objective: Objective, clusters: Integers | None) -> Floats:
    """The sandwich. `clusters` numbers each row's from 0, and brings the factor G/(G - 1) · (N - 1)/(N - K)."""
    layout, rows, bread = solution.layout, objective.rows, solution.root
    if not solution.regular.any():
        return bread
    if clusters is None:
        meat = bread.T @ reduce(np.add, objective.each(_score_squares, solution.point)) @ bread
    else:
        count, size = int(clusters.max()) + 1, rows.total_weight
        sums = [
            csr_array((slope * weights_of(objective), (clusters, np.arange(rows.size)))) @ design
            for slope, design in zip(_slopes(objective, solution.point), designs(objective), strict=True)
        ]
        totals = sum(part @ bread[block] for part, block in zip(sums, layout.blocks, strict=True))
        coefficients = max(1, int(layout.free.sum()) - len(layout.plain))
        factor = count / (count - 1) * (size - 1) / (size - coefficients) if size > coefficients else np.nan
        meat = np.transpose(totals) @ totals * factor
    if not np.isfinite(meat).all():
        return np.full((layout.size, 1), np.nan)
    values, vectors = np.linalg.eigh(meat)
    return np.asarray(bread @ vectors * np.sqrt(np.maximum(values, 0)))
