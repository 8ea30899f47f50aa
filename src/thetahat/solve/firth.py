"""Firth's bias-reduced estimate, which is finite even under separation."""

from dataclasses import replace

import numpy as np

from thetahat.arrays import Floats
from thetahat.errors import ConvergenceError, ModelError
from thetahat.graph import Node, variable, where
from thetahat.objective import Objective
from thetahat.solve.newton import Curvature, maximise, restricted
from thetahat.solve.peak import Peak, space_of
from thetahat.symbolic.algebra import log
from thetahat.symbolic.calculus import derivative, is_affine, substitute
from thetahat.symbolic.unknowns import RESPONSE

_LEVERAGE = variable("leverage")


def suits_firth(objective: Objective) -> bool:
    """Whether the model is a count's one-parameter exponential family, fully observed, on a link without bounds."""
    layout, model, seen = objective.layout, objective.model, objective.likelihood.observation
    if seen.censored or seen.truncated or model.priors or model.family.mean is None:
        return False
    suits = len(layout.predictors) == 1 and layout.predictors[0].unitless and model.family.support.discrete
    return suits and not objective.likelihood.walls and is_affine(objective.expansion.gradient[0], [RESPONSE])


def information_and_adjustment(objective: Objective) -> tuple[Node, Node]:
    """A row's expected information, and log |dμ/dη|."""
    if not suits_firth(objective):
        raise ModelError(
            "firth=True is for Bernoulli, Binomial and Poisson models on a link such as logit or log, without "
            "censoring, truncation or priors. In other models, a prior on the coefficients keeps them finite."
        )
    layout, model = objective.layout, objective.model
    law = layout.unknowns.law
    mean = law.graph(model.family.mean)
    # The score is linear in the response, so its expected slope is its slope at the mean.
    (curvature,) = substitute(objective.expansion.hessian, {RESPONSE: mean})
    return -curvature, log(abs(derivative(mean, layout.predictors[0].variable)))


def firth(objective: Objective, start: Floats) -> Peak:
    """Solves Firth's adjusted score equations, score + Σ hᵢ μ″ᵢ/(2μ′ᵢ) xᵢ = 0, with h the leverages.

    With h held still, those are the score equations of a concave likelihood. So Newton's method and
    new leverages take turns. On a canonical link the result is the mode under Jeffreys' prior.
    """
    information, adjustment = information_and_adjustment(objective)
    rows, space, point = objective.rows, space_of(objective), start
    value = objective.value + where(_LEVERAGE > 0, 0.5 * _LEVERAGE * adjustment, 0)
    matrix = next(iter(rows.matrices.values()), None)
    weights = np.ones(rows.size) if rows.weights is None else rows.weights
    for _ in range(500):
        (each,) = objective.rowwise([information], point)
        if matrix is None:
            leverage = each / (each @ weights)
        else:
            root = Curvature(-restricted(matrix.gram(each * weights), space.free)).root_of_inverse()
            parts = (matrix.take(piece).array[:, space.free] @ root for piece in matrix.pieces())
            leverage = each * np.concatenate([(part**2).sum(axis=1) for part in parts])
        adjusted = replace(objective, rows=replace(rows, columns={**rows.columns, _LEVERAGE: leverage}), value=value)
        ascent = maximise(adjusted, point, space)
        if ascent.outcome != "converged":
            break
        change, point = np.abs(ascent.point - point).max(), ascent.point
        if change < 1e-10:
            sums = objective(point, 2)
            return Peak(replace(ascent, value=sums.value, hessian=sums.hessian), space.free)
    raise ConvergenceError("Firth's equations did not converge. Try a prior on the coefficients instead.")
