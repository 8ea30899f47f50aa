"""Climbing from start after start, until a further peak is unlikely or the budget of work is spent."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from thetahat.arrays import Floats
from thetahat.graph import in_order
from thetahat.objective import Objective
from thetahat.objective.delegation import on_a_sample
from thetahat.solve.ascent import ascend, ascend_on_stair
from thetahat.solve.draws import Draws
from thetahat.solve.edges import edges_of, stepped_coordinates
from thetahat.solve.prior_starts import posterior_starts
from thetahat.solve.scan import scanned
from thetahat.solve.starts import starting_points
from thetahat.solve.summits import Admissible, Summit, Tally
from thetahat.solve.valley import followed

UNSEEN = 0.04  # the share of all starts that may be expected to lead to peaks not yet found
AGREEING = 3  # starts that must have led to the best peak
FEWEST_DRAWS, MOST_DRAWS = 3, 64
BUDGET = 0.3  # nominal seconds for the drawn starts
_SOFTENED_STEPS = 150  # in a typical climb to a kink or a wall
_ITERATIONS = 40  # after which a climb is continued only if it is in the lead


def first_starts(
    objective: Objective, start: Mapping[str, float], rng: np.random.Generator, thorough: bool
) -> list[Floats]:
    """The user's start, and the family's guesses."""
    return (starting_points if objective.prior is None else posterior_starts)(objective, start, rng, thorough)


@on_a_sample
def explore(
    objective: Objective, start: Mapping[str, float], rng: np.random.Generator, admissible: Admissible | None
) -> tuple[list[Summit], int]:
    """The distinct summits, the best first, and the number of starts.

    The rows are first put in the order of their values, so that neither their own order nor their weights can matter.
    """
    objective = replace(objective, rows=objective.rows.in_order_of_values())
    guesses = first_starts(objective, start, rng, thorough=True)
    tally, seconds = Tally(objective, admissible, guesses[0] if start else None), nominal_seconds(objective, guesses[0])
    stepped = bool(objective.likelihood.kinks) and stepped_coordinates(objective).any()
    # Where the likelihood is unbounded against a wall, a peak away from the walls is the one wanted.
    to_walls = not (objective.model.family.degenerate and edges_of(objective))

    def climb_from(point: Floats, iterations: int = _ITERATIONS) -> float:
        """Returns the nominal seconds that it took."""
        peak = ascend_on_stair(objective, point, to_walls, iterations)
        tally.add(peak, point)
        return seconds * (
            _SOFTENED_STEPS if peak.contact and not stepped else 15 if peak.ascent.outcome == "converged" else 60
        )

    spent = climb_from(guesses[0], 3 * _ITERATIONS)
    for guess in guesses[1:]:
        if spent < 3 * BUDGET or tally.climbs < 3:
            spent += climb_from(guess)
    if objective.layout.free.any() and tally.best.peak.value > -np.inf:
        scanned_at = rescanned(tally)
        draws, spent = Draws(objective, guesses[0], rng), 0.0
        for drawn in range(MOST_DRAWS):
            if _is_enough(tally, drawn) or (spent > BUDGET and drawn >= FEWEST_DRAWS):
                break
            point = draws.next(tally.ranked())
            spent += draws.last_seconds + 8 * seconds + (0 if point is None else climb_from(point))
        if tally.best.peak.value > scanned_at + 1e-3:
            rescanned(tally)
    _follow_leaders(tally)
    if not to_walls and not any(s.peak.ascent.outcome == "converged" and not s.peak.ends for s in tally.summits):
        for guess in guesses[:3]:
            tally.add(ascend(objective, guess), guess)
    return tally.ranked(), tally.climbs


def nominal_seconds(objective: Objective, point: Floats) -> float:
    """For one Newton step. It is reckoned from sizes, never timed, so that results do not depend on the machine."""
    nodes, rows, size = in_order(objective.expansion.outputs(2)), objective.rows.size, objective.layout.size
    loops = Counter(leaf.args[0] for node in nodes for leaf in node.inputs if leaf.op == "index")
    terms = np.nansum(objective.rowwise(list(loops), point), axis=1) @ list(loops.values()) if loops else 0
    return 1e-9 * (1.5e5 + len(nodes) * (700 + 2 * rows) + 2 * float(terms) + rows * size**2 / 10 + size**3 / 20)


def _is_enough(tally: Tally, drawn: int) -> bool:
    """With w peaks from n starts, w(w + 1)/(n(n - 1)) of all starts are expected to lead to others.

    This is Boender and Rinnooy Kan's rule. The guesses do not count as starts, because they may all be alike.
    """
    found = max(1, sum(summit.peak.ascent.level for summit in tally.summits))
    return found * (found + 1) <= UNSEEN * drawn * (drawn - 1) and tally.best.hits >= AGREEING


def rescanned(tally: Tally) -> float:
    """No slope leads past a kink to the peak beyond it, so the stretches between kinks are tried, around the best fit.

    Returns the best height.
    """
    objective = tally.objective
    for _ in range(4 if objective.likelihood.kinks else 0):
        best, most = tally.best, int(np.clip(BUDGET / 4 / nominal_seconds(objective, tally.best.start), 16, 256))
        rank, height = tally.standing(best)
        base = best.peak.point if best.peak.ascent.outcome == "converged" and not best.peak.ends else best.start
        for point in scanned(objective, base, most):
            tally.add(ascend_on_stair(objective, point, iterations=_ITERATIONS), point)
        if tally.standing(tally.best) <= (rank, height + 1e-3):
            break
    return tally.best.peak.value


def _follow_leaders(tally: Tally) -> None:
    """A climb that was still under way, and is near the best or above it, is taken on to its end."""
    done: list[Summit] = []
    for _ in range(4):
        rank, height = tally.standing(tally.best)
        waiting = [
            summit
            for summit in tally.summits
            if summit.peak.ascent.outcome in ("exhausted", "stalled")
            and not any(summit.start is other.start for other in done)
            and (rank < 2 or (tally.standing(summit)[1] > height - 0.5 and not summit.in_corner))
        ]
        if not waiting:
            break
        done.append(leader := max(waiting, key=lambda summit: (not summit.in_corner, tally.standing(summit)[1])))
        tally.revise(leader, followed(tally.objective, leader.peak))
