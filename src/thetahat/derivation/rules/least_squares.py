"""The linear model in matrix form: the normal equations, with or without a ridge."""

import sympy
from sympy import Expr

from thetahat.derivation.checking import reference
from thetahat.derivation.checking.claims import Define, Equal, Solved
from thetahat.derivation.checking.peaks import Concave
from thetahat.derivation.nodes import Diagonal, Inverse, Product, Transposed
from thetahat.derivation.problem import Block
from thetahat.derivation.rules.losses import Squares
from thetahat.derivation.rules.objective import Objective, hat
from thetahat.derivation.rules.penalties import Penalty
from thetahat.derivation.rules.precision import bias_label
from thetahat.derivation.sheet import Bias, LeastSquares
from thetahat.derivation.writing.notation import nabla, related, show
from thetahat.derivation.writing.prose import each, m


class NormalEquations:
    def __init__(self, objective: Objective, block: Block, form: Squares, penalty: Penalty | None) -> None:
        self.objective, self.block, self.form, self.penalty = objective, block, form, penalty
        self.sheet, self.problem = objective.sheet, objective.sheet.problem
        self.target = form.target - block.offset
        self.weights = () if form.weight == 1 else (self.problem.symbol("W", "Omega"),)
        self.across = (Transposed(block.design), *self.weights)
        self.gram = Product(*self.across, block.design)
        self.ridge = self.problem.size * penalty.strength if penalty else sympy.S.Zero
        self.matrix = self.gram + self.ridge * Product(block.mask)

    def solve(self) -> bool:
        """Says whether the coefficients now have a closed form, which a ridge that holds an unknown denies them."""
        objective, block, sheet, penalty = self.objective, self.block, self.sheet, self.penalty
        w, residual = block.coefficients, self.target - Product(block.design, block.coefficients)
        slope, right = Product(*self.across, residual), Product(*self.across, self.target)
        if penalty:
            slope -= self.ridge * penalty.distance
            right += self.ridge * penalty.centre * Product(block.mask, block.ones)
        gradient = reference.gradient(objective.truth, [w], nabla(objective.letter))
        definitions = [Define(weights, Diagonal(self.form.weight)) for weights in self.weights]
        sheet.add(
            f"Stack the rows, so that the residuals are the vector {m(show(residual, whole_columns=True))}, "
            f"and differentiate with respect to {m(w)}.",
            Equal(gradient, 2 * self.form.scale * slope),
            *definitions,
        )
        solution = Product(Inverse(self.matrix), *(right.args if isinstance(right, Product) else [right]))
        reason = "These are the normal equations: the residuals must be orthogonal to every column."
        if penalty:
            reason = f"These are the normal equations, with {m(self.ridge)} added along the diagonal."
            reason += f" {m(block.ones)} is a column of ones." * (penalty.centre != 0)
        sheet.add(reason, Solved(((gradient, 0), (Product(self.matrix, w), right)), {w: solution}))

        hessian = reference.hessian(objective.truth, [w], nabla(objective.letter, 2))
        others = [symbol for symbol in objective.remaining if symbol != w]
        closed = not self.problem.unfolded(self.ridge).has(*others)
        enough = related("≥", self.problem.size, self.problem.width)
        unique = f"the columns of {m(block.design)} are linearly independent, which needs {m(enough)}"
        if penalty:
            unique = "the columns without a prior are independent" if block.partly_penalised else ""
        reason = f"So {m(objective.letter)} is concave in {m(w)}, and the solution is its global maximum"
        reason += objective.for_each_other(w) if closed else f" for each {each(others)}"
        reason += (
            f". It is unique if {unique}."
            if unique
            else ". The ridge makes it unique, even with more columns than rows."
        )
        claims = [Equal(hessian, -2 * self.form.scale * self.matrix), Concave(hessian)]
        if not closed:
            sheet.add(reason, *claims)
            return False
        objective.expression = objective.expression.xreplace({block.value: block.linear})
        sheet.add(reason, *claims, *objective.settle(w, solution)[: bool(others)])
        sheet.least_squares = LeastSquares(
            self.target, self.form.weight, {}, self.ridge, penalty.centre if penalty else 0
        )
        return True

    def state_limit(self) -> None:
        assert self.penalty is not None
        strength, estimate = self.penalty.strength, hat(self.block.coefficients)
        plain = Product(Inverse(self.gram), *self.across, self.target)
        self.sheet.add(
            f"A wider prior means a smaller {m(strength)}. In the limit the prior says nothing, and ridge regression "
            "gives the least squares estimate back.",
            Equal(
                estimate,
                plain,
                sign="→",
                within=lambda w: w.where({strength: 1e-13}),
                after=f" as {m(related('→', strength, 0))}",
            ),
        )

    def state_variance(self) -> None:
        problem, w = self.problem, self.block.coefficients
        value = Inverse(self.gram) / (2 * self.form.scale)
        variance = reference.variance(problem, w, hat(w))
        self.sheet.add(
            f"The inverse of the Fisher information, which is minus the Hessian. It is exact, as {m(hat(w))} is linear "
            "in the noise.",
            Equal(variance, value),
        )
        self.sheet.variance[self.block.name] = value

    def state_bias(self) -> None:
        problem, block, w = self.problem, self.block, self.block.coefficients
        mean = Equal(reference.expectation(problem, self.target), block.linear - block.offset)
        bias: Expr = sympy.S.Zero
        claim = Equal(reference.expectation(problem, hat(w)), w)
        reason = f"{m(hat(w))} is linear in the responses, so put in their means. It is unbiased."
        if self.penalty:
            bias = -self.ridge * Product(Inverse(self.matrix), self.penalty.distance)
            claim = Equal(reference.expectation(problem, hat(w) - w, bias_label(hat(w))), bias)
            reason = (
                f"{m(hat(w))} is linear in the responses, so put in their means. The ridge pulls it towards the "
                "prior's centre, and gives a smaller variance in return."
            )
        self.sheet.add(reason, mean, claim)
        self.sheet.bias[block.name] = Bias(problem.unfolded(bias), exact=True)
