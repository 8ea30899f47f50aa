"""Newton's method, safeguarded, on arrays alone."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from thetahat.arrays import Floats, Mask
from thetahat.design.cholesky import Cholesky
from thetahat.kernels.threads import quiet_blas
from thetahat.objective import Sums

Function = Callable[[Floats, int], Sums]  # (point, order of derivatives)

# "converged": the score is zero and the step has vanished. "levelled": the value has stopped rising, but
# some coordinates still move, as they do on a ridge or on the way to infinity. The others are failures.
Outcome = Literal["converged", "levelled", "escaped", "stalled", "exhausted", "infeasible"]

EPS = float(np.finfo(float).eps)
SETTLED = 1e-6  # a step this small, in a coordinate's own unit, leaves an error near its square
ESCAPE = 75.0  # on a log scale, a move this far from the start is a factor of 1e32


@dataclass(frozen=True)
class Space:
    free: Mask
    unitless: Mask  # on a log or logit scale, where a step of 1 is large whatever the data's units
    size: float  # the number of observations, to which the value and its rounding are proportional
    capped: bool = False  # the value is the log of a probability, so it cannot escape upward
    linear: Mask | None = None  # a curve's linear coordinates, which are solved for again after each step
    geometric: Mask | None = None  # coordinates that may step by factors, as a valley that is a power law needs


@dataclass(frozen=True)
class Ascent:
    outcome: Outcome
    point: Floats
    value: float
    hessian: Floats
    step: Floats  # the last one proposed
    moving: Mask  # where that step was not negligible
    rounding: float  # in the value

    @property
    def level(self) -> bool:
        return self.outcome in ("converged", "levelled")


class Curvature:
    """Minus a Hessian, scaled to a unit diagonal so that no result depends on the coordinates' units."""

    def __init__(self, hessian: Floats) -> None:
        self._hessian, self._factored = hessian, Cholesky(hessian, sign=-1)
        self.scale = self._factored.scale
        self.pivot = 0.0 if self._factored.empty.any() else self._factored.pivot
        self.definite = self.pivot > 4 * EPS

    @property
    def scaled(self) -> Floats:
        return -self._hessian / self.scale / self.scale[:, None]

    def step(self, gradient: Floats) -> Floats:
        """Newton's step. Where the function is not concave, curvatures count by their size, so it goes uphill."""
        if self.definite or (self._factored.pivot > 4 * EPS and not gradient[self._factored.empty].any()):
            return self._factored.solve(gradient)
        if not np.isfinite(self.scaled).all():
            return np.full(len(gradient), np.nan)
        values, vectors = np.linalg.eigh(self.scaled)
        scaled: Floats = vectors @ (vectors.T @ (gradient / self.scale) / np.maximum(np.abs(values), 1e-13))
        return scaled / self.scale

    def weakest(self) -> tuple[float, Floats]:
        """The lowest scaled curvature, and its direction."""
        values, vectors = np.linalg.eigh(self.scaled)
        return float(values[0]), vectors[:, 0] / self.scale

    def root_of_inverse(self) -> Floats:
        """A, where A Aᵀ is the inverse."""
        return self._factored.root_of_inverse()


def restricted(hessian: Floats, free: Mask) -> Floats:
    """A wide lasso's Hessian is that of its free coordinates already."""
    return hessian if len(hessian) == np.count_nonzero(free) else hessian[np.ix_(free, free)]


def is_usable(sums: Sums, free: Mask) -> bool:
    return bool(np.isfinite(sums.value + sums.gradient[free].sum() + restricted(sums.hessian, free).sum()))


def maximise(
    function: Function,
    start: Floats,
    space: Space,
    iterations: int = 300,
    patience: int = 3,
    enough: float = 0,
    go_on: Callable[[], bool] = lambda: True,
) -> Ascent:
    """`patience` is how many steps without a gain worth having it takes to call the value level.

    For a rough answer, a step whose Newton decrement is below `enough` is the last. `go_on` is asked before each step.
    """
    with np.errstate(all="ignore"), quiet_blas(0, len(start)):
        return _Run(function, start, space).run(iterations, patience, enough, go_on)


class _Run:
    def __init__(self, function: Function, start: Floats, space: Space) -> None:
        self.function, self.start, self.space = function, start, space
        self.point, self.here = start, function(start, 2)
        self.step, self.moving = np.zeros(len(start)), space.free.copy()
        self.noise = 0.0  # measured, where cancellation makes the value rougher than its size suggests
        self.reach = 3.0  # the longest step allowed on a unitless scale
        self.stiffest = np.zeros(len(start))
        self.by_factors = False  # how the geometric coordinates last stepped

    @property
    def rounding(self) -> float:
        return max(self.noise, 8 * EPS * (abs(self.here.value) + self.space.size))

    def end(self, outcome: Outcome) -> Ascent:
        return Ascent(outcome, self.point, self.here.value, self.here.hessian, self.step, self.moving, self.rounding)

    def run(self, iterations: int, patience: int, enough: float, go_on: Callable[[], bool]) -> Ascent:
        free, size = self.space.free, self.space.size
        if not is_usable(self.here, free):
            return self.end("infeasible")
        if not free.any():
            return self.end("converged")
        idle, previous = 0, np.inf
        for _ in range(iterations):
            curvature = Curvature(restricted(self.here.hessian, free))
            self.step = np.zeros(len(free))
            self.step[free] = curvature.step(self.here.gradient[free])
            decrement = float(self.here.gradient[free] @ self.step[free])
            self.moving = np.abs(self.step) > self.negligible()
            near = decrement < enough and self.extent(self.step) < 1
            if curvature.definite and (near or (decrement <= 1e-13 * size and not self.moving.any())):
                self.point = self.point + self.step
                return self.end("converged")

            if not go_on():
                break

            # A tiny gain that grows is the way back from a plateau, and must go on.
            slight = decrement <= max(1e-10 * min(1, size) + 1e-13 * size, self.noise)
            idle += slight and (decrement < 2 * previous or self.noise > 0)
            previous, before, height = decrement, self.point, self.here.value
            if idle > patience or not self.search(decrement, curvature.definite):
                if not (slight or decrement <= self.noise):
                    return self.end("stalled")
                if curvature.definite or not self.leave_saddle(curvature):
                    return self.end("levelled")
                idle = 0
            # An unbounded likelihood gains in step with the logarithm of what shrinks.
            far = not self.space.capped and self.extent(self.point - self.start) > ESCAPE
            if far and self.here.value - height > 0.1 * self.extent(self.point - before) > 0.01:
                return self.end("escaped")
        return self.end("exhausted")

    def extent(self, move: Floats) -> float:
        return float(np.abs(move[self.space.unitless]).max(initial=0))

    def negligible(self) -> Floats:
        """Off the unitless scales, the unit is one row's standard error at the sharpest curvature seen."""
        self.stiffest = np.fmax(self.stiffest, np.abs(self.here.hessian.diagonal()))
        unit = np.where(self.stiffest > 0, np.sqrt(self.space.size / self.stiffest), 0)
        tolerance: Floats = SETTLED * np.where(self.space.unitless, 1, unit) + 4 * EPS * np.abs(self.point)
        return tolerance

    def search(self, decrement: float, definite: bool) -> bool:
        """Moves along the step, backtracking until the gain is a fair share of the promise."""
        longest = self.extent(self.step)
        length = self.reach / longest if longest > self.reach else 1.0
        for attempt in range(60):
            point = self.ahead(length * self.step)
            if (point == self.point).all():
                break
            if self.space.linear is None:
                trial = self.function(point, 0 if attempt else 2)
            else:
                point, trial = self.projected(point, self.space.linear & self.space.free)
            gain = trial.value - self.here.value
            if attempt == 0 and definite and decrement < 0.01 and not gain >= -self.rounding:
                self.measure_noise()
            if gain >= 1e-4 * length * decrement - self.rounding * (attempt == 0) and self.move(point, trial):
                self.reach = max(3.0, length * longest * (1 if attempt else 2))
                return True
            if attempt < 4 and self.space.geometric is not None:
                self.by_factors = not self.by_factors
                if attempt % 2 == 0:
                    continue
            shortfall = length * decrement - gain
            length *= min(0.5, max(0.1, 0.5 * length * decrement / shortfall)) if 0 < shortfall < np.inf else 0.3
        if decrement < 0.01:
            self.measure_noise()
        return False

    def ahead(self, step: Floats) -> Floats:
        if self.space.geometric is None or not self.by_factors:
            return self.point + step
        shares = step / self.point
        return np.where(self.space.geometric & (np.abs(shares) < 2), self.point * np.exp(shares), self.point + step)

    def projected(self, point: Floats, linear: Mask) -> tuple[Floats, Sums]:
        """A straight step leaves a curved valley, and this leads back to it (Golub and Pereyra's projection)."""
        sums = self.function(point, 2)
        for _ in range(4):
            if not (linear.any() and is_usable(sums, linear)):
                break
            step = Curvature(restricted(sums.hessian, linear)).step(sums.gradient[linear])
            if sums.gradient[linear] @ step < self.rounding + 1e-3 * min(abs(sums.value - self.here.value), 1):
                break
            closer = point.copy()
            closer[linear] += step
            if not (there := self.function(closer, 2)).value > sums.value:
                break
            point, sums = closer, there
        return point, sums

    def move(self, point: Floats, sums: Sums) -> bool:
        sums = sums if sums.hessian.size else self.function(point, 2)
        if usable := is_usable(sums, self.space.free):
            self.point, self.here = point, sums
        return usable

    def measure_noise(self) -> None:
        """How much the value changes when the point moves by its last bits."""
        last_bits = EPS * (np.abs(self.point) + self.space.unitless) * self.space.free
        signs = np.resize([1, -1, -1], len(self.point))
        values = np.array([self.function(self.point + k * signs * last_bits, 0).value for k in (1, -2, 3, -4)])
        roughness = 4 * np.abs(values[np.isfinite(values)] - self.here.value).max(initial=0)
        if roughness > self.rounding:
            self.noise = min(float(roughness), 0.05)

    def leave_saddle(self, curvature: Curvature) -> bool:
        lowest, direction = curvature.weakest()
        if lowest > -1e-7:
            return False
        step = np.zeros(len(self.point))
        step[self.space.free] = direction
        step /= max(1, self.extent(step))
        for length in np.outer(0.3 ** np.arange(6), [1, -1]).ravel():
            trial = self.function(self.point + length * step, 0)
            if trial.value > self.here.value + 10 * self.rounding and self.move(self.point + length * step, trial):
                return True
        return False
