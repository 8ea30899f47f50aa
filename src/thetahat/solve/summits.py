"""The distinct places where climbs have ended, and which of them is the estimate."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from thetahat.arrays import Floats
from thetahat.objective import Objective
from thetahat.objective.delegation import on_a_sample
from thetahat.solve.accidents import curve_accident, handicap, has_spike, has_spurious_component, has_unbounded_wall
from thetahat.solve.peak import Peak

Admissible = Callable[[Objective, Floats], bool]
_SAME_LIMIT = 1e-3  # climbs toward one limit stop at different distances from it, so their heights agree only roughly


@dataclass
class Summit:
    peak: Peak
    start: Floats  # the first that led here
    hits: int = 1  # how many did
    admissible: bool = True
    in_corner: bool = False  # where the family's likelihood is unbounded
    accident: str = ""  # what lets a curve fit by chance, such as a pole between two rows
    asked: bool = False  # the user's own start led here

    @property
    def is_sound(self) -> bool:
        return self.peak.ascent.level and self.admissible and not self.in_corner


@dataclass(frozen=True)
class Search:
    summits: list[Summit]  # distinct, and the best first
    guess: Floats  # the first start
    starts: int = 1  # how many were tried
    proof: str | None = None  # why the best is the highest there is

    @property
    def best(self) -> Peak:
        return self.summits[0].peak

    @staticmethod
    def of_one(peak: Peak, start: Floats, proof: str | None = None) -> "Search":
        return Search([Summit(peak, start)], start, proof=proof)


class Tally:
    def __init__(
        self, objective: Objective, admissible: Admissible | None, asked: Floats | None = None, wary: bool = False
    ) -> None:
        """`asked` is the user's own start. A `wary` tally looks for spikes, which a far start can run into."""
        self.objective, self.summits = objective, list[Summit]()
        self._admissible, self._asked, self._wary = admissible, asked, wary

    def add(self, peak: Peak, start: Floats, hits: int = 1) -> Summit:
        """Of two climbs that tie, the earlier stands, unless only the later has come to rest."""
        if self._wary and math.isfinite(peak.value) and has_spike(self.objective, peak.point):
            peak = replace(peak, ascent=replace(peak.ascent, outcome="escaped"), contact="", touching=())
        summit = next((summit for summit in self.summits if self._same(summit.peak, peak)), None)
        if summit is None:
            self.summits.append(summit := self._described(peak, start, hits))
            return summit
        summit.hits += hits
        if _improves(peak, summit.peak) or (summit.accident and not summit.asked and peak.ascent.level):
            fresh = self._described(peak, start, summit.hits)
            if fresh.admissible >= summit.admissible and (summit.accident or not fresh.accident):
                vars(summit).update(vars(fresh))
        return summit

    def revise(self, summit: Summit, peak: Peak) -> None:
        """Its climb has been taken further."""
        self.summits = [other for other in self.summits if other is not summit]
        self.add(peak, summit.start, summit.hits)

    def _described(self, peak: Peak, start: Floats, hits: int) -> Summit:
        objective, summit = self.objective, Summit(peak, start, hits, asked=start is self._asked)
        if math.isfinite(peak.value):
            summit.accident = curve_accident(objective, peak.point)
            if objective.model.family.degenerate:
                at_wall = peak.contact == "wall" and has_unbounded_wall(objective)
                summit.in_corner = at_wall or has_spurious_component(objective, peak.point)
        if peak.ascent.level and self._admissible is not None:
            summit.admissible = self._admissible(objective, peak.point)
        return summit

    def _same(self, one: Peak, other: Peak) -> bool:
        if one.ascent.level != other.ascent.level:
            return False
        at_rest = [peak.ascent.outcome == "converged" for peak in (one, other)]
        if not abs(one.value - other.value) <= one.tolerance + other.tolerance + _SAME_LIMIT * (not any(at_rest)):
            return False
        if not all(at_rest) or one.contact or other.contact:
            return True
        return agree_in_every_row(self.objective, one.point, other.point)

    def standing(self, summit: Summit) -> tuple[int, float]:
        """The higher, the better."""
        peak, height = summit.peak, float(np.nan_to_num(summit.peak.value, nan=-np.inf))
        if not summit.asked:
            height -= handicap(summit.accident, self.objective.rows.total_weight)
        return (2 if summit.is_sound else int(peak.ascent.level and summit.admissible)), height

    def ranked(self) -> list[Summit]:
        if len(self.summits) == 1:
            return list(self.summits)
        order = sorted(self.summits, key=self.standing, reverse=True)
        rank, height = self.standing(order[0])
        # Rounding must not choose between peaks of one height.
        slack = 2 * order[0].peak.tolerance if math.isfinite(height) else 0
        first = next(s for s in self.summits if self.standing(s) >= (rank, height - slack))
        return [first, *(summit for summit in order if summit is not first)]

    @property
    def best(self) -> Summit:
        return self.ranked()[0]


def _improves(new: Peak, old: Peak) -> bool:
    if new.value > old.value + old.tolerance:
        return True
    return new.ascent.outcome == "converged" and old.ascent.outcome != "converged" and old.ascent.rounding < 1e-8


@on_a_sample
def agree_in_every_row(objective: Objective, one: Floats, other: Floats) -> bool:
    """Peaks of one height are the same fit if a symmetry joins them, and rivals if the data happen to be symmetric."""
    few = objective.sample(200)
    first, second = (few.rowwise([few.value], point)[0] for point in (one, other))
    return bool(np.allclose(first, second, rtol=0.01, atol=0.05))
