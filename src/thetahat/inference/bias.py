"""Cox and Snell's bias, of order 1/N."""

import numpy as np

from thetahat.arrays import Floats
from thetahat.certify import Solution
from thetahat.inference.covariance import expected_root
from thetahat.inference.estimands import parameter
from thetahat.inference.outcomes import FINE, outcomes_in_pieces
from thetahat.inference.products import designs, vector_sum
from thetahat.objective import Objective


def first_order_bias(solution: Solution, objective: Objective) -> Floats:
    """Of each estimate; NaN for one that has no standard error.

    By Bartlett's identities no third derivative is needed. With C the covariance of a row's predictors, the
    working coordinates' bias is -½ I⁻¹ Σ E[score · (scoreᵀ C score + trace(C hessian))].
    """
    layout, point, expansion = solution.layout, solution.point, objective.expansion
    root, count = expected_root(solution, objective), len(layout.predictors)
    total = np.zeros(layout.size)
    for piece in outcomes_in_pieces(objective, point, FINE):
        roots = np.array([design @ root[b] for design, b in zip(designs(piece.objective), layout.blocks, strict=True)])
        covariance = np.einsum("anr,bnr->abn", roots, roots)
        outputs = np.nan_to_num(piece.evaluate(expansion.outputs(2)[1:], point), posinf=0, neginf=0)
        scores = outputs[:count]
        spread = np.einsum("akn,abn,bkn->kn", scores, covariance, scores)
        for (j, k), curvature in zip(expansion.pairs, outputs[count:], strict=True):
            spread += (1 + (j != k)) * covariance[j, k] * curvature
        total += vector_sum(piece.objective, (scores * (spread * piece.chances)).sum(axis=1))
    bias = solution.natural_root(-root @ (root.T @ total[:, None]) / 2)[:, 0]
    coefficients = {name for block, _ in layout.linear for name in layout.coordinates[block]}
    for k, name in enumerate(layout.names):
        if name not in coefficients:  # the map from its coordinate bends
            bias[k] += (parameter(layout, name)(point).hessian @ root * root).sum() / 2
    return bias
