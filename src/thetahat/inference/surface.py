"""A log-likelihood around its peak, and its maxima when a pull on some target is added."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from thetahat.arrays import Floats, Mask
from thetahat.inference.estimands import Target
from thetahat.objective import Objective, Sums
from thetahat.solve.edges import edge_slopes, edges_of
from thetahat.solve.newton import Ascent, Curvature, Function, Space, is_usable, maximise, restricted
from thetahat.solve.starts import starting_points
from thetahat.symbolic.likelihood import SOFTNESS, edge_scale
from thetahat.symbolic.separable import separation

DORMANT = 1e-6  # a curvature this small says that a bounded coordinate is as good as at its end
_SOFTNESSES = (3e-2, 1e-3, 3e-5, 1e-6, 3e-8)
_STIFF_BARRIER = 0.5
_TETHER = 1e-4  # of log-likelihood, which is also about the error where it halts a coordinate
_SLACK = 10.0  # standard errors
_PASSES, _HASTY_PASSES = 100, 12  # a shorter step costs less than a longer climb
_ROUGHLY = 1e-3  # of the softness: a Newton decrement whose step is short beside the distance to any wall
_ENOUGH = 1e-6  # a Newton decrement, after whose step no more than this is left to gain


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


class Tether(NamedTuple):
    """A slight cost for each factor by which a coordinate strays beyond `slack` from the peak.

    Along the profile of a curve, the other parameters often do best at infinity, where a sigmoid has become a power
    or a line. This halts them where next to nothing is left to gain, and before rounding has swamped the likelihood.
    """

    centre: Floats
    slack: Floats

    def is_taut(self, point: Floats) -> bool:
        return bool((np.abs(point - self.centre) > self.slack).any())

    def __call__(self, point: Floats, order: int) -> Sums:
        beyond = np.maximum(np.abs(point - self.centre) / self.slack - 1, 0)
        slope = beyond**2 / (1 + beyond**3)
        curvature = (2 * beyond / (1 + beyond**3) - 3 * slope**2) / self.slack**2
        _, gradient, hessian = Sums.zero(len(point), order)
        return Sums(
            -_TETHER * float(np.log1p(beyond**3).sum()) / 3,
            -_TETHER * slope * np.sign(point - self.centre) / self.slack if order else gradient,
            np.diag(-_TETHER * curvature) if order > 1 else hessian,
        )


class Spot(NamedTuple):
    point: Floats
    sums: Sums  # without any pull
    smooth: bool = True  # found with no regard to kinks or walls
    attained: bool = True  # and not merely approached, as some coordinate runs off to infinity
    finished: bool = True  # if not, it shows only that the maximum is at least this high
    eased: Sequence[Floats] = ()  # where it lies at each stage of softening the kinks and walls


class TooSlowError(Exception):
    """The passes that were allowed for an interval are spent."""


class Allowance:
    """How many more passes over the rows the climbs may make. A count, unlike a clock, is the same on any machine."""

    def __init__(self) -> None:
        self._left = math.inf

    @contextmanager
    def of(self, passes: float) -> Iterator[None]:
        self._left = passes
        try:
            yield
        finally:
            self._left = math.inf

    def spend(self) -> None:
        self._left -= 1
        if self._left < 0:
            raise TooSlowError


@dataclass(frozen=True, eq=False)
class Surface:
    objective: Objective
    function: Function  # the objective, perhaps with a penalty
    peak: Spot
    space: Space
    regular: Mask  # the coordinates in which the peak is smooth and inside
    at_end: Mask
    root: Floats  # of the regular coordinates' covariance
    allowance: Allowance = field(default_factory=Allowance)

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

    def to_next_edge(self, point: Floats, direction: Floats, passing: int = 0) -> float:
        """In multiples of the direction, to first order, after passing that many edges if there are more."""
        nearest = np.zeros(0)
        with np.errstate(all="ignore"):
            for piece in self.objective.pieces():
                lengths = -np.ravel(piece.rowwise(edges_of(piece), point)) / (edge_slopes(piece, point) @ direction)
                nearest = np.sort(np.r_[nearest, lengths[(lengths > 0) & (lengths < np.inf)]])[: passing + 1]
        return float(nearest[-1]) if len(nearest) else math.inf

    def is_open(self, spot: Spot) -> bool:
        """Whether the maxima near a spot lie on a smooth path through it, with no edge or end to hold them."""
        return spot.smooth and not self._is_kinked and not self.dormant(spot).any()

    def pulled(self, start: Spot, pull: Pull) -> Spot | None:
        """None if the climb fails."""
        spot = self.attempt(start, pull)
        return spot if spot.finished else None

    def attempt(self, start: Spot, pull: Pull, hasty: bool = False) -> Spot:
        """As high as a climb gets. A hasty one has only a few of Newton's steps."""
        point = self._awake(start, pull.target)
        passes = _HASTY_PASSES if hasty else _PASSES * (1 if pull.target.is_linear else 4)
        if start.smooth and not self._is_kinked:
            ascent = self._climb(self.function, pull, point, _ENOUGH, passes, start if point is start.point else None)
            swamped = ascent.rounding > 10 * _TETHER and self.tether(pull.target).is_taut(ascent.point)
            if _has_arrived(ascent) and not swamped:
                return self._spot(ascent, pull)
            if hasty or not self._is_near_a_wall(ascent.point):
                return Spot(ascent.point, self.function(ascent.point, 2), attained=False, finished=False)
        if hasty or not edges_of(self.objective):
            return start._replace(finished=False)
        if start.eased and point is start.point:
            point = start.eased[0]
        elif self.objective.likelihood.walls:
            point = self._off_the_walls(point)
        return self._followed_in(point, pull, 2 * passes, start.eased)

    def _spot(self, ascent: Ascent, pull: Pull) -> Spot:
        point, tether = ascent.point, self.tether(pull.target)
        sums = self.function(point, 2)
        # Newton's last step is taken unseen, and it may have left a narrow valley.
        if not sums.value + pull(point, 0).value + tether(point, 0).value >= ascent.value - 10 * ascent.rounding:
            point = point - ascent.step * (ascent.outcome == "converged")
            sums = self.function(point, 2)
        if not tether.is_taut(point):
            return Spot(point, sums)
        free = self.space.free
        held_back = Curvature(restricted(ascent.hessian, free)).step(tether(point, 1).gradient[free])
        sizes = (np.abs(point - tether.centre) + tether.slack)[free]
        return Spot(point, sums, attained=bool((np.abs(held_back) < 0.01 * sizes).all()))

    def linear_gain(self, sums: Sums, target: Target) -> float:
        """About how much solving for a curve's linear coordinates would gain, with the target held."""
        if (linear := self._projecting.linear) is None or not is_usable(sums, self.space.free):
            return 0.0
        linear = linear & self.space.free & ~target.coordinates
        return (
            float(sums.gradient[linear] @ Curvature(restricted(sums.hessian, linear)).step(sums.gradient[linear])) / 2
        )

    def tether(self, target: Target) -> Tether:
        return Tether(self.peak.point, np.where(target.coordinates, np.inf, self._slack))

    @cached_property
    def _slack(self) -> Floats:
        """A bounded coordinate has none of this trouble, since it is known where its ends are."""
        errors = np.hypot.reduce(self.root, axis=1, initial=0)
        return np.where((errors > 0) & ~self.objective.layout.bounded, _SLACK * errors, np.inf)

    @cached_property
    def bending(self) -> Mask:
        """The coordinates in which a curve is not linear. Its formula may well divide by them."""
        layout = self.objective.layout
        return layout.coordinates_under(separation(layout.unknowns).bending)

    def _followed_in(self, point: Floats, pull: Pull, passes: int, earlier: Sequence[Floats]) -> Spot:
        """The maximum with the kinks and walls softened, by less at each stage. `earlier` are a nearby one's stages."""
        if self.objective.likelihood.walls:
            point = self._along_the_walls(point, pull)
        tops: list[Floats] = []
        for stage, softened in enumerate(self._softened):
            starts = [point]
            if stage > 1:  # the top moves in proportion to the softness
                before, last, softness = _SOFTNESSES[stage - 2 : stage + 1]
                starts.append(point + (point - tops[-2]) * (softness - last) / (last - before))
            if 0 < stage < len(earlier):
                starts.append(point + (earlier[stage] - earlier[stage - 1]))
            if len(starts) > 1:
                heights = np.array([softened(each, 0).value + pull(each, 0).value for each in starts])
                point = starts[np.nan_to_num(heights, nan=-np.inf).argmax()]
            ascent = self._climb(softened, pull, point, _ROUGHLY * _SOFTNESSES[stage], passes)
            tops.append(point := ascent.point)
            if ascent.outcome == "exhausted":
                break
        return Spot(point, self.function(point, 2), smooth=False, finished=_has_arrived(ascent), eased=tops)

    def _is_near_a_wall(self, point: Floats) -> bool:
        if not (walls := self.objective.likelihood.walls):
            return False
        few = self.objective.stand_in()
        margins = zip(few.rowwise(walls, point), few.rowwise(walls, self.peak.point), strict=True)
        return any((now < 0.03 * at_first).any() for now, at_first in margins)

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
        enough = _ROUGHLY * _SOFTNESSES[0]
        if (ascent := self._climb(barrier, pull, start, enough, 80)).outcome != "exhausted":
            return ascent.point
        barrier = replace(barrier, settings={**barrier.settings, SOFTNESS: _STIFF_BARRIER})
        point, width = start, abs(pull.target.value(start) - pull.goal)
        while math.inf > width > pull.width:
            point = self._climb(barrier, pull._replace(width=width), point, enough, 80).point
            width /= 3
        return point

    def _climb(
        self, function: Function, pull: Pull, start: Floats, enough: float, passes: int, known: Spot | None = None
    ) -> Ascent:
        """`passes` is about how often the function may be evaluated."""
        tether = self.tether(pull.target)

        def total(point: Floats, order: int) -> Sums:
            nonlocal passes
            passes -= 1
            self.allowance.spend()
            sums = known.sums if known is not None and point is start and order == 2 else function(point, order)
            sums = sums.plus(pull(point, order))
            return sums.plus(tether(point, order)) if tether.is_taut(point) else sums

        return maximise(total, start, self._projecting, enough=enough, go_on=lambda: passes > 0)

    @cached_property
    def _projecting(self) -> Space:
        layout = self.objective.layout
        linear = layout.coordinates_under(separation(layout.unknowns).linear)
        geometric = self.bending if self.bending.any() else None
        return replace(self.space, linear=linear if linear.any() else None, geometric=geometric)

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
