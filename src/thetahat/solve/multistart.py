"""Climbing from round after round of starts, until a further peak is unlikely or the budget of work is spent.

All the starts of a round are climbed roughly together. Only those that lead somewhere new and high are finished.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from thetahat.arrays import Floats
from thetahat.objective import Objective
from thetahat.objective.delegation import on_a_sample
from thetahat.objective.many_points import ManyPoints
from thetahat.solve.accidents import has_unbounded_wall
from thetahat.solve.ascent import ascend, ascend_on_stair
from thetahat.solve.draws import Draw, Draws
from thetahat.solve.edges import edges_of, rounded_off, stepped_coordinates
from thetahat.solve.effort import BUDGET, nominal_seconds
from thetahat.solve.peak import is_sharp
from thetahat.solve.prior_starts import posterior_starts
from thetahat.solve.recipe import typical_response
from thetahat.solve.rough import climb_together
from thetahat.solve.scan import rescanned
from thetahat.solve.staging import carried_over
from thetahat.solve.starts import from_cloud, starting_points
from thetahat.solve.summits import Admissible, Search, Summit, Tally, agree_in_every_row
from thetahat.solve.valley import followed
from thetahat.symbolic.likelihood import Observation, row_likelihood
from thetahat.symbolic.unknowns import RESPONSE

UNSEEN = 0.01  # the share of all starts that may be expected to lead to peaks not yet found
AGREEING = 3  # starts that must have led to the best peak
ROUND, MOST_ROUNDS = 16, 6
_WIDEST_CLOUD = 20  # coordinates
_ROUGH_STEPS = 50
_STEP_SECONDS = 3e-4  # nominal, for what a Newton step costs besides its sums
_SAME_HEIGHT = 2e-4  # of rough climbs, which stop within a tenth of this
_CONTENDING = 2.5  # how far below the best a peak is still finished, as it may be a rival


def first_starts(
    objective: Objective, start: Mapping[str, float], rng: np.random.Generator, thorough: bool
) -> list[Floats]:
    """The user's start, and the family's guesses."""
    return (starting_points if objective.prior is None else posterior_starts)(objective, start, rng, thorough)


@on_a_sample
def explore(
    objective: Objective, start: Mapping[str, float], rng: np.random.Generator, admissible: Admissible | None
) -> Search:
    """The rows are first put in the order of their values, so that the starts do not depend on their own order."""
    objective = replace(objective, rows=objective.rows.in_order_of_values())
    guesses = first_starts(objective, start, rng, thorough=True)
    seen = objective.likelihood.observation
    if (seen.censored or seen.truncated) and nominal_seconds(objective, guesses[0]) > BUDGET / 200:
        place = bool(start)
        guesses[place:place] = _as_if_seen_exactly(objective, rng)
    return _Multistart(Tally(objective, admissible, guesses[0] if start else None, wary=True), guesses, rng).run()


def _as_if_seen_exactly(objective: Objective, rng: np.random.Generator) -> list[Floats]:
    """Where tails are integrals, few starts can be afforded, so they are the peaks of a likelihood without them."""
    likelihood = row_likelihood(objective.layout.unknowns, Observation())
    columns = {v: column for v, column in objective.rows.columns.items() if v in likelihood.value.inputs}
    rows = replace(objective.rows, columns=columns | {RESPONSE: typical_response(objective)})
    plain = replace(objective, likelihood=likelihood, value=likelihood.value, rows=rows)
    found = explore(plain, {}, rng, None)
    peaks = [
        s.peak for s in found.summits[:4] if s.is_sound and s.peak.ascent.outcome == "converged" and not s.accident
    ]
    points = [carried_over(peak, found.guess) for peak in peaks]
    return [point for point in points if np.isfinite(objective(point, 0).value)]


@dataclass
class _Basin:
    """Rough climbs that ended at one height."""

    height: float
    point: Floats
    start: Floats
    arrived: bool
    summit: Summit | None = None  # once it has been finished
    hits: int = 1


class _Multistart:
    def __init__(self, tally: Tally, guesses: list[Floats], rng: np.random.Generator) -> None:
        self.tally, self.guesses, self.rng, self.objective = tally, guesses, rng, tally.objective
        objective = tally.objective
        self.free = objective.layout.free & ~stepped_coordinates(objective)
        self.seconds = nominal_seconds(objective, guesses[0])
        # Where the likelihood is unbounded against a wall, a peak away from the walls is the one wanted.
        self.to_walls = not has_unbounded_wall(objective)
        self.basins: list[_Basin] = []
        self.starts, self.spent = 1, 0.0

    def run(self) -> Search:
        tally, objective, guess = self.tally, self.objective, self.guesses[0]
        first = tally.add(ascend_on_stair(objective, guess, self.to_walls, 100), guess)
        if objective.layout.free.any() and (first.peak.value != -np.inf or len(self.guesses) > 1):
            self._draw_rounds(first)
            self._follow_leaders()
            self._turn_to_walls()
        return Search(tally.ranked(), guess, self.starts)

    def _draw_rounds(self, first: Summit) -> None:
        tally, objective, (guess, *waiting), peak = self.tally, self.objective, self.guesses, first.peak
        self.surface = self._smoothed(peak.point if peak.ascent.level else guess)
        self.functions, draws = ManyPoints(self.surface), Draws(objective, guess, self.rng)
        if peak.ascent.outcome == "converged" and self.surface is objective:
            self.basins.append(_Basin(peak.value, peak.point, guess, True, first))
        size = int(np.clip(BUDGET / (40 * self.seconds), 3, ROUND))
        for number in range(1, MOST_ROUNDS + 1):
            fits = [carried_over(s.peak, guess) for s in tally.ranked()[:3] if s.is_sound and not s.accident]
            self._round([*waiting[: 2 * size], *self._prepared([draws.next(fits) for _ in range(size)])])
            waiting = waiting[2 * size :]
            if number == 1:
                self.starts += rescanned(tally)
                scanned_at = tally.best.peak.value
            # To say that there is no peak takes a longer and a wider search than to report one.
            has_peak = tally.best.is_sound and is_sharp(tally.best.peak)
            unsure = bool(waiting) or tally.best.hits < AGREEING
            budget = BUDGET * (1 if has_peak else 5) * (2 if unsure else 1)
            if number == 1 and not has_peak and objective.layout.size <= _WIDEST_CLOUD:
                waiting = [*from_cloud(objective, guess, self.rng), *waiting]
            elif self.spent > budget or (not unsure and self._has_seen_enough(number * size)):
                break
        if tally.best.peak.value > scanned_at + 1e-3:
            self.starts += rescanned(tally)

    def _turn_to_walls(self) -> None:
        """With no peak away from a wall at which the likelihood is unbounded, the best that lies on it will do."""
        peaks = (summit.peak for summit in self.tally.summits)
        if self.to_walls or any(peak.ascent.outcome == "converged" and not peak.ends for peak in peaks):
            return
        for guess in self.guesses[:3]:
            self.starts += 1
            summit = self.tally.add(ascend(self.objective, guess, iterations=60), guess)
            if summit.peak.ascent.level and self.spent > 2 * BUDGET:
                break

    def _smoothed(self, point: Floats) -> Objective:
        objective = self.objective
        kinked = (objective.layout.coordinates_under(objective.likelihood.kinks) & self.free).any()
        walled = self.to_walls and (objective.layout.coordinates_under(edges_of(objective)) & self.free).any()
        touched = walled and any(s.peak.contact == "wall" or not s.peak.ascent.level for s in self.tally.summits)
        return rounded_off(objective, point, self.free, 0.01) if kinked or touched else objective

    def _prepared(self, draws: list[Draw]) -> list[Floats]:
        """Takes the first few steps that each draw asks for. One that is impossible is drawn back toward the guess."""
        layout, rows, guess = self.objective.layout, self.objective.rows, self.guesses[0]
        points = np.array([draw.point for draw in draws])
        for point in points if self.objective.likelihood.walls else ():
            for _ in range(4):
                if not np.isfinite(self.objective(point, 0).value):
                    point += (guess - point) * 0.6
        if chosen := [k for k, draw in enumerate(draws) if draw.held is not None or draw.weights is not None]:
            own = np.ones(rows.size) if rows.weights is None else rows.weights
            weights = np.array([own if (each := draws[k].weights) is None else each for k in chosen])
            free = np.array([self.free if (held := draws[k].held) is None else self.free & ~held for k in chosen])
            climbs = climb_together(self.functions, points[chosen], free, layout.unitless, 8, 0.1, weights)
            # A parameter that has run toward an end would find no slope to bring it back.
            furthest = np.where(layout.unitless, 4, np.inf)
            points[chosen] += np.clip(climbs.points - points[chosen], -furthest, furthest)
            self.spent += self.seconds * climbs.evaluations
        return list(points)

    def _round(self, starts: list[Floats]) -> None:
        unitless = self.objective.layout.unitless
        steps = int(np.clip(20 * BUDGET / self.seconds / len(starts), 8, _ROUGH_STEPS))
        climbs = climb_together(self.functions, np.array(starts), self.free, unitless, steps, _SAME_HEIGHT / 5)
        self.spent += self.seconds * climbs.evaluations + BUDGET / 8
        for start, point, height, arrived in zip(starts, climbs.points, climbs.values, climbs.arrived, strict=True):
            if height == -np.inf:
                continue
            self.starts += 1
            basin = next((b for b in self.basins if self._is_in(b, point, height)), None)
            if basin is None:
                self.basins.append(_Basin(height, point, start, arrived))
            elif basin.summit is None:
                basin.hits += 1
            else:
                basin.summit.hits += 1
        self._finish_contenders()

    def _is_in(self, basin: _Basin, point: Floats, height: float) -> bool:
        if not abs(basin.height - height) < _SAME_HEIGHT:
            return False
        is_best = basin.summit is not None and basin.arrived and basin.summit is self.tally.best
        return not is_best or agree_in_every_row(self.objective, basin.point, point)

    def _finish_contenders(self) -> None:
        """The highest first. Those that turn out to be left aside do not raise the bar for the others."""
        tally, unfinished, exact = self.tally, 0, self.surface is self.objective
        waiting = sorted((basin for basin in self.basins if basin.summit is None), key=lambda basin: -basin.height)
        for basin in waiting[: 12 if exact else 4]:
            best = tally.best
            heights = [
                b.height for b in self.basins if b.summit is not None and b.summit.is_sound and not b.summit.accident
            ]
            bar = best.peak.value if exact and best.is_sound and not best.accident else max(heights, default=-np.inf)
            if basin.height < bar - (_CONTENDING if basin.arrived and exact else 0.3):
                continue
            if self.spent > 3 * BUDGET and basin.height < bar:
                break
            if not basin.arrived and (unfinished := unfinished + 1) > 2:
                continue
            peak = ascend_on_stair(self.objective, basin.point, self.to_walls, 30)
            basin.summit = tally.add(peak, basin.start, basin.hits)
            direct = peak.ascent.level and (exact or not peak.contact)
            self.spent += (self.seconds + _STEP_SECONDS) * (10 if direct else 150)

    def _has_seen_enough(self, drawn: int) -> bool:
        """With w peaks from n starts, w(w + 1)/(n(n - 1)) of all starts are expected to lead to others.

        This is Boender and Rinnooy Kan's rule. The guesses do not count as starts, because they may all be alike.
        """
        found = max(1, sum(basin.arrived for basin in self.basins))
        # A round is small where the rows are many or costly, and then one that finds a single peak has to do.
        return found * (found + 1) <= UNSEEN * drawn * (drawn - 1) or found == len(self.basins) == 1

    def _follow_leaders(self) -> None:
        """A climb that was still under way, and is near the best or above it, is taken on to its end."""
        tally, done = self.tally, list[Floats]()
        for _ in range(2):
            rank, height = tally.standing(tally.best)
            waiting = [
                summit
                for summit in tally.summits
                if summit.peak.ascent.outcome in ("exhausted", "stalled")
                and not any(summit.start is start for start in done)
                and (rank < 2 or (tally.standing(summit)[1] > height - 0.05 * (not done) and not summit.in_corner))
            ]
            if not waiting:
                break
            leader = max(waiting, key=lambda summit: (not summit.in_corner, tally.standing(summit)[1]))
            done.append(leader.start)
            tally.revise(leader, followed(self.objective, leader.peak))
