"""The exact maximum of a concave quadratic less a penalty with corners, on arrays alone.

Coordinates are either held, most of them on a corner, or active. On the active ones the problem
is a linear system, whose Cholesky factor is updated as they come and go. Coordinate descent needs
more sweeps the more the columns are correlated, and a compiler; this needs neither.
"""

import numpy as np
from scipy.linalg import lapack

from thetahat.arrays import Floats, Integers, Mask
from thetahat.objective.corners import Corners
from thetahat.solve.newton import EPS

DEPENDENT = 1e-12  # the share of a coordinate's curvature that the active ones must leave unexplained


class NotConcaveError(ArithmeticError):
    pass


def slack(corners: Corners, point: Floats, scale: Floats, size: float) -> Floats:
    """How far rounding may leave each optimality condition from holding. `scale` is the root of each curvature."""
    allowed: Floats = 1e-10 * corners.strengths.sum(axis=0) + 16 * EPS * scale * (size**0.5 + np.abs(point) @ scale)
    return allowed


class ActiveSet:
    """Keeps its factor from one `maximise` to the next, so a nearby problem costs little."""

    def __init__(self, hessian: Floats, size: float) -> None:
        """`size` is the number of observations, which sets the rounding."""
        self.hessian, self.size, count = hessian, size, len(hessian)
        diagonal = np.abs(hessian.diagonal())
        self.scale: Floats = np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
        self.active: Integers = np.zeros(0, dtype=np.intp)
        self._factor = np.zeros((count, count), order="F")  # R, where RᵀR is the active ones' scaled curvature
        # The Hessian's rows for all that have ever moved, side by side, so that a gradient reads no others.
        self._rows, self._slots, self._stored = np.empty((count, count)), np.full(count, -1), 0

    def maximise(self, start: Floats, gradient: Floats, corners: Corners) -> tuple[Floats, Floats]:
        """From the quadratic's gradient at the start: the maximum, and that gradient there."""
        self.point, self.gradient, self.corners = start.copy(), gradient.copy(), corners
        allowed = slack(corners, start, self.scale, self.size)
        spent = np.zeros(len(start), dtype=bool)
        self._release(corners.holds(start)[self.active])
        # What has no corner goes first, so that a dependence is laid on coordinates that a corner can stop.
        waiting = ~corners.holds(start)
        waiting[self.active] = False
        for group in (waiting & ~corners.present, waiting & corners.present):
            self._admit(np.flatnonzero(group))
        upward, settled = np.zeros(len(start), dtype=bool), False
        for _ in range(100 + 20 * len(start)):
            up, down = corners.margins(self.point, self.gradient)
            excess = (np.maximum(up, down) - allowed) / self.scale
            excess[self.active], excess[spent] = 0, 0
            entering = np.flatnonzero(excess > 0)
            if settled and not len(entering):
                break
            entering = entering[np.argsort(-excess[entering], kind="stable")][: max(16, len(self.active) // 2)]
            upward[entering] = up[entering] > down[entering]
            before = self.point.copy()
            if self._admit(entering) or not settled:
                self._settle(upward)
            if settled and (self.point == before).all():
                first = entering[0]
                spent[first] = not self._exchange(first, bool(upward[first]), max(up[first], down[first]))
                self._settle(upward)
            settled = True
        return self.point, self.gradient

    def _solve(self, values: Floats, transposed: bool) -> Floats:
        if not len(self.active):
            return values
        solution: Floats = lapack.dtrtrs(self._factor[:, : len(self.active)], values, trans=transposed)[0]
        return solution

    def _unexplained(self, chosen: Integers) -> tuple[Floats, Floats]:
        """The columns that the factor would gain, and the scaled curvature that the active ones leave."""
        rows = self.hessian[chosen] / -self.scale[chosen, None] / self.scale
        columns = self._solve(rows[:, self.active].T, transposed=True)
        return columns, rows[:, chosen] - columns.T @ columns

    def _admit(self, chosen: Integers) -> bool:
        """Makes active as many as are independent, and says whether there were any."""
        if not len(chosen):
            return False
        columns, rest = self._unexplained(chosen)
        if rest.diagonal().max() > DEPENDENT:
            triangle, pivots, rank, _ = lapack.dpstrf(rest, tol=DEPENDENT)
        else:
            triangle, pivots, rank = rest, np.arange(1, len(chosen) + 1), 0
        order = pivots - 1
        if (rest.diagonal()[order[rank:]] - (triangle[:rank, rank:] ** 2).sum(axis=0) < -1e-6).any():
            raise NotConcaveError
        old, new = len(self.active), len(self.active) + rank
        self._factor[:old, old:new] = columns[:, order[:rank]]
        self._factor[old:new, old:new] = np.triu(triangle[:rank, :rank])
        self.active = np.concatenate([self.active, chosen[order[:rank]]])
        return bool(rank)

    def _release(self, leaving: Mask) -> None:
        """Takes these of the active ones out of the factor."""
        if not leaving.any():
            return
        first, count = int(leaving.argmax()), len(leaving)
        later = self._factor[:count, first + np.flatnonzero(~leaving[first:])]
        if width := later.shape[1]:
            block, gone = later[first:], leaving[first:]
            self._factor[:first, first : first + width] = later[:first]
            triangle = lapack.dtpqrt(0, min(width, 16), block[~gone], block[gone])[0]
            self._factor[first : first + width, first : first + width] = triangle
        self.active = self.active[~leaving]
        self._factor[len(self.active) : count, first:count] = 0

    def _change(self, chosen: Integers, step: Floats) -> Floats:
        """Of the gradient, under a step of the chosen coordinates."""
        if len(new := chosen[self._slots[chosen] < 0]):
            self._slots[new] = self._stored + np.arange(len(new))
            self._rows[self._stored : self._stored + len(new)] = self.hessian[new]
            self._stored += len(new)
        spread = np.zeros(self._stored)
        spread[self._slots[chosen]] = step
        return spread @ self._rows[: self._stored]

    def _settle(self, upward: Mask) -> None:
        """To the maximum over the active ones, releasing those that reach a corner.

        `upward` says which way each that is on a corner is to leave it.
        """
        while len(active := self.active):
            corners, point, scale = self.corners.take(active), self.point[active], self.scale[active]
            held, rising = corners.holds(point), upward[active]
            pull = self.gradient[active] - np.where(rising, corners.slope(point, True), corners.slope(point, False))
            step = self._solve(self._solve(pull / scale, transposed=True), transposed=False) / scale
            if (backward := held & np.where(rising, step <= 0, step >= 0)).any():
                self._release(backward)
                continue
            ends = corners.next_to(point, step > 0)
            crossing = np.abs(step) >= np.abs(ends - point)
            target = np.where(crossing, ends, point + step)
            change = self._change(active, target - point)
            # Stopping all that cross, each at its own corner, usually gains. Stopping at the first always does.
            if crossing.any() and not (pull + change[active] / 2) @ (target - point) > 0:
                target, crossing = _first_stop(point, step, ends)
                change = self._change(active, target - point)
            self.point[active] = target
            self.gradient += change
            if not crossing.any():
                return
            self._release(crossing)

    def _exchange(self, entering: int, upward: bool, margin: float) -> bool:
        """Moves one that depends on the active ones, with them making up for it, and says if a corner stopped that."""
        chosen = np.append(self.active, entering)
        columns, rest = self._unexplained(chosen[-1:])
        direction = np.append(-self._solve(columns[:, 0], transposed=False), 1.0) * (1 if upward else -1)
        length = margin / self.scale[entering] / max(rest[0, 0], DEPENDENT / 10)
        step = np.where(np.abs(direction) > 1e-11, direction, 0) * length / self.scale[chosen]
        point = self.point[chosen]
        target, stopped = _first_stop(point, step, self.corners.take(chosen).next_to(point, step > 0))
        self.gradient += self._change(chosen, target - point)
        self.point[chosen] = target
        self._release(stopped[:-1])
        if not stopped[-1]:
            self._admit(chosen[-1:])
        return bool(stopped.any())


def _first_stop(point: Floats, step: Floats, ends: Floats) -> tuple[Floats, Mask]:
    """Along the step until a coordinate reaches its end, and which did."""
    with np.errstate(divide="ignore", invalid="ignore"):
        shares = np.where(step == 0, np.inf, (ends - point) / step)
    length = min(1.0, shares.min())
    stopped = shares <= length * (1 + 8 * EPS)
    return np.where(stopped, ends, point + length * step), stopped
