"""The few numbers per row, called predictors, through which all unknowns reach the likelihood.

A formula's predictor is its linear combination. A plain parameter's predictor is one coordinate
on a scale that has no bounds. Derivatives are taken by predictors, never by coefficients.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce

from sympy import Dummy, Symbol

from thetahat.families import Mixed, Range
from thetahat.graph import INFINITY, ONE, ZERO, Node, equal, exp, frozen, maximum, node, total, variable, where
from thetahat.language import Model, Parameter
from thetahat.special import apply, logistic
from thetahat.symbolic.algebra import log, predictor_variable
from thetahat.symbolic.calculus import Derivative
from thetahat.symbolic.convert import to_graph
from thetahat.symbolic.law import Law

RESPONSE = variable("y")
Edge = tuple[str, bool]  # a plain parameter, and whether it is its upper bound that the data set


def edge_variable(predictor: int, upper: bool) -> Node:
    return variable(f"{'ceiling' if upper else 'floor'}{predictor}")


@dataclass(frozen=True)
class Predictor:
    variable: Node
    parameter: Parameter
    bounded: bool  # a plain parameter whose bounds lie at the ends of this predictor's line
    level: int = 0  # for probabilities of several levels: which one, from 1, against level 0

    @property
    def unitless(self) -> bool:
        """Whether a step of 1 means the same whatever the data's units."""
        formula = self.parameter.formula
        return self.bounded if formula is None else formula.link.unitless


class Unknowns:
    """The model's parameters and the family's arguments, as graphs of the predictors."""

    def __init__(self, model: Model, levels: int, edges: frozenset[Edge]) -> None:
        self.model, self.edges = model, edges
        self.predictors: list[Predictor] = []
        self.data = {symbol: variable(f"data{k}") for k, symbol in enumerate(model.sources)}
        self.known = {name: variable(f"known{k}") for k, name in enumerate(model.known)}
        self.values: dict[str, Node] = {}  # each parameter on its natural scale
        self.probabilities: list[Node] = []  # of each level of a categorical response
        self.shares = _free_shares(model)
        left = ONE
        for name, parameter in model.parameters.items():
            if parameter.range.kind == "simplex":
                self.values[name] = self._softmax(parameter, levels)
            elif parameter.formula is not None:
                eta = Dummy(real=True)
                self.values[name] = to_graph(parameter.formula.link.inverse(eta), {eta: self._add(parameter, False)})
            elif name in self.shares:
                # Each weight takes a part of what the earlier ones left.
                position = self._add(parameter, True)
                self.values[name], left = left * apply(logistic, position), left * apply(logistic, -position)
            else:
                low, high = self._ends(parameter)
                position = self._add(parameter, low is not -INFINITY or high is not INFINITY)
                self.values[name] = _between(low, high, position)

    def _add(self, parameter: Parameter, bounded: bool, level: int = 0) -> Node:
        self.predictors.append(Predictor(predictor_variable(len(self.predictors)), parameter, bounded, level))
        return self.predictors[-1].variable

    def _ends(self, parameter: Parameter) -> tuple[Node, Node]:
        low, high = (
            edge_variable(len(self.predictors), upper) if (parameter.name, upper) in self.edges else node(end)
            for upper, end in ((False, parameter.range.low), (True, parameter.range.high))
        )
        return low, high

    def _softmax(self, parameter: Parameter, levels: int) -> Node:
        """The probability of the row's own level."""
        scores = [ZERO, *(self._add(parameter, parameter.formula is None, level) for level in range(1, levels))]
        largest = frozen(reduce(maximum, scores))
        shares = [exp(score - largest) for score in scores]
        whole = total(shares)
        self.probabilities = [share / whole for share in shares]
        own = total(where(equal(RESPONSE, level), score, 0) for level, score in enumerate(scores))
        return exp(own - largest - log(whole))

    @property
    def variables(self) -> list[Node]:
        return [predictor.variable for predictor in self.predictors]

    @cached_property
    def plain_values(self) -> tuple[Node, ...]:
        """The estimates that have no formula, on their natural scale."""
        if self.probabilities and not self.model.formulas:
            return tuple(self.probabilities)
        return tuple(self.values[p.parameter.name] for p in self.predictors if p.parameter.formula is None)

    @cached_property
    def plain_slopes(self) -> tuple[Node, ...]:
        """Their Jacobian by the plain predictors, row after row."""
        by = [Derivative(p.variable) for p in self.predictors if p.parameter.formula is None]
        return tuple(d(value) for value in self.plain_values for d in by)

    @cached_property
    def symbols(self) -> Mapping[Symbol, Node]:
        """What each of the model's symbols stands for."""
        parameters = {p.symbol: self.values[name] for name, p in self.model.parameters.items()}
        return {**self.data, **{s: self.known[name] for name, s in self.model.known.items()}, **parameters}

    @cached_property
    def law(self) -> Law:
        arguments = self.model.likelihood.arguments.items()
        return Law(self.model.family, {s: to_graph(e, self.symbols, kinks=True, curve=True) for s, e in arguments})


_cached = lru_cache(maxsize=256)(Unknowns)


def unknowns_of(model: Model, levels: int = 2, edges: frozenset[Edge] = frozenset()) -> Unknowns:
    """`levels` is the number of a categorical response's levels."""
    return _cached(model, levels, edges)


def _between(low: Node, high: Node, position: Node) -> Node:
    """Rises from low to high along the line, and reaches a finite end exactly."""
    if high is INFINITY:
        return position if low is -INFINITY else low + exp(position)
    if low is -INFINITY:
        return high - exp(-position)
    from_below = low + (high - low) * apply(logistic, position)
    return (
        from_below if low is ZERO else where(position > 0, high - (high - low) * apply(logistic, -position), from_below)
    )


def position_of(value: float, bounds: Range) -> float:
    """The inverse of the map onto the bounds, for a value strictly between them."""
    if not bounds.bounded:
        return value
    above = math.log(value - bounds.low) if math.isfinite(bounds.low) else 0.0
    return above - (math.log(bounds.high - value) if math.isfinite(bounds.high) else 0.0)


def _free_shares(model: Model) -> tuple[str, ...]:
    """A mixture's weights, if they are all plain parameters that nothing but their sum restricts."""
    tails = model.family.tails
    if not isinstance(tails, Mixed):
        return ()
    plain = {
        p.symbol: name for name, p in model.parameters.items() if p.formula is None and p.range == Range(0, 1, "weight")
    }
    names = tuple(dict.fromkeys(plain.get(model.likelihood.arguments[weight], "") for weight in tails.weights[:-1]))
    return names if len(names) == len(tails.weights) - 1 and all(names) else ()
