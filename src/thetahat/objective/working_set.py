"""The Hessian among a few of many coordinates, without forming the rest."""

import numpy as np

from thetahat.arrays import Floats, Integers
from thetahat.design.matrix import cross
from thetahat.objective.objective import Objective
from thetahat.objective.softmax_sums import SoftmaxSums

MODEST = 150  # coordinates, for which the whole Hessian costs too little to be worth avoiding
_CELLS = 1 << 22


def likelihood_hessian(objective: Objective, point: Floats, among: Integers) -> Floats:
    """`among` is in rising order."""
    size = objective.layout.size
    if objective.in_memory and isinstance(objective.without_prior, SoftmaxSums):
        return objective.without_prior(point, 2, among).hessian
    if size <= MODEST or 2 * len(among) > size or not objective.in_memory or not objective.rows.matrices:
        hessian = objective.without_prior(point, 2).hessian
        return hessian if len(among) == size else hessian[np.ix_(among, among)]
    hessian = np.zeros((len(among), len(among)))
    step = _CELLS // (len(among) + len(objective.expansion.hessian) + 1)
    for first in range(0, objective.rows.size, step):
        piece = objective if step >= objective.rows.size else objective.take(slice(first, first + step))
        _add(hessian, piece, point, among)
    return hessian


def _add(hessian: Floats, objective: Objective, point: Floats, among: Integers) -> None:
    layout, rows, expansion = objective.layout, objective.rows, objective.expansion
    spans = [slice(*np.searchsorted(among, [block.start, block.stop])) for block in layout.blocks]
    arrays = [
        np.ones((rows.size, span.stop - span.start))
        if (matrix := rows.matrices.get(predictor.parameter.name)) is None or span.start == span.stop
        else matrix.narrowed(among[span] - block.start).array
        for predictor, block, span in zip(layout.predictors, layout.blocks, spans, strict=True)
    ]
    for (j, k), curvature in zip(expansion.pairs, objective.rowwise(expansion.hessian, point), strict=True):
        entry = cross(arrays[j], curvature if rows.weights is None else curvature * rows.weights, arrays[k])
        hessian[spans[j], spans[k]] += entry
        if j != k:
            hessian[spans[k], spans[j]] += entry.T
