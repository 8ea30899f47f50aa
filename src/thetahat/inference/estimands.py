"""What an interval is for: a smooth function of a few linear combinations of the working coordinates."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from thetahat.arrays import Floats, Mask
from thetahat.design import Basis
from thetahat.graph import ZERO, Node, exp, in_order, rewrite, variable
from thetahat.inference.distribution import AT, RowDistribution
from thetahat.kernels.arrays import array_function
from thetahat.objective import Layout, Sums
from thetahat.symbolic.calculus import derivative, is_affine
from thetahat.symbolic.expansion import expansion_of
from thetahat.symbolic.unknowns import position_of


class Form(NamedTuple):
    """The number `row @ point + offset`."""

    row: Floats
    offset: float = 0.0


@dataclass(frozen=True, eq=False)
class Target:
    layout: Layout
    graph: Node
    forms: Mapping[Node, Form]  # for the graph's unknown inputs, and perhaps others
    data: Mapping[Node, float] = field(default_factory=dict)
    name: str | None = None  # if it is one of the fit's estimates

    @cached_property
    def variables(self) -> list[Node]:
        return [variable for variable in self.forms if variable in self.graph.inputs]

    @cached_property
    def rows(self) -> Floats:
        rows = [self.forms[variable].row for variable in self.variables]
        return np.array(rows, dtype=float).reshape(len(rows), self.layout.size)

    @cached_property
    def coordinates(self) -> Mask:
        """The free ones on which it depends."""
        return self.rows.any(axis=0) & self.layout.free

    @cached_property
    def is_linear(self) -> bool:
        return is_affine(self.graph, self.variables)

    def arguments(self, point: Floats) -> Floats:
        return self.rows @ point + [self.forms[variable].offset for variable in self.variables]

    def inputs(self, arguments: Floats) -> dict[Node, Any]:
        data = {variable: np.float64(value) for variable, value in self.data.items()}
        return self.layout.constants | data | dict(zip(self.variables, arguments, strict=True))

    def of_arguments(self, arguments: Floats) -> float:
        with np.errstate(all="ignore"):
            return float(array_function((self.graph,)).given({})(self.inputs(arguments))[0])

    def value(self, point: Floats) -> float:
        arguments = self.arguments(point)
        return float(arguments[0]) if self.graph in self.forms else self.of_arguments(arguments)

    def limit(self, point: Floats, at_end: Mask) -> float:
        """The value with those bounded coordinates exactly at the ends that they are near."""
        arguments, ending = self.arguments(point), self.rows[:, at_end].any(axis=1)
        if not ending.any():
            return self.of_arguments(arguments)
        nearer, near, end = (self.of_arguments(arguments * np.where(ending, x, 1)) for x in (0.8, 1, math.inf))
        # A formula that has settled on its way to an end may still make nonsense of infinity itself.
        settled = math.isclose(nearer, near, rel_tol=1e-6) and not math.isclose(near, end, rel_tol=1e-6)
        return near if settled or math.isnan(end) else end

    def __call__(self, point: Floats, order: int = 2) -> Sums:
        if self.graph in self.forms:
            _, gradient, hessian = Sums.zero(len(point), order)
            return Sums(self.value(point), self.rows[0] if order else gradient, hessian)
        expansion, count = expansion_of(self.graph, self.variables), len(self.variables)
        with np.errstate(all="ignore"):
            value, *outputs = array_function(expansion.outputs(order)).given({})(self.inputs(self.arguments(point)))
            gradient = np.array(outputs[:count]) @ self.rows if order else np.zeros(0)
            curvature = np.zeros((count, count))
            for (j, k), entry in zip(expansion.pairs if order > 1 else (), outputs[count:], strict=False):
                curvature[j, k] = curvature[k, j] = entry
            return Sums(float(value), gradient, self.rows.T @ curvature @ self.rows if order > 1 else np.zeros((0, 0)))

    @cached_property
    def straightened(self) -> "Target":
        """A plain parameter's own coordinate, in which it rises and has no bounds. Any other target is itself."""
        if self.name is None or len(self.variables) != 1 or self.layout.unknowns.probabilities:
            return self
        return self if self.is_linear else replace(self, graph=self.variables[0], name=None)

    @property
    def straightened_zero(self) -> float:
        """For an estimate with zero inside its range."""
        return 0.0 if self.straightened is self else position_of(0, self.layout.bounds(int(self.coordinates.argmax())))

    def composed(self) -> "tuple[Target, Target] | None":
        """The innermost number through which alone it depends on the estimates, and itself as a function of that."""
        through = variable("through")
        for inner in in_order([self.graph]):
            if self.variables and inner is not self.graph and inner.inputs.issuperset(self.variables):
                (outer,) = rewrite([self.graph], lambda current, inner=inner: through if current is inner else current)  # type: ignore[misc]
                if outer.inputs.isdisjoint(self.variables):
                    function = replace(self, graph=outer, forms={through: Form(np.zeros(self.layout.size))}, name=None)
                    return replace(self, graph=inner, name=None), function
        return None

    def image(self, low: float, high: float) -> tuple[float, float] | None:
        """Of a target with one argument: its least and greatest values over a finite range. None at a pole."""
        extremes = []
        for sign in (1, -1):
            ends, history = (low, high), []
            for _ in range(9):
                grid = np.linspace(*ends, 65)
                history.append(values := sign * np.array([self.of_arguments(np.array([x])) for x in grid]))
                k = int(values.argmin())
                ends = grid[max(k - 1, 0)], grid[min(k + 1, 64)]
            least, rounding = float(values.min()), 1e-9 * np.ptp(history[0])
            if not (np.isfinite(history).all() and history[-2].min() - least <= rounding):
                return None
            touches_zero = low < grid[k] < high and abs(least) <= 1e-3 * rounding
            extremes.append(0.0 if touches_zero else sign * least)
        return extremes[0], extremes[1]

    def from_straightened(self, value: float) -> float:
        return value if self.straightened is self else self.of_arguments(np.array([value]))


@dataclass(frozen=True, eq=False)
class _SolvedQuantile(Target):
    """Its graph is one step of a root-finder from AT, which is first put at the root."""

    probability: float = 0.5
    miss: Node = ZERO  # of the tail's probability at AT, as a share of it
    latest: list[float] = field(default_factory=list)  # the last root, from which the next is a few steps

    def inputs(self, arguments: Floats) -> dict[Node, Any]:
        inputs, step = super().inputs(arguments), array_function((self.graph, self.miss)).given({})
        at, allowed = self.latest[0] if self.latest else math.nan, 2.0
        while math.isfinite(at):
            better, miss = step(inputs | {AT: np.float64(at)})
            if abs(miss) < 1e-5:  # the step cubes the miss
                return self._remembering(inputs, better)
            at, allowed = better if abs(miss) < allowed else math.nan, abs(miss) / 2
        distribution = RowDistribution(self.layout.unknowns.law, inputs, 1)
        return self._remembering(inputs, distribution.quantile(self.probability)[0])

    def composed(self) -> None:
        """The graph is not the whole of the function."""

    def _remembering(self, inputs: dict[Node, Any], root: float) -> dict[Node, Any]:
        self.latest[:] = [root]
        return inputs | {AT: np.float64(root)}


def plain_forms(layout: Layout) -> dict[Node, Form]:
    rows = np.equal.outer(list(layout.plain), np.arange(layout.size)).astype(float)
    return {predictor.variable: Form(row) for row, predictor in zip(rows, layout.plain.values(), strict=True)}


def estimate_graph(layout: Layout, name: str) -> tuple[Node, dict[Node, Form]]:
    """One of the fit's estimates, or a fixed coefficient."""
    unknowns = layout.unknowns
    if unknowns.probabilities and not layout.linear:
        return unknowns.probabilities[layout.names.index(name)], plain_forms(layout)
    k = layout.positions[name]
    if k in layout.plain:
        return unknowns.values[name], plain_forms(layout)
    block, predictor = next(pair for pair in layout.linear if pair[0].start <= k < pair[0].stop)
    row, coefficient = np.zeros(layout.size), variable(f"coefficient{k}")
    row[block] = _coefficient_row(layout.bases[predictor.parameter.name], k - block.start)
    return coefficient, {coefficient: Form(row)}


def _coefficient_row(basis: Basis, column: int) -> Floats:
    """One row of the map `basis.natural`, without building the rest."""
    row: Floats = (np.eye(1, len(basis.scale), column)[0] - basis.centre * (column == 0)) / basis.scale
    return row if basis.whitening is None else solve_triangular(basis.whitening, row, trans="T")


def parameter(layout: Layout, name: str) -> Target:
    return Target(layout, *estimate_graph(layout, name), name=name)


def quantile(layout: Layout, probability: float, forms: Mapping[Node, Form], data: Mapping[Node, float]) -> Target:
    """Of a continuous response."""
    law, level = layout.unknowns.law, variable("probability")
    data = {**data, level: probability}
    if law.family.quantile is not None:
        return Target(layout, law.graph(law.family.quantile, level), forms, data)
    # One step of Chebyshev's method from the solved quantile has that quantile's first two derivatives.
    (logcdf, logsf), logdensity = law.tails(AT), law.logdensity(AT)
    excess = exp(logcdf) - level if probability < 0.5 else 1 - level - exp(logsf)
    step = excess * exp(-logdensity)
    graph = AT - step - 0.5 * (derivative(logdensity, AT) * step) * step
    return _SolvedQuantile(
        layout, graph, forms, data, probability=probability, miss=excess / min(probability, 1 - probability)
    )


def log_odds_up_to(layout: Layout, count: float, forms: Mapping[Node, Form], data: Mapping[Node, float]) -> Target:
    """The log-odds that the response is at most `count`."""
    logcdf, logsf = layout.unknowns.law.tails(AT)
    return Target(layout, logcdf - logsf, forms, {**data, AT: count})
