"""Following a target's profile likelihood outward, to a given drop or a given value."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from thetahat.arrays import Floats
from thetahat.errors import ConvergenceError
from thetahat.inference.estimands import Target
from thetahat.inference.extrapolation import change_left, path_ahead
from thetahat.inference.surface import Pull, Spot, Surface
from thetahat.solve.newton import Curvature, restricted

_STEPS = 100
_HASTY_STEPS = 6
_DEAD_END = 2e-3  # of the way so far: a step so short that, if it fails, the path goes no further
_CLOSE = 0.05  # in the root: near enough to go the rest of the way in a straight line, if a climb is hard to have
_ASTRAY = 3.0  # a further drop at a predicted point, from which a climb might end on another ridge
_TOWARD_ZERO = 0.7  # the longest step of a curve's nonlinear parameter, as a share of the way
_SETBACKS = 12  # failed climbs, after which a profile is given up
_LONGEST_ON_A_LOG_SCALE = 10.0
_SCOUTED_DROP = 0.3
_CERTAIN = 39.0  # a root whose Normal tail underflows
CONCLUSIVE = 4.0  # a root whose p-value, under 0.0001, will do as a bound


@dataclass(frozen=True, eq=False)
class Probe:
    """A point of the profile."""

    spot: Spot
    value: float  # of the target
    root: float  # √(2 drop), with the sign of value - estimate
    force: float  # minus the profile's slope
    unit: float  # how fast the value changes with the root
    is_limit: bool = False  # the profile goes no further, or gets no lower
    asked: float = 0.0  # the length of the step that led here, which the end of a range may have blocked
    stride: float = math.inf  # the longest step to try from here, after a longer one has failed

    def value_at(self, root: float) -> float:
        """For a root that is close to this one's."""
        return self.value if self.is_limit or math.isinf(self.unit) else self.value + (root - self.root) * self.unit


Remaining = Callable[
    [Probe], tuple[float, float]
]  # what lies between a probe and a goal, in the root and in the target


class Profile:
    def __init__(self, surface: Surface, target: Target) -> None:
        self.surface, self.target = surface, target
        self.estimate = target.limit(surface.peak.point, surface.at_end)
        self.wraps = False  # whether it passed through infinity, as a ratio does where its divisor is zero
        self._on_log_scale = target.graph in target.forms and bool(target.layout.bounded[target.coordinates].any())
        self._bends = target.graph in target.forms and bool(surface.bending[target.coordinates].any())
        self._probes: dict[int, list[Probe]] = {}
        self._tangents: dict[Probe, Floats] = {}
        self._setbacks = 0  # how many more climbs may fail in the search at hand
        self._sought = 0.0  # about the size of the root that it seeks
        self._rises = False  # whether one of its failed climbs was above the profile so far
        self._uncrossed = math.inf  # how near to zero a climb across it has failed

    def at_root(self, root: float, tolerance: float = 1e-5) -> Probe:
        side = 1 if root > 0 else -1
        return self._seek(side, lambda p: (root - p.root, (root - p.root) * p.unit), tolerance, _SETBACKS)

    def value_at(self, root: float) -> float:
        return root if math.isinf(root) and self.spread else self.at_root(root).value_at(root)

    def highest_root(self, value: float, needed: float, adjustment: Callable[[Probe], float] = lambda _: 0) -> float:
        """The highest adjusted root on the way to a value, which is the lowest at which an interval reaches it.

        A rise of the likelihood further out is another peak, such as this one with its labels swapped. Past `needed`,
        and past any doubt, the walk goes on only while that is easy, so the result there may be too low.
        """
        side = 1 if value > self.estimate else -1

        def walk(enough: float, hasty: bool) -> Probe:
            def remaining(probe: Probe) -> tuple[float, float]:
                gap = value - probe.value
                if side * gap > 0 and side * probe.root > enough and side * (probe.root + adjustment(probe)) > enough:
                    return 0, gap
                # A step from one end of the interval straight to the value might pass over the highest root.
                longest = probe.unit * max(1.5, enough + 1 - abs(probe.root))
                return gap / min(probe.unit, self._reach(side, probe)), math.copysign(min(abs(gap), longest), gap)

            return self._seek(side, remaining, _CLOSE if self._bends else 0.01, 1 if hasty else _SETBACKS // 2, hasty)

        last = None
        with contextlib.suppress(ConvergenceError):
            last = walk(max(needed, CONCLUSIVE), hasty=False)
            last = last if last.is_limit else walk(_CERTAIN, hasty=True)
        passed = [p for p in self._probes.get(side, []) if side * (value - p.value) > 0 and side * p.root > 1]
        roots = [side * (p.root + adjustment(p)) for p in passed]
        if last is not None:
            if last.is_limit and side * (value - last.value) > 0:
                return math.inf
            gap = (value - last.value) / last.unit if last.unit and not last.is_limit else 0
            roots.append(side * (last.root + adjustment(last) + (gap if abs(gap) <= _CLOSE else 0)))
        if not roots:
            raise failure()
        return abs(max(roots))

    @cached_property
    def spread(self) -> float:
        """Roughly, the standard error with every coordinate that is at an end held there."""
        surface = self.surface
        slopes = np.nan_to_num(self.target(surface.peak.point, 1).gradient, posinf=0, neginf=0)
        spread = float(np.hypot.reduce(slopes @ surface.root, initial=0))
        touching = self.target.coordinates & surface.space.free & ~surface.regular & ~surface.at_end
        if touching.any():
            sample = surface.objective.sample(2000)
            squares = (np.nan_to_num(sample.scores(surface.peak.point)[:, touching]) ** 2).mean(axis=0)
            each = slopes[touching][squares > 0] / np.sqrt(squares[squares > 0] * surface.space.size)
            widths = [slopes[k] * self._plateau(int(k)) for k in np.flatnonzero(touching & surface.flat)]
            spread = float(np.hypot.reduce(np.r_[each, widths], initial=spread)) or float(np.abs(slopes).max()) * 1e-3
        return spread

    def _plateau(self, coordinate: int) -> float:
        """How far a flat top reaches, beyond the edges that hold the peak in place."""
        point, axis = self.surface.peak.point, np.eye(1, len(self.surface.peak.point), coordinate)[0]
        held = 0 if self.surface.stepped[coordinate] else int(self.surface.touching.sum()) - 1
        lengths = (self.surface.to_next_edge(point, side * axis, held) for side in (-1, 1))
        return max((length for length in lengths if length < math.inf), default=0.0)

    @cached_property
    def _scouts(self) -> list[tuple[Floats, float, float]]:
        """Points a little way in from the ends, each with the target's value and its change for a step of 1."""
        surface, scouts = self.surface, []
        for direction in surface.ways_in(surface.peak):
            if self.target.coordinates[direction != 0].any():
                point = surface.moved_in(surface.peak.point, direction, _SCOUTED_DROP)
                value = self.target.value(point)
                scouts.append((point, value, abs(value - self.target.value(point - direction))))
        return [scout for scout in scouts if 0 < scout[2] < math.inf]

    @property
    def spread_from_ends(self) -> float:
        """How far the target moves for a drop of 1, by bringing one coordinate in from its end."""
        return max((abs(value - self.estimate) for _, value, _ in self._scouts), default=0) / _SCOUTED_DROP

    def _first(self, side: int) -> Probe:
        peak = self.surface.peak
        scouts = [scout for scout in self._scouts if side * (scout[1] - self.estimate) > 0.3 * self.spread]
        if scouts:
            point, value, unit = max(scouts, key=lambda scout: side * scout[1])
            start = Spot(point, self.surface.function(point, 2), peak.smooth)
            if (probe := self._probe(side, start, Pull(self.target, value, 0, unit / 8))) and probe.spot.finished:
                return probe
            raise failure()
        stuck = not self.spread > 0 or math.isinf(self.estimate)
        return Probe(peak, self.estimate, 0, 0, self.spread, is_limit=stuck)

    def _reach(self, side: int, probe: Probe) -> float:
        """The longest step that is taken from here."""
        first = self._probes[side][0]
        scale = max([self.spread, *(scout[2] for scout in self._scouts if first.spot is not self.surface.peak)])
        reach = 4 * max(abs(probe.value - first.value), scale)
        return min(reach, _LONGEST_ON_A_LOG_SCALE) if self._on_log_scale else reach

    def _probe(self, side: int, start: Spot, pull: Pull, hasty: bool = False) -> Probe | None:
        spot = self.surface.attempt(start, pull, hasty)
        value = self.target.value(spot.point)
        if not (spot.finished or (spot.sums.value > -math.inf and abs(value - pull.goal) < 10 * pull.width)):
            return None
        top = self.surface.peak.sums.value
        rounding = 1e-10 * (abs(top) + self.surface.space.size) if self.surface.flat.any() else 0  # is no slope
        drop = top - spot.sums.value
        root, force = math.sqrt(2 * drop) if drop > rounding else 0.0, pull.slope(value)
        unit = root / abs(force) if side * force > 0 and root else math.inf
        return Probe(spot, value, side * root, force, unit)

    def _tangent(self, probe: Probe) -> Floats:
        """The derivative of the profile's path by a linear target."""
        if probe not in self._tangents:
            free, slopes = self.surface.space.free, self.target(probe.spot.point, 1).gradient
            held = slopes[free] * 100 / min(probe.unit, max(self.spread, abs(probe.value - self.estimate)))
            hessian = probe.spot.sums.hessian + self.surface.tether(self.target)(probe.spot.point, 2).hessian
            tangent = np.zeros(len(free))
            tangent[free] = Curvature(restricted(hessian, free) - np.outer(held, held)).step(held)
            self._tangents[probe] = tangent / (slopes @ tangent)
        return self._tangents[probe]

    def _predicted(self, side: int, start: Probe, goal: float) -> Spot | None:
        """Where a climb to the goal should begin. None if the path cannot be foreseen that far."""
        surface = self.surface
        if not (self.target.is_linear and surface.is_open(start.spot)):
            return start.spot
        behind = [p for p in self._probes[side] if side * (start.value - p.value) > 0.1 * abs(goal - start.value)]
        known = [p for p in sorted(behind, key=lambda p: side * p.value)[-1:] if surface.is_open(p.spot)] + [start]
        move = path_ahead([p.value for p in known], [self._tangent(p) for p in known], goal)
        if not np.abs(move[surface.space.unitless & ~self.target.coordinates]).max(initial=0) < 3:
            return start.spot
        move += self._tangent(start) * (goal - self.target.value(start.spot.point + move))
        point = start.spot.point + move
        sums = surface.function(point, 2)
        expected = np.square(abs(start.root) + max(0, side * (goal - start.value)) / start.unit) / 2
        drop = surface.peak.sums.value - sums.value - surface.linear_gain(sums, self.target)
        return Spot(point, sums) if drop < 2 * expected + _ASTRAY else None

    def _stepped(self, side: int, start: Probe, length: float, begin: Spot, hasty: bool = False) -> Probe | None:
        unit = min(start.unit, self._reach(side, start) / 2, max(start.unit * 1e-3, abs(length) * 1e3))
        if self._nears_zero(side, start):
            unit = min(unit, abs(start.value))
        expected = start.force + (length / unit / unit if unit == start.unit else 0)
        width = unit / (100 if self.target.is_linear else 10)  # a narrow valley is slow to follow if it bends
        probe = self._probe(side, begin, Pull(self.target, start.value + length, expected, width), hasty)
        if probe is None or (probe.value - start.value) * np.sign(length) < -0.1 * abs(length) - 10 * width:
            return None
        if probe.spot.finished:
            return replace(probe, asked=length)
        # Far short of the goal, it is enough that a climb gets as high as the profile was expected to be.
        way, rise = side * (probe.value - start.value), abs(probe.root) - abs(start.root)
        if hasty or not self.target.is_linear or not way > 0.5 * abs(length) > 0:
            return None
        self._rises |= rise < -_CLOSE
        if not -_CLOSE <= rise <= way / start.unit + _CLOSE / 5 or abs(probe.root) > self._sought - 2 * _CLOSE:
            return None
        return replace(probe, asked=length, force=probe.root * rise / way, unit=way / rise if rise > 0 else math.inf)

    def _step(self, side: int, start: Probe, step: float, hasty: bool) -> Probe | None:
        """A step that fails is tried again shorter."""
        step, stride = math.copysign(min(abs(step), start.stride), step), 3 * start.stride
        if self._heads_for_zero(start, step):  # a rate or a scale acts by its logarithm
            step = -_TOWARD_ZERO * start.value
        for attempt, length in enumerate(step * 0.4 ** np.arange(8)):
            if self._setbacks <= 0 or (not stride and abs(length) < _DEAD_END * self._stretch(start)):
                break
            begin = self._predicted(side, start, start.value + length)
            if begin is None and attempt < 3:
                continue
            probe = self._stepped(side, start, length, begin or start.spot, hasty)
            if probe is not None and not _has_strayed(start, probe):
                return replace(probe, stride=max(stride, 2 * abs(length)))
            self._setbacks, stride = self._setbacks - 1, 0
        return None

    def _stretch(self, probe: Probe) -> float:
        """How far the profile has come; or if it is heading for zero, how far that is."""
        way = abs(probe.value - self.estimate) or self.spread
        return min(way, 10 * abs(probe.value) or way)

    def _leap(self, side: int, start: Probe, length: float) -> Probe | None:
        """Over a break in the path, from the nearest point at which no other coordinate has gone far."""
        tether = self.surface.tether(self.target)
        tame = (p for p in self._probes[side] if p.spot.attained and not tether.is_taut(p.spot.point))
        begin = min(tame, key=lambda p: abs(p.value - start.value), default=start)
        probe = self._stepped(side, start, length, begin.spot)
        return probe if probe is not None and abs(probe.value - start.value - length) < abs(length) / 2 else None

    def _heads_for_zero(self, start: Probe, step: float) -> bool:
        return self._bends and start.value != 0 and step / -start.value > _TOWARD_ZERO

    def _nears_zero(self, side: int, probe: Probe) -> bool:
        return self._bends and 0 < -side * probe.value < min(0.1 * abs(self.estimate), 0.5 * probe.unit)

    def _across_zero(self, side: int, start: Probe, step: float) -> Probe | None:
        """Where a curve's formula divides by the target, the likelihood may or may not go on beyond zero."""
        distance = abs(start.value)
        if start is self._probes[side][0] or not distance < min(0.5 * start.unit, 0.1 * self._uncrossed):
            return None
        length = math.copysign(min(abs(step), max(2 * distance, min(0.2 * start.unit, abs(self.estimate)))), step)
        moved = np.where(self.target.coordinates, start.value + length, start.spot.point)
        if start.spot.attained and not self.surface.function(moved, 0).value > -math.inf:
            return None
        probe = self._leap(side, start, length)
        if probe is not None and abs(probe.root - start.root) < _CLOSE + 2 * abs(length) / start.unit:
            return probe
        self._uncrossed = distance
        return None

    def _bracket(self, side: int, remaining: Remaining) -> tuple[Probe | None, Probe | None]:
        """The nearest probes short of the goal and past it."""
        short = None
        for probe in sorted(self._probes[side], key=lambda p: side * p.value):
            if side * remaining(probe)[0] <= 0:
                return short, probe
            short = probe
        return short, None

    def _seek(self, side: int, remaining: Remaining, tolerance: float, setbacks: int, hasty: bool = False) -> Probe:
        with np.errstate(all="ignore"):
            if side not in self._probes:
                self._probes[side] = [self._first(side)]
            probes, gains, self._setbacks, has_leapt = self._probes[side], [], setbacks, hasty
            self._rises = False
            if probes[0].is_limit:
                return probes[0]
            for attempt in range(_HASTY_STEPS if hasty else _STEPS):
                inner, outer = self._bracket(side, remaining)
                start = min(filter(None, (inner, outer)), key=lambda p: abs(remaining(p)[0]))
                shortfall, step = remaining(start)
                if abs(shortfall) <= tolerance:
                    return start
                self._sought = min(side * (start.root + shortfall), CONCLUSIVE)
                step = math.copysign(min(abs(step), self._reach(side, start)), step)
                if outer is None and math.isinf(start.unit) and start.asked and start.root:
                    step = math.copysign(min(abs(step), 10 * abs(start.asked)), step)
                if outer is not None:
                    near = self.estimate if inner is None else inner.value
                    if side * (outer.value - near) <= 1e-9 * self._reach(side, start):
                        return replace(outer, unit=math.inf)  # the profile jumps here
                    across = (near if start is outer else outer.value) - start.value
                    if not 0 < step / across < 0.95 or attempt % 6 == 5:
                        start = inner or outer
                        step = (side if inner else -side) * min(abs(across) / 2, self._reach(side, start))
                probe = (
                    self._across_zero(side, start, step) if self._heads_for_zero(start, step) and not hasty else None
                )
                if probe is None and outer is None:
                    if (
                        end := self._asymptote(side, abs(shortfall), 10 if self._setbacks < setbacks else 100)
                    ) is not None:
                        return replace(start, value=end, is_limit=True)
                    if self._bends and not has_leapt and self._setbacks <= setbacks - 2:
                        # The others may be passing through infinity, as they do when a factor of decay reaches 1.
                        length = min(0.3 * max(start.unit, self.spread), self._reach(side, start) / 4)
                        probe, has_leapt = self._leap(side, start, side * length), True
                probe = probe or self._step(side, start, step, hasty)
                if probe is None and abs(shortfall) < _CLOSE:
                    return start
                if probe is None:
                    # This ridge has come to an end. Just beyond, there may be another.
                    if hasty or inner is None:
                        raise failure()
                    if self._setbacks >= 0:
                        self._setbacks -= 1
                        probe = self._leap(side, inner, side * 10 * _DEAD_END * self._stretch(inner))
                    if probe is None:
                        return self._lost(side, inner, outer, abs(remaining(inner)[0]))
                    if side * remaining(probe)[0] <= 0:
                        probes.append(probe)
                        return replace(probe, value=inner.value, unit=math.inf)
                probes.append(probe)
                # A step that was cut short gains little whatever the profile does.
                telling = abs(probe.asked) >= min(abs(step), 0.3 * abs(start.value - self.estimate))
                gains.append(side * (probe.root - start.root) if outer is None and telling else math.inf)
                if len(gains) > 1 and _has_levelled(gains[-2], gains[-1], min(abs(shortfall), 1)):
                    blocked = side * (probe.value - start.value) < 0.1 * abs(probe.asked)
                    if not self._nears_zero(side, probe) and (blocked or not self._faces_an_edge(start, probe)):
                        return self._limit(side, start, probe, blocked)
        raise failure()

    def _lost(self, side: int, inner: Probe, outer: Probe | None, shortfall: float) -> Probe:
        """Nothing beyond is ruled out if the likelihood had turned upward, or had all but stopped falling."""
        if self.target.is_linear and (self._rises or (outer is None and side * inner.force < 0)):
            return replace(inner, value=side * math.inf, is_limit=True)
        if (end := self._asymptote(side, shortfall, 1)) is None:
            raise failure()
        return replace(inner, value=end, is_limit=True)

    def _asymptote(self, side: int, shortfall: float, spreads: float) -> float | None:
        """Infinity or zero, if the profile is heading there and will clearly not fall by the rest on its way.

        Within so many `spreads` of the estimate, a flat stretch is not taken for the way to infinity.
        """
        if not self.target.is_linear or self.surface.flat.any():
            return None
        ordered = sorted(self._probes[side], key=lambda p: side * p.value)
        last, to_zero = ordered[-1], self._nears_zero(side, ordered[-1])
        origin = 0 if to_zero else ordered[0].value

        def distance(probe: Probe) -> float:
            return math.expm1(min(abs(probe.value - origin), 700)) if self._on_log_scale else abs(probe.value - origin)

        if not (to_zero or distance(last) > spreads * (1 if self._on_log_scale else self.spread) > 0):
            return None
        spaced = [last]
        for probe in reversed(ordered[1:]):
            beside = (probe.value - origin) * (last.value - origin) > 0
            if len(spaced) < 3 and beside and abs(math.log(distance(probe) / distance(spaced[0]))) > 0.5:
                spaced.insert(0, probe)
        slopes = [p.force / (1 + distance(p) * self._on_log_scale) for p in spaced]
        noise = 1e-7 if self._on_log_scale else 1e-3  # the way in from the end of a range is flat at first
        left = change_left([distance(p) for p in spaced], [p.root**2 / 2 for p in spaced], slopes, noise)
        if not math.sqrt(last.root**2 + 2 * left) < abs(last.root) + shortfall:
            return None
        return 0.0 if to_zero else side * math.inf

    def _faces_an_edge(self, before: Probe, probe: Probe) -> bool:
        """A plateau that ends further on has not levelled off."""
        surface, point = self.surface, probe.spot.point
        onward = (point - before.spot.point) * (surface.flat & self.target.coordinates)
        return bool(onward.any()) and surface.to_next_edge(point, onward) < math.inf

    def _limit(self, side: int, before: Probe, probe: Probe, blocked: bool) -> Probe:
        if not (blocked or self.target.is_linear):
            beyond = 2 * probe.spot.point - before.spot.point
            as_likely = self.surface.function(beyond, 0).value > probe.spot.sums.value - 0.01
            self.wraps |= as_likely and side * (self.target.value(beyond) - self.estimate) < 0
        value = self.target.limit(probe.spot.point, self.surface.dormant(probe.spot)) if blocked else side * math.inf
        return replace(probe, value=value, is_limit=True)


def _has_strayed(start: Probe, probe: Probe) -> bool:
    """Whether a climb has ended on a lower ridge, to judge by a fall that the slopes at both ends cannot explain."""
    fall = start.spot.sums.value - probe.spot.sums.value
    steepest = max(abs(start.force), abs(probe.force), 1 / start.unit)
    return probe.spot.smooth and fall > 0.05 + 3 * steepest * abs(probe.value - start.value)


def _has_levelled(before: float, last: float, shortfall: float) -> bool:
    return max(abs(before), abs(last)) < 1e-3 * shortfall and last <= max(before, 1e-7)


def failure() -> ConvergenceError:
    return ConvergenceError('The profile likelihood could not be followed. Try method="bootstrap".')
