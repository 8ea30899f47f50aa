"""Moving a point so that parameters or predictors take given values."""

import math
from collections.abc import Mapping

import numpy as np

from thetahat.arrays import Floats
from thetahat.design import INTERCEPT, Matrix
from thetahat.errors import ModelError
from thetahat.families import Range
from thetahat.language.spelling import suggestion
from thetahat.objective import Layout, Objective
from thetahat.solve.newton import Curvature
from thetahat.symbolic.unknowns import position_of


def position_near(value: float, bounds: Range) -> float:
    """The coordinate of the value or, if that is not strictly inside the bounds, of one that is."""
    if bounds.low < value < bounds.high:
        return position_of(value, bounds)
    if math.isfinite(bounds.high - bounds.low):
        return 2.0 if value >= bounds.high else -2.0 if value <= bounds.low else 0.0
    if not bounds.bounded:
        return 0.0
    end, inward = (bounds.low, 1) if math.isfinite(bounds.low) else (bounds.high, -1)
    distance = abs(value - end) if math.isfinite(value) else 0.0
    return inward * math.log(distance or 0.1 * abs(end) or 1.0)


def regress(matrix: Matrix, target: Floats, weights: Floats | None) -> Floats:
    """Least squares on the rows where the target is finite. Columns that those rows leave open get about 0."""
    finite = np.isfinite(target)
    if not finite.all():
        weights, target = finite * (1.0 if weights is None else weights), np.where(finite, target, 0)
    gram = matrix.gram(weights)
    gram[np.diag_indices_from(gram)] += 1e-13 * gram.diagonal() + 1e-300
    return Curvature(-gram).step((target if weights is None else target * weights) @ matrix.array)


def levelled(objective: Objective, index: int, value: float) -> Floats:
    """The block of coordinates that makes a predictor about equal to the value in every row."""
    name = objective.layout.predictors[index].parameter.name
    matrix = objective.rows.matrices.get(name)
    if matrix is None:
        return np.array([value])
    target = value - (0 if matrix.offset is None else matrix.offset)
    coefficients = np.zeros(matrix.width)
    if objective.layout.encodings[name].names[:1] == (INTERCEPT,):
        coefficients[0] = np.mean(target)
        return objective.layout.bases[name].working(coefficients)
    if matrix.width == 0 or objective.model.priors:
        return coefficients
    return regress(matrix, np.broadcast_to(target, matrix.size), objective.rows.weights)


def with_values(layout: Layout, point: Floats, values: Mapping[str, float]) -> Floats:
    """The point with some estimates, named as a fit names them, set to values on their natural scale."""
    point = point.copy()
    for block, predictor in layout.linear:
        names, basis = layout.coordinates[block], layout.bases[predictor.parameter.name]
        if not values.keys().isdisjoint(names):
            current = basis.natural(point[block])
            point[block] = basis.working(np.array([values.get(n, c) for n, c in zip(names, current, strict=True)]))
    shares = layout.unknowns.shares
    current_shares = dict(zip(layout.names, layout.natural(point), strict=True)) if shares else {}
    left = 1.0
    for k, predictor in layout.plain.items():
        name = layout.coordinates[k]
        if name in shares:
            share = values.get(name, current_shares[name])
            point[k] = position_near(share, Range(0, left))
            left /= 1 + math.exp(point[k])
        elif name in values and not predictor.level:
            point[k] = position_near(values[name], layout.bounds(k))
    return point


def check_start(layout: Layout, start: Mapping[str, float]) -> None:
    parameters = layout.unknowns.model.parameters
    for name, value in start.items():
        if name not in layout.names:
            mend = "It is fixed." if name in layout.fixed else suggestion(name, layout.names, "parameters")
            raise ModelError(f"`start` names {name}, which the model does not estimate. {mend}")
        if name in parameters and not parameters[name].range.low <= value <= parameters[name].range.high:
            raise ModelError(f"`start` has {name} = {value:g}, but {name} must lie in {parameters[name].range}.")
