"""Student's t and chi-squared intervals, which are exact in the Normal linear model."""

import math

import numpy as np
from scipy.special import chdtri, ndtr, ndtri, stdtr, stdtrit

from thetahat.arrays import Floats
from thetahat.certify import Solution
from thetahat.inference.estimands import Target
from thetahat.solve.least_squares import LinearGaussian


class Pivots:
    def __init__(self, solution: Solution, structure: LinearGaussian, nobs: float) -> None:
        layout = solution.layout
        self.solution, self.nobs, self.power = solution, nobs, structure.power
        self.spread = None if structure.spread is None else layout.blocks[structure.spread].start
        self.df = math.inf if self.spread is None else nobs - int(layout.free.sum()) + 1

    def method(self, target: Target) -> str | None:
        """None if the target is not a function of one pivot."""
        if self.spread is not None and target.coordinates[self.spread]:
            return "chi-squared" if target.coordinates.sum() == 1 else None
        if not (target.is_linear or len(target.variables) == 1):
            return None
        return "normal" if self.spread is None else "t"

    def unbiased_error(self, error: Floats | float) -> Floats:
        """From one in which the variance was divided by N. It is zero for a perfect fit, which has none."""
        return np.nan_to_num(error) * (1 if self.spread is None else math.sqrt(self.nobs / self.df))

    def half_width(self, error: Floats | float, level: float) -> Floats:
        if self.df <= 0:
            return np.full(np.shape(error), math.inf)
        tail = (1 - level) / 2
        return self.unbiased_error(error) * -float(ndtri(tail) if self.spread is None else stdtrit(self.df, tail))

    def p_value(self, value: float, error: float) -> float:
        if self.df <= 0 or not error > 0:
            return math.nan
        ratio = -abs(value) / self.unbiased_error(error)
        return 2 * float(ndtr(ratio) if self.spread is None else stdtr(self.df, ratio))

    def interval(self, target: Target, error: float, level: float) -> tuple[float, float] | None:
        """None unless the target only rises, or only falls, across its pivot's interval."""
        point, method = self.solution.point, self.method(target)
        if method is None:
            return None
        if method == "chi-squared":
            steps = self._spread_steps(level)
        elif target.is_linear:
            value, half = target.value(point), float(self.half_width(error, level))
            return value - half, value + half
        else:
            half = float(self.half_width(np.hypot.reduce(target.rows[0] @ self.solution.root, initial=0), level))
            steps = np.linspace(-half, half, 65) if half < math.inf else np.array([-half, half])
        values = np.array([target.of_arguments(target.arguments(point) + step) for step in steps])
        if not ((values[1:] >= values[:-1]).all() or (values[1:] <= values[:-1]).all()):
            return None
        return float(values.min()), float(values.max())

    def _spread_steps(self, level: float) -> Floats:
        if self.df <= 0:
            return np.array([-math.inf, math.inf])
        if math.isinf(self.solution.loglik):
            return np.array([-math.inf * self.power])
        tail = (1 - level) / 2
        ends = np.log(self.nobs / chdtri(self.df, [tail, 1 - tail])) / (2 * self.power)
        return np.linspace(ends[0], ends[1], 65)
