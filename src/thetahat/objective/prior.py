"""The log-prior, on the parameters' natural scale and with no Jacobian."""

import math
from dataclasses import dataclass

import numpy as np

from thetahat.arrays import Floats, Integers
from thetahat.design import INTERCEPT
from thetahat.errors import ModelError
from thetahat.graph import Node, total, where
from thetahat.kernels.arrays import evaluate
from thetahat.language import Model, Prior
from thetahat.language.spelling import suggestion
from thetahat.objective.layout import Layout
from thetahat.objective.rows import Sums
from thetahat.symbolic.algebra import predictor_variable
from thetahat.symbolic.convert import to_graph
from thetahat.symbolic.expansion import expansion_of
from thetahat.symbolic.law import Law
from thetahat.symbolic.unknowns import Unknowns

COEFFICIENT = predictor_variable(0)


def covered_columns(model: Model, name: str, columns: tuple[str, ...]) -> dict[str, Prior]:
    """The prior on each of a formula's columns that has one. One that names a column overrules `[*]`."""
    covered: dict[str, Prior] = {}
    spellings = {"".join(column.split()): column for column in columns}
    for prior in sorted(model.priors, key=lambda prior: prior.selector != "*"):
        if prior.parameter != name or prior.selector is None:
            continue
        if prior.selector == "*":
            covered |= {column: prior for column in columns if column != INTERCEPT}
        elif column := spellings.get("".join(prior.selector.strip("`").split())):
            covered[column] = prior
        else:
            mend = suggestion(prior.selector, columns, "coefficients")
            raise ModelError(f"There is a prior on {prior.target}, but {name} has no such coefficient. {mend}")
    return covered


def prior_law(prior: Prior, unknowns: Unknowns) -> Law:
    arguments = prior.distribution.arguments.items()
    return Law(prior.distribution.family, {symbol: to_graph(value, unknowns.symbols) for symbol, value in arguments})


def _logdensity(law: Law, value: Node) -> Node:
    return where((value >= law.support[0]) & (value <= law.support[1]), law.logdensity(value), -math.inf)


@dataclass(frozen=True)
class CoefficientPrior:
    prior: Prior
    law: Law
    coordinates: Integers
    scales: Floats  # a coefficient is its coordinate over its scale


class LogPrior:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        unknowns = layout.unknowns
        plain = (prior for prior in unknowns.model.priors if prior.selector is None)
        self.plain = total(_logdensity(prior_law(p, unknowns), unknowns.values[p.parameter]) for p in plain)
        self.coefficients: list[CoefficientPrior] = []
        for block, predictor in layout.linear:
            name = predictor.parameter.name
            columns = layout.encodings[name].names
            covered = covered_columns(unknowns.model, name, columns)
            for prior in dict.fromkeys(covered.values()):
                chosen = np.flatnonzero([covered.get(column) is prior for column in columns] & layout.free[block])
                law = prior_law(prior, unknowns)
                self.coefficients.append(
                    CoefficientPrior(prior, law, block.start + chosen, layout.bases[name].scale[chosen])
                )

    def __call__(self, point: Floats, order: int) -> Sums:
        layout = self.layout
        _, gradient, hessian = Sums.zero(layout.size, order)
        positions = list(layout.plain)
        expansion = expansion_of(self.plain, [predictor.variable for predictor in layout.plain.values()])
        value, *outputs = evaluate(expansion.outputs(order), layout.scalars(point))
        for position, slope in zip(positions, outputs, strict=False):
            gradient[position] = slope
        for (j, k), curvature in zip(expansion.pairs, outputs[len(positions) :], strict=False):
            hessian[positions[j], positions[k]] = hessian[positions[k], positions[j]] = curvature

        for group in self.coefficients:
            at = group.coordinates
            outputs = evaluate(
                expansion_of(_logdensity(group.law, COEFFICIENT), [COEFFICIENT]).outputs(order),
                layout.constants | {COEFFICIENT: point[at] / group.scales},
            )
            value = value + outputs[0].sum()
            if len(outputs) > 1:
                gradient[at] += outputs[1] / group.scales
            if len(outputs) > 2:
                hessian[at, at] += outputs[2] / group.scales**2
        return Sums(float(value), gradient, hessian)
