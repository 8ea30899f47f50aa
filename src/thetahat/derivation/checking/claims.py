"""The kinds of claim. Each prints the very expressions that it checks."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import sympy
from scipy.special import gammainc
from sympy import Expr, Symbol

from thetahat.derivation.algebra import Algebra, is_zero
from thetahat.derivation.checking.reference import SAMPLES, Quantity, Side, quantity, scan, simulated
from thetahat.derivation.nodes import Array, Dot, OverLevels, Total, outermost
from thetahat.derivation.problem import Problem
from thetahat.derivation.world import Value, World
from thetahat.derivation.writing.notation import Math, fill, joined, related
from thetahat.derivation.writing.prose import m
from thetahat.families import Range
from thetahat.families.ranges import REAL

Equation = tuple[Side, Side]


class Claim:
    slow = False  # if so, one trial must do

    def text(self) -> str:
        raise NotImplementedError

    def holds(self, world: World) -> bool | None:
        """None if this world has nothing to say either way."""
        raise NotImplementedError

    def proved(self, algebra: Algebra) -> bool:
        return False


def agree(a: Value, b: Value, slack: Value = 0.0) -> bool:
    return bool(np.all(np.abs(a - b) <= 1e-7 * (np.abs(a) + np.abs(b)) + 1e-11 + slack))


def _gap(equation: Equation, world: World) -> Value:
    left, right = (quantity(side).value(world) for side in equation)
    return left - right


def _equation(equation: Equation, sign: str = "=") -> Math:
    return related(sign, *(quantity(side).label for side in equation))


def _iff(equations: Sequence[Equation]) -> str:
    return m(joined("  ⇔  ", r" \quad\Leftrightarrow\quad ", map(_equation, equations)))


def _vanishes(algebra: Algebra, expression: Expr) -> bool:
    expression = algebra.problem.unfolded(expression)
    if expression.has(Array, OverLevels, sympy.Piecewise) or sympy.count_ops(expression) > 120:
        return False
    totals = {t: algebra.summed(sympy.expand_log(t.args[0]), lambda _: True) for t in outermost(expression, Total)}
    return is_zero(sympy.expand_log(expression.xreplace(totals)))


@dataclass(frozen=True)
class Define(Claim):
    """A new symbol. The claims that use it are what check it."""

    symbol: Symbol
    meaning: Expr

    def text(self) -> str:
        return m(related("=", self.symbol, self.meaning))

    def holds(self, world: World) -> bool:
        return np.array_equal(world(self.symbol), world(self.meaning), equal_nan=True)

    def proved(self, algebra: Algebra) -> bool:
        return True


@dataclass(frozen=True)
class Equal(Claim):
    left: Side
    right: Side
    also: Expr | None = None  # a third side
    sign: str = "="  # ≈ and ← name what `left` is: a large-sample value, or the next point of an iteration
    varying: tuple[Symbol, ...] = ()  # if any, the sides may differ by a term that is free of these
    within: Callable[[World], World] = lambda world: world  # the worlds of which it speaks
    before: str = ""
    after: str = ""

    @property
    def sides(self) -> list[Quantity]:
        return [quantity(side) for side in (self.left, self.right, self.also) if side is not None]

    @property
    def slow(self) -> bool:  # type: ignore[override]
        return any(side.simulated for side in self.sides)

    def text(self) -> str:
        first, *rest = (side.label for side in self.sides)
        chain = related(self.sign, first, related("=", *rest))
        return self.before + m(fill("@ + const", r"@ + \text{const}", chain) if self.varying else chain) + self.after

    def holds(self, world: World) -> bool | None:
        world = self.within(world)
        moved = world.where({symbol: 0.97 * world(symbol) for symbol in self.varying})
        sides = self.sides
        values = [side.value(world) - (side.value(moved) if self.varying else 0) for side in sides]
        if not any(np.isfinite(value).all() for value in values):
            return None
        slack = sum(side.error(world) for side in sides)
        return all(agree(values[0], value, slack) for value in values[1:])

    def proved(self, algebra: Algebra) -> bool:
        exact = [side.exact for side in self.sides]
        if any(side is None or side.is_Matrix for side in exact):
            return False
        gaps = [a - b for a, b in itertools.pairwise(exact)]  # type: ignore[operator]
        if self.varying:
            gaps = [
                gap.diff(symbol)
                for gap in map(algebra.problem.unfolded, gaps)
                for symbol in self.varying
                if not gap.has(Array, Dot)
            ]
        return bool(gaps) and all(_vanishes(algebra, gap) for gap in gaps)


@dataclass(frozen=True)
class Signed(Claim):
    """left = right, which has this sign: over the whole of a parameter's range, if one is given."""

    left: Side
    right: Expr
    sign: str  # <, >, ≤ or ≥
    across: tuple[Symbol, Range] | None = None

    def text(self) -> str:
        same = not isinstance(self.left, Quantity) and self.left == self.right
        return m(related(self.sign, self.right if same else _equation((self.left, self.right)), 0))

    def holds(self, world: World) -> bool | None:
        if not (equal := Equal(self.left, self.right).holds(world)):
            return equal
        if self.across:
            world = world.where({self.across[0]: scan(world, *self.across)})
        values = np.asarray(world(self.right)) * (1 if self.sign in ">≥" else -1)
        return bool(np.all(values[np.isfinite(values)] >= -1e-12) and np.any(values > 0))

    def proved(self, algebra: Algebra) -> bool:
        wanted = 1 if self.sign in ">≥" else -1
        return algebra.sign(self.right) == wanted and Equal(self.left, self.right).proved(algebra)


@dataclass(frozen=True)
class Equivalent(Claim):
    """The equations have the same roots in one parameter."""

    equations: tuple[Equation, ...]
    symbol: Symbol
    bounds: Range = REAL

    def text(self) -> str:
        return _iff(self.equations)

    def holds(self, world: World) -> bool | None:
        roots = [self._roots(equation, world) for equation in self.equations]
        if not any(map(len, roots)):
            return None
        return all(len(found) == len(roots[0]) and np.allclose(found, roots[0], 1e-5, 1e-7) for found in roots)

    def _roots(self, equation: Equation, world: World) -> Value:
        def gaps(points: Value) -> Value:
            return (_gap(equation, world.where({self.symbol: points.reshape(-1, 1, 1)})) + 0).ravel()

        points = scan(world, self.symbol, self.bounds).ravel()
        usable = np.isfinite(first := gaps(points)) & np.isfinite(self._usable(world, points))
        roots = []
        for k in np.flatnonzero((first[:-1] * first[1:] < 0) & usable[:-1] & usable[1:]):
            fine = points[k : k + 2]
            for _ in range(5):
                fine = np.linspace(fine[0], fine[1], 33)
                values = gaps(fine)
                j = int(np.argmax(values[:-1] * values[1:] <= 0))
                fine = fine[j : j + 2]
            if abs(values[j]) < max(abs(first[k]), abs(first[k + 1])):  # and so no pole
                roots.append(fine[0])
        return roots

    def _usable(self, world: World, points: Value) -> Value:
        return _gap(self.equations[0], world.where({self.symbol: points.reshape(-1, 1, 1)})).ravel()


@dataclass(frozen=True)
class Solved(Claim):
    """The equations, which may be of vectors, hold at the solution and not at the trial's own values."""

    equations: tuple[Equation, ...]
    solution: Mapping[Symbol, Expr]

    def text(self) -> str:
        return _iff(self.equations)

    def holds(self, world: World) -> bool:
        there = world.at(self.solution)
        return all(np.abs(_gap(e, there)).max() < 1e-6 * np.abs(_gap(e, world)).max() for e in self.equations)


@dataclass(frozen=True)
class SignChange(Claim):
    slope: Quantity
    symbol: Symbol
    bounds: Range
    root: Expr

    def text(self) -> str:
        rising, falling = (related(sign, self.slope.label, 0) for sign in "><")
        return f"{m(rising)} for {m(related('<', self.symbol, self.root))}, and {m(falling)} above it"

    def holds(self, world: World) -> bool | None:
        root = world(self.root)
        if not np.isfinite(root).all():
            return None
        points = np.concatenate([scan(world, self.symbol, self.bounds), np.reshape(root * [0.999, 1.001], (2, 1, 1))])
        there = world.where({self.symbol: points})
        slopes = self.slope.value(there)
        clear = (
            (np.abs(slopes) > 10 * self.slope.error(there)) & (self.bounds.low < points) & (points < self.bounds.high)
        )
        return bool(clear.any() and np.all((np.sign(slopes) == np.sign(root - points))[clear]))


@dataclass(frozen=True)
class Maximum(Claim):
    """No other values of these parameters, near or far, give a higher objective."""

    objective: Callable[[World], Value]  # NaN or -inf where the model does not allow the values
    estimates: Mapping[Symbol, tuple[Math | Expr, Expr]]  # how each is labelled, and its formula
    project: Callable[[World], World] = lambda world: world  # onto a constraint
    within: Callable[[World], World] = lambda world: world
    before: str = ""

    def text(self) -> str:
        return self.before + m(joined(",  ", r",\quad ", (related("=", *pair) for pair in self.estimates.values())))

    def holds(self, world: World) -> bool | None:
        world = self.within(world)
        there = world.at({symbol: formula for symbol, (_, formula) in self.estimates.items()})
        best = self.objective(there)
        if not np.isfinite(best).all():
            return False
        generator = np.random.default_rng(0)
        reach = np.geomspace(1e-5, 10, 600)[:, None, None]
        rivals = {}
        for symbol in self.estimates:
            here = np.atleast_2d(there(symbol))
            noise = generator.standard_normal((600, *here.shape)) * (generator.random((600, *here.shape)) < 0.7)
            rivals[symbol] = here + reach * noise * (0.1 + np.abs(here))
        return not np.any(self.objective(self.project(there.where(rivals))) > best + 1e-10 * (1 + np.abs(best)))


@dataclass(frozen=True)
class Approaches(Claim):
    """On a degenerate sample, the objective keeps rising as a parameter goes to the end of its range."""

    objective: Callable[[World], Value]
    symbol: Symbol
    bounds: Range
    end: Expr
    within: Callable[[World], World]
    before: str

    def text(self) -> str:
        return f"{self.before}, the maximum moves to {m(related('=', self.symbol, self.end))}"

    def holds(self, world: World) -> bool:
        world = self.within(world)
        points = np.sort(scan(world, self.symbol, self.bounds), axis=0)
        rises = np.diff(self.objective(world.where({self.symbol: points})).ravel())
        direction = {self.bounds.low: -1, self.bounds.high: 1}.get(float(self.end), 0)
        return bool(np.all(rises * direction > 0))


@dataclass(frozen=True)
class Concave(Claim):
    """A Hessian has no positive eigenvalue."""

    hessian: Quantity
    wording: str = " is negative semidefinite"

    def text(self) -> str:
        return m(self.hessian.label) + self.wording

    def holds(self, world: World) -> bool:
        matrix = self.hessian.value(world)
        return bool(np.linalg.eigvalsh((matrix + matrix.T) / 2).max() <= self.hessian.error(world))


@dataclass(frozen=True)
class OnePeak(Claim):
    """Climbs from different starts reach the same height."""

    objective: Callable[[World], Value]
    symbols: Sequence[Symbol]
    name: Math
    slow = True

    def text(self) -> str:
        return f"A local maximum of {m(self.name)} is the global one"

    def holds(self, world: World) -> bool:
        generator = np.random.default_rng(0)
        heights = [self._climb(world, generator) for _ in range(3)]
        return bool(max(heights) - min(heights) < 0.05)

    def _climb(self, world: World, generator: np.random.Generator) -> float:
        """A random search, since the objective may have kinks and walls."""
        reach = np.geomspace(1e-3, 1, 200)[:, None, None]
        for _ in range(40):
            tries = {s: np.atleast_2d(world(s)) for s in self.symbols}
            tries = {
                s: v + reach * (0.3 + abs(v)) * generator.standard_normal((200, *v.shape)) for s, v in tries.items()
            }
            heights = np.nan_to_num(self.objective(world.where(tries)).ravel(), nan=-np.inf)
            world = world.where({symbol: values[np.argmax(heights)] for symbol, values in tries.items()})
        return float(heights.max())


@dataclass(frozen=True)
class GammaDistributed(Claim):
    problem: Problem = field(repr=False)
    variable: Expr
    shape: Expr
    rate: Expr
    squares: bool = False  # whether to write it as a chi-squared
    slow = True

    def text(self) -> str:
        if self.squares:
            law = fill("χ²(@)", r"\chi^{2}\left(@\right)", 2 * self.shape)
            return m(related("~", 2 * self.rate * self.variable, law))
        law = fill(
            "Gamma(shape @, rate @)",
            r"\operatorname{Gamma}\left(\text{shape } @, \text{ rate } @\right)",
            self.shape,
            self.rate,
        )
        return m(related("~", self.variable, law))

    def holds(self, world: World) -> bool:
        draws = simulated(self.problem, world)(self.variable * self.rate)
        levels = np.sort(gammainc(world(self.shape), draws)[:, 0, 0])
        return bool(np.abs(levels - np.linspace(0, 1, SAMPLES)).max() < 3 / np.sqrt(SAMPLES))
