"""A maximum where the score vanishes: the score, its root, and why that is the highest point."""

from dataclasses import dataclass

import numpy as np
import sympy
from sympy import Expr, Symbol

from thetahat.derivation.algebra import shortest, terms
from thetahat.derivation.checking import reference
from thetahat.derivation.checking.claims import Claim, Equal, Equivalent, Maximum, SignChange, Signed
from thetahat.derivation.nodes import Total, outermost
from thetahat.derivation.rules.degenerate import extreme_samples
from thetahat.derivation.rules.objective import Objective, hat
from thetahat.derivation.rules.roots import Root, roots, vanishing_part
from thetahat.derivation.world import World
from thetahat.derivation.writing.notation import fill
from thetahat.derivation.writing.prose import each, m


def state_score(objective: Objective, symbol: Symbol) -> Expr:
    """Shows the derivative in one parameter, and returns it over the letters of its statistics."""
    sheet, algebra = objective.sheet, objective.sheet.algebra
    whole = objective.current(symbol)
    raw = score_of(objective, symbol)
    score, definitions = sheet.named(raw, objective.remaining, everywhere=True)
    loose = algebra.arranged(score, objective.remaining)
    by_terms = sheet.named(objective.written(whole, naming=False)[0].diff(symbol), objective.remaining, everywhere=True)
    if outermost(score, Total) or score.has(sympy.log, sympy.polygamma):
        sides = [loose]
    else:
        fraction = algebra.factored(score)
        first = by_terms[0] if not by_terms[1] and not by_terms[0].has(Total) else loose
        sides = [first, fraction] if first.is_Add and fraction != first and sympy.count_ops(first) < 25 else [fraction]
    dropped = [t for t in sympy.Add.make_args(objective.written(whole, naming=False)[0]) if not t.has(symbol)]
    reason = f"Differentiate with respect to {m(symbol)}"
    reason += ", with the square multiplied out." if definitions and whole != objective.current() else "."
    if dropped:
        reason += f" Terms without {m(symbol)} drop out."
    sheet.add(reason, Equal(objective.slope(symbol), *sides), *definitions)
    return score


def score_of(objective: Objective, symbol: Symbol) -> Expr:
    sheet = objective.sheet
    slope = objective.written(objective.current(symbol), naming=False)[0].diff(symbol)
    return slope.xreplace(
        {t: sheet.algebra.summed(_tidied(objective, t.args[0])) for t in outermost(slope, Total) if t.has(symbol)}
    )


def _tidied(objective: Objective, summand: Expr) -> Expr:
    return sympy.Add(
        *(shortest(objective.sheet.algebra.turned(sympy.factor_terms(t)), t) for t in sympy.Add.make_args(summand))
    )


@dataclass
class Stationary:
    """A plan to solve for one parameter."""

    objective: Objective
    symbol: Symbol
    equation: Expr  # the part of the score that can vanish
    admissible: list[Root]
    rejected: int
    cutoffs: tuple[Expr | None, Expr | None]  # the ends of the range that a root can pass

    @property
    def stands_alone(self) -> bool:
        others = [other for other in self.objective.remaining if other != self.symbol]
        return not any(root.value.has(*others) for root in self.admissible)

    def carry_out(self) -> None:
        objective, symbol, sheet = self.objective, self.symbol, self.objective.sheet
        score = state_score(objective, symbol)
        self.equation = sheet.lettered(self.equation)
        self.admissible = [Root(*map(sheet.lettered, root)) for root in self.admissible]
        if len(self.admissible) > 1:
            self._compare()
            return
        root = self.admissible[0]
        self._solve(score, root)
        low, high = self.cutoffs
        value = root.value if low is None else sympy.Max(low, root.value)
        value = value if high is None else sympy.Min(high, value)
        reason, claim = self._argument(score, root)
        if value != root.value:
            objective.clipped.add(symbol)
            reason += " If the root falls outside the parameter's range, the nearer end of the range is highest."
        curvature = self._curvature(score) if len(objective.unknowns) == 1 and value == root.value else None
        sheet.add(
            reason, claim, *objective.settle(symbol, value)[: len(objective.unknowns) > 1 and bool(objective.remaining)]
        )
        if curvature is not None:
            sheet.add(
                f"The curvature at the estimate, where the score equation lets {m(hat(symbol))} stand in for the "
                "data. The sharper the peak, the more precise the estimate.",
                curvature,
            )

    def _solve(self, score: Expr, root: Root) -> None:
        objective, symbol, sheet = self.objective, self.symbol, self.objective.sheet
        fraction = sheet.algebra.factored(score)
        denominator = sympy.Mul(*(f for f in sympy.Mul.make_args(sympy.denom(fraction)) if f.has(symbol)))
        equations = [(objective.slope(symbol), sympy.S.Zero), (root.kernel, root.level)]
        reason = "Set the score to zero."
        if denominator != 1:
            reason += f" The denominator {m(denominator)} is not zero, so the numerator must be."
        if self.rejected and root.kernel == symbol:
            equations.insert(1, (self.equation, sympy.S.Zero))
            reason += f" Of the two roots of the quadratic, only this one is a possible value of {m(symbol)}."
        if not self.stands_alone:
            others = [other for other in objective.remaining if other != symbol and root.value.has(other)]
            reason += f" This gives the best {m(symbol)} for each {each(others)}."
        sheet.add(reason, Equivalent(tuple(equations), symbol, sheet.problem.ranges[symbol]))

    def _argument(self, score: Expr, root: Root) -> tuple[str, Claim]:
        objective, symbol, algebra = self.objective, self.symbol, self.objective.sheet.algebra
        bounds = algebra.problem.ranges[symbol]
        top = f"the global maximum{f' in {m(symbol)}' * (len(objective.unknowns) > 1)}"
        top += objective.for_each_other(symbol) * self.stands_alone
        if (second := negative_curvature(objective, symbol)) is not None:
            reason = f"So {m(objective.name)} is concave in {m(symbol)}, and the root is {top}."
            return reason, Signed(objective.slope(symbol, 2), second, "<", (symbol, bounds))
        reason = f"So {m(objective.name)} rises to that point and falls after it, which makes it {top}."
        return reason, SignChange(objective.slope(symbol), symbol, bounds, root.value)

    def _curvature(self, score: Expr) -> Claim | None:
        objective, symbol, sheet = self.objective, self.symbol, self.objective.sheet
        for statistic in sorted(score.free_symbols & sheet.problem.glossary.keys(), key=str):
            if sheet.problem.is_random(statistic) and len(found := roots(sheet.algebra, self.equation, statistic)) == 1:
                value = sheet.algebra.factored(score.diff(symbol).xreplace({statistic: found[0].value}))
                label = fill("@″(@)", "@''(@)", objective.letter, hat(symbol))
                there = reference.at(objective.slope(symbol, 2), {symbol: hat(symbol)}, label)
                return Signed(there, value.xreplace({symbol: hat(symbol)}), "<")
        return None

    def _compare(self) -> None:
        """Two peaks, as when the parameter may have either sign."""
        objective, symbol, sheet = self.objective, self.symbol, self.objective.sheet
        first, second = (root.value for root in self.admissible)
        whole = sheet.lettered(objective.current(symbol))
        higher = whole.xreplace({symbol: first}) >= whole.xreplace({symbol: second})
        statistics = sorted(self.equation.free_symbols & sheet.problem.glossary.keys(), key=str)
        for test in (side * statistic >= 0 for statistic in statistics for side in (1, -1)):
            if all(world(test) == world(higher) for world in sheet.scouts):
                higher = test
                break
        value = sympy.Piecewise((first, higher), (second, True))
        sheet.add(
            f"The score vanishes at two points, each a peak. Take the one at which {m(objective.name)} is higher.",
            Equivalent(((objective.slope(symbol), 0), (self.equation, 0)), symbol, sheet.problem.ranges[symbol]),
            Maximum(objective.profile_height, {symbol: (hat(symbol), value)}),
        )
        objective.clipped.add(symbol)
        objective.settle(symbol, value)


def negative_curvature(objective: Objective, symbol: Symbol) -> Expr | None:
    """The second derivative, in a form that shows it to be negative everywhere."""
    sheet, algebra = objective.sheet, objective.sheet.algebra
    second = sheet.lettered(objective.written(objective.current(symbol), naming=False)[0].diff(symbol, 2))
    second = second.xreplace({t: algebra.summed(algebra.tidy(t.args[0])) for t in outermost(second, Total)})
    forms = sorted((algebra.factored(second), second, sympy.Add(*terms(second))), key=sympy.count_ops)
    return next((form for form in forms if algebra.sign(form) == -1), None)


def stationary(objective: Objective, symbol: Symbol) -> Stationary | None:
    sheet, algebra = objective.sheet, objective.sheet.algebra
    if symbol in sheet.problem.edges or is_kinked(objective.current(), symbol):
        return None
    score = score_of(objective, symbol)
    if any(total.has(symbol) for total in outermost(score, Total)):
        return None
    equation = vanishing_part(algebra, algebra.factored(score), symbol)
    found = roots(algebra, equation, symbol)
    admissible = [root for root in found if any(_allowed(objective, symbol, root.value, w) for w in sheet.scouts)]
    if len(admissible) not in (1, 2):
        return None
    value, bounds = admissible[0].value, sheet.problem.ranges[symbol]
    low, high = objective.ends(symbol)
    cutoffs = (_cutoff(objective, symbol, value, low, -1), _cutoff(objective, symbol, value, high, 1))
    plan = Stationary(objective, symbol, equation, admissible, len(found) - len(admissible), cutoffs)
    if len(admissible) == 2:
        return plan if len(objective.remaining) == 1 and not bounds.bounded else None
    if not plan.stands_alone and cutoffs != (None, None):
        return None  # the profile would have a corner where the root leaves the range
    return plan if sheet.plausible(SignChange(objective.slope(symbol), symbol, bounds, value)) else None


def is_kinked(expression: Expr, symbol: Symbol) -> bool:
    return any(part.has(symbol) for part in expression.atoms(sympy.Abs, sympy.Piecewise))


def _allowed(objective: Objective, symbol: Symbol, value: Expr, world: World) -> bool:
    return bool(np.isfinite(objective.profile_height(world.at({symbol: value}))).all())


def _cutoff(objective: Objective, symbol: Symbol, value: Expr, end: Expr, side: int) -> Expr | None:
    """An end of the range matters unless the root stays inside, as it must if the objective plunges there."""
    sheet = objective.sheet
    if end.is_infinite or sheet.algebra.sign(side * (end - value)) == 1:
        return None
    worlds = [*sheet.scouts, *(sample(sheet.scouts[0]) for _, sample in extreme_samples(sheet))]
    passes = any(1e-9 < np.squeeze(world(side * (value - end))) < np.inf for world in worlds)
    reachable = all(np.isfinite(objective.quantity.value(world.at({symbol: end}))).all() for world in sheet.scouts)
    return end if passes or reachable else None
