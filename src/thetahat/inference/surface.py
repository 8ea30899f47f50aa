"""A log-likelihood around its peak, and its maxima when a pull on some target is added."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from thetahat.arrays import Floats, Mask
from thetahat.inference.estimands import Target
from thetahat.objective import Objective, Sums
from thetahat.solve.edges import edge_slopes, edges_of
from thetahat.solve.newton import Ascent, Function, Space, maximise, restricted
from thetahat.solve.starts import starting_points
from thetahat.symbolic.likelihood import SOFTNESS, edge_scale

DORMANT = 1e-6  # a curvature this small says that a bounded coordinate is as good as at its end
_SOFTNESSES = (3e-2, 1e-3, 3e-5, 1e-6, 3e-8)
_STIFF_BARRIER = 0.5


class Pull(NamedTuple):
    """Adds force·d - (d/width)²/2, where d is how far the target is above `goal`.

    Whatever maximises the sum also maximises the likelihood among all points with its value of the target. So it
    is on the profile, whose slope there balances the pull. No start is infeasible, as under a hard constraint.
    """

    target: Target
    goal: float
    force: float
    width: float

    def slope(self, value: float) -> float:
        return self.force - (value - self.goal) / self.width / self.width

    def __call__(self, point: Floats, order: int) -> Sums:
        value, gradient, hessian = self.target(point, order)
        slope, distance, scaled = self.slope(value), (value - self.goal) / self.width, gradient / self.width
        curvature = slope * hessian - np.outer(scaled, scaled) if order > 1 else hessian
        return Sums(self.force * (value - self.goal) - distance * distance / 2, slope * gradient, curvature)


class Spot(NamedTuple):
    point: Floats
    sums: Sums  # without any pull
    smooth: bool = True  # found with no regard to kinks or walls


@dataclass(frozen=True, eq=False)
class Surface:
    objective: Objective
    function: Function  # the objective, perhaps with a penalty
    peak: Spot
    space: Space
    regular: Mask  # the coordinates in which the peak is smooth and inside
    at_end: Mask
    root: Floats  # of the regular coordinates' covariance

    @cached_property
    def _is_kinked(self) -> bool:
        return bool((self.objective.layout.coordinates_under(self.objective.likelihood.kinks) & self.space.free).any())

    @cached_property
    def touching(self) -> Mask:
        """The coordinates that a kink or a wall determines."""
        return self.space.free & ~self.regular & ~self.at_end & bool(edges_of(self.objective))

    @cached_property
    def flat(self) -> Mask:
        """Those of them in which no row has a slope, so that the likelihood changes only at edges."""
        if not self.touching.any():
            return self.touching
        return self.touching & ~np.nan_to_num(self.objective.sample(2000).scores(self.peak.point)).any(axis=0)

    @cached_property
    def stepped(self) -> Mask:
        """The flat coordinates whose edges are all jumps, and not walls."""
        if not self.flat.any():
            return self.flat
        few = self.objective.sample(2000)
        of_walls = edge_slopes(few, self.peak.point)[len(few.likelihood.kinks) * few.rows.size :]
        return self.flat & ~np.nan_to_num(of_walls).any(axis=0)

    def to_next_edge(self, point: Floats, direction: Floats) -> float:
        """In multiples of the direction, to first order."""
        nearest = np.inf
        with np.errstate(all="ignore"):
            for piece in self.objective.pieces():
                lengths = -np.ravel(piece.rowwise(edges_of(piece), point)) / (edge_slopes(piece, point) @ direction)
                nearest = lengths[lengths > 0].min(initial=nearest)
        return float(nearest)

    def pulled(self, start: Spot, pull: Pull, hasty: bool = False) -> Spot | None:
        """None if the climb fails. A hasty one gets only a few of Newton's steps."""
        point, likelihood = self._awake(start, pull.target), self.objective.likelihood
        if start.smooth and not self._is_kinked:
            known = start if point is start.point else None
            ascent = self._climb(self.function, pull, point, known, 10 if hasty else 150)
            if _has_arrived(ascent):
                return Spot(ascent.point, self.function(ascent.point, 2))
        if hasty or not edges_of(self.objective):
            return None
        if likelihood.walls:
            point = self._along_the_walls(self._off_the_walls(point), pull)
        for softened in self._softened:
            ascent = self._climb(softened, pull, point)
            point = ascent.point
        return Spot(point, self.function(point, 2), smooth=False) if _has_arrived(ascent) else None

    def afresh(self, point: Floats, space: Space) -> Ascent:
        """The top in the free coordinates, from clear of every wall and end, with the jumps left sharp."""
        point, likelihood = np.where(space.free, self._inside, point), self.objective.likelihood
        jumps = (self.objective.layout.coordinates_under([kink]) & space.free for kink in likelihood.kinks)
        sharp = {edge_scale(k): 1e-100 for k, moving in enumerate(jumps) if not moving.any()}
        for softened in self._softened:
            ascent = maximise(replace(softened, settings={**softened.settings, **sharp}), point, space)
            point = ascent.point
        return replace(ascent, value=self.function(point, 0).value)

    def _along_the_walls(self, start: Floats, pull: Pull) -> Floats:
        """A hard pull drags a climb into a curved wall, where it crawls. Then the pull is tightened by degrees."""
        barrier = self._softened[0]
        if (ascent := self._climb(barrier, pull, start, iterations=25)).outcome != "exhausted":
            return ascent.point
        barrier = replace(barrier, settings={**barrier.settings, SOFTNESS: _STIFF_BARRIER})
        point, width = start, abs(pull.target.value(start) - pull.goal)
        while math.inf > width > pull.width:
            point = self._climb(barrier, pull._replace(width=width), point, iterations=25).point
            width /= 3
        return point

    def _climb(
        self, function: Function, pull: Pull, start: Floats, known: Spot | None = None, iterations: int = 150
    ) -> Ascent:
        def total(point: Floats, order: int) -> Sums:
            sums = known.sums if known is not None and point is start and order == 2 else function(point, order)
            return sums.plus(pull(point, order))

        return maximise(total, start, self.space, iterations)

    @cached_property
    def _softened(self) -> list[Objective]:
        objective = self.objective
        distances = np.abs(objective.rowwise(edges_of(objective), self.peak.point))
        apart = (each[(each > 0) & (each < np.inf)] for each in distances)
        scales = {edge_scale(k): float(np.quantile(each, 0.75)) if len(each) else 1.0 for k, each in enumerate(apart)}
        value = objective.likelihood.softened
        return [replace(objective, value=value, settings={SOFTNESS: s, **scales}) for s in _SOFTNESSES]

    @cached_property
    def _inside(self) -> Floats:
        fresh = starting_points(self.objective, {}, np.random.default_rng(0), thorough=False)[0]
        return np.where(self.space.free, fresh, self.peak.point)

    def _off_the_walls(self, point: Floats) -> Floats:
        """A barrier cannot push a point that is on its wall."""
        nudged = (point + share * (self._inside - point) for share in (0.003, 0.03, 0.3, 1))
        return next((moved for moved in nudged if np.isfinite(self.function(moved, 0).value)), point)

    def dormant(self, spot: Spot) -> Mask:
        """The bounded coordinates that are as good as at an end. One that an edge holds has no curvature anywhere."""
        held = self.touching & (np.abs(spot.point - self.peak.point) < 10)
        curved = np.abs(spot.sums.hessian.diagonal()) > DORMANT
        return self.objective.layout.bounded & self.space.free & ~curved & ~held

    def ways_in(self, spot: Spot) -> Iterator[Floats]:
        """Directions that lead from the ends of ranges, where the slope has vanished, to their insides."""
        inward, dormant = -np.sign(spot.point), self.dormant(spot)
        for k in np.flatnonzero(dormant):
            yield inward * (np.arange(len(inward)) == k)
        together = self.objective.layout.bounded & self.space.free & ~dormant & (np.abs(spot.point) > 15)
        if together.sum() > 1:  # as a and b leave together in a BetaBinomial
            yield inward * together

    def moved_in(self, point: Floats, direction: Floats, change: float) -> Floats:
        """As far along the direction as leaves the value within about `change`."""
        value, along = self.function(point, 0).value, np.abs(point[direction != 0])
        near, far = 0.0, along.min() + (40 if len(along) > 1 else 230)
        furthest = far
        while far - near > 0.25:
            middle = (near + far) / 2
            within = abs(self.function(point + middle * direction, 0).value - value) < change
            near, far = (middle, far) if within else (near, middle)
        return point if far == furthest or not near else point + near * direction

    def _awake(self, spot: Spot, target: Target) -> Floats:
        point = spot.point
        for direction in self.ways_in(spot):
            if not (target.is_linear and target.coordinates[direction != 0].any()):
                point = self.moved_in(point, direction, 1e-3)
        return point


def _has_arrived(ascent: Ascent) -> bool:
    """Data far from its origin makes the value rough, and a climb may stall with next to nothing left to gain."""
    moving = ascent.step != 0
    left = abs(ascent.step[moving] @ restricted(ascent.hessian, moving) @ ascent.step[moving])
    return ascent.level or (ascent.outcome == "stalled" and bool(left < 1e-5))
