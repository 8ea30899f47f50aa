"""Least squares for a mean that is written out, and is linear in its parameters, such as a + b x + c x²."""

from sympy import Add, Expr, ImmutableMatrix, Symbol, Tuple

from thetahat.derivation.checking import reference
from thetahat.derivation.checking.claims import Define, Equal, Solved
from thetahat.derivation.checking.peaks import Concave
from thetahat.derivation.nodes import Columns, Diagonal, Entry, Inverse, Product, Transposed
from thetahat.derivation.rules.losses import Curve, squares
from thetahat.derivation.rules.objective import Objective, hat
from thetahat.derivation.sheet import Bias, LeastSquares, Sheet
from thetahat.derivation.writing.notation import nabla
from thetahat.derivation.writing.prose import each, m

BY_HAND = 2  # parameters. For more, eliminating them one at a time gives formulas that nobody would read


def as_least_squares(sheet: Sheet, curve: Curve) -> LeastSquares | None:
    problem, form = sheet.problem, squares(sheet, curve)
    columns = {symbol: curve.argument.diff(symbol) for symbol in curve.unknowns}
    restricted = problem.priors or any(problem.ranges[symbol].bounded for symbol in columns)
    if form is None or restricted or Tuple(*columns.values()).has(*columns):
        return None
    return LeastSquares(form.target - curve.argument.subs(dict.fromkeys(columns, 0)), form.weight, columns)


class LinearCurve:
    def __init__(self, objective: Objective, curve: Curve, fit: LeastSquares) -> None:
        self.objective, self.fit, self.sheet = objective, fit, objective.sheet
        problem, form = self.sheet.problem, squares(self.sheet, curve)
        assert form is not None
        self.scale, self.symbols = form.scale, list(fit.columns)
        self.design, self.vector = problem.symbol("X", "Z"), problem.symbol("w", "beta")
        self.weights = [problem.symbol("W", "Omega")] * (fit.weight != 1)
        self.gram = Product(Transposed(self.design), *self.weights, self.design)

    def solve(self) -> None:
        objective, sheet, w = self.objective, self.sheet, self.vector
        across, target = (Transposed(self.design), *self.weights), self.fit.target
        gradient = reference.gradient(objective.truth, self.symbols, nabla(objective.letter))
        sheet.add(
            f"The mean is linear in {each(self.symbols)}. Stack them as {m(w)}, and what multiplies each as a column "
            f"of {m(self.design)}, and differentiate with respect to {m(w)}.",
            Equal(gradient, 2 * self.scale * Product(*across, Add(target, -Product(self.design, w)))),
            Define(w, ImmutableMatrix(self.symbols)),
            Define(self.design, Columns(*self.fit.columns.values())),
            *(Define(weights, Diagonal(self.fit.weight)) for weights in self.weights),
        )
        solution = Product(Inverse(self.gram), *across, target)
        equations = ((gradient, 0), (Product(self.gram, w), Product(*across, target)))
        sheet.add(
            "These are the normal equations: the residuals must be orthogonal to every column.",
            Solved(equations, self._entries(solution)),
        )
        hessian = reference.hessian(objective.truth, self.symbols, nabla(objective.letter, 2))
        sheet.add(
            f"So {m(objective.letter)} is concave in {m(w)}, and the solution is its global maximum. It is unique if "
            f"the columns of {m(self.design)} are linearly independent.",
            Equal(hessian, -2 * self.scale * self.gram),
            Concave(hessian),
            Define(hat(w), solution),
        )
        for symbol, entry in self._entries(hat(w)).items():
            objective.settle(symbol, entry)

    def _entries(self, array: Expr) -> dict[Symbol, Expr]:
        return {symbol: Entry(array, place) for place, symbol in enumerate(self.symbols, 1)}

    def state_variance(self) -> None:
        problem = self.sheet.problem
        values = {symbol: entry / (2 * self.scale) for symbol, entry in self._entries(Inverse(self.gram)).items()}
        self.sheet.add(
            "The diagonal of the inverse of the Fisher information, which is minus the Hessian.",
            *(Equal(reference.variance(problem, symbol, hat(symbol)), value) for symbol, value in values.items()),
        )
        self.sheet.variance |= {symbol.name: value for symbol, value in values.items()}

    def state_bias(self) -> None:
        problem = self.sheet.problem
        self.sheet.add(
            f"{m(hat(self.vector))} is linear in the responses, so put in their means. It is unbiased.",
            *(Equal(reference.expectation(problem, hat(symbol)), symbol) for symbol in self.symbols),
        )
        self.sheet.bias |= {symbol.name: Bias(Add(), exact=True) for symbol in self.symbols}
