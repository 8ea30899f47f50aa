"""The profile of a coordinate in which the likelihood is a staircase, as it is in a change point."""

import math
from dataclasses import replace

import numpy as np

from thetahat.arrays import Floats
from thetahat.inference.estimands import Target
from thetahat.inference.profile import Profile, failure
from thetahat.inference.surface import Spot, Surface
from thetahat.solve.newton import Ascent, Curvature, maximise, restricted

_HOPELESS = 10.0  # a further drop, from which the stairs are not expected to climb back
_STRIDE = 0.03  # of the way so far: the shortest step, where the stairs are many
_STAIRS = 2000


class Stairs:
    """No slope leads from one stair to the next, so each is visited, with the other coordinates refitted."""

    def __init__(self, surface: Surface, target: Target) -> None:
        self.surface, self.target, self.axis = surface, target, surface.stepped & target.coordinates
        if self.axis.sum() > 1:
            raise failure()
        self.estimate = float(surface.peak.point[self.axis][0])
        self._space = replace(surface.space, free=surface.space.free & ~surface.flat)
        self._tops: dict[float, Ascent] = {}

    def _placed(self, position: float) -> Floats:
        return np.where(self.axis, position, self.surface.peak.point)

    def _top(self, position: float) -> Ascent:
        if position not in self._tops:
            surface, start = self.surface, self._placed(position)
            top = maximise(surface.function, start, self._space)
            if top.outcome != "converged" or surface.at_end.any():
                fresh = surface.afresh(start, self._space)
                top = fresh if not top.level or (fresh.level and fresh.value > top.value) else top
            if not (top.level and math.isfinite(top.value)):
                raise failure()
            self._tops[position] = top
        return self._tops[position]

    def drop(self, position: float) -> float:
        with np.errstate(all="ignore"):
            return max(0.0, self.surface.peak.sums.value - self._top(position).value)

    def _within(self, side: int, allowed: float) -> list[float]:
        """Places on the stairs whose drop is allowed, out to the furthest, though some between may not be."""
        position, inner, outer = self.estimate, [self.estimate], None
        for _ in range(_STAIRS):
            ahead = self.surface.to_next_edge(self._placed(position), np.where(self.axis, side, 0.0))
            if math.isinf(ahead):
                break
            position += side * max(1.001 * ahead, _STRIDE * abs(position - self.estimate))
            if (drop := self.drop(position)) <= allowed:
                inner, outer = [*inner, position], None
            elif outer is None:
                outer = position
            if drop > allowed + _HOPELESS:
                break
        else:
            raise failure()
        if outer is None:
            return [*inner, side * math.inf]
        last = inner[-1]
        for _ in range(32):
            middle = (last + outer) / 2
            last, outer = (middle, outer) if self.drop(middle) <= allowed else (last, middle)
        return [*inner, last]

    def highest_root(self, value: float, needed: float) -> float:
        """The lowest root at which the interval, which spans all the stairs allowed, reaches a value."""
        side, drop = 1 if value > self.estimate else -1, self.drop(value)
        further = (p for p in self._within(side, min(drop, needed**2 / 2)) if 0 < side * (p - value) < math.inf)
        return math.sqrt(2 * min([drop, *map(self.drop, further)]))

    def interval(self, root: float) -> tuple[float, float]:
        """The target's extremes over all the stairs that are allowed."""
        allowed = root * root / 2
        positions = {position for side in (-1, 1) for position in self._within(side, allowed)}
        with np.errstate(all="ignore"):
            values = np.array([self._extremes(position, allowed) for position in positions])
        if np.isnan(values).any():
            raise failure()
        return float(values.min()), float(values.max())

    def _extremes(self, position: float, allowed: float) -> tuple[float, float]:
        """On one stair, where the other coordinates have the rest of the drop to spend."""
        surface, target, free = self.surface, self.target, self._space.free
        if target.coordinates.sum() == 1:
            row = target.rows @ self.axis
            moves = np.where(row, row * (position - self.estimate), 0)
            return (target.of_arguments(target.arguments(surface.peak.point) + moves),) * 2
        if math.isinf(position) or (target.coordinates & ~self.axis & ~free).any():
            raise failure()
        point = self._top(position).point
        peak = Spot(point, surface.function(point, 2))
        if not (curvature := Curvature(restricted(peak.sums.hessian, surface.regular))).definite:
            raise failure()
        spread = np.zeros_like(surface.root)
        spread[surface.regular] = curvature.root_of_inverse()
        profile = Profile(replace(surface, peak=peak, space=self._space, root=spread), target)
        rest = math.sqrt(2 * (allowed - self.drop(position)))
        return profile.value_at(-rest), profile.value_at(rest)
