"""Starts for a parameter in which the likelihood has a peak every few rows: a change point, a kink or a frequency.

No slope leads from one such peak to the next, so the parameter is held at one value after another.
"""

from collections.abc import Iterator

import numpy as np

from thetahat.arrays import Floats
from thetahat.graph import Node
from thetahat.kernels.arrays import evaluate
from thetahat.objective import Objective
from thetahat.objective.many_points import ManyPoints
from thetahat.solve.accidents import divisors_and_phases, phase_step
from thetahat.solve.ascent import ascend_on_stair
from thetahat.solve.edges import rounded_off
from thetahat.solve.effort import BUDGET, nominal_seconds
from thetahat.solve.positions import levelled
from thetahat.solve.rough import climb_together
from thetahat.solve.summits import Tally
from thetahat.symbolic.calculus import derivative
from thetahat.symbolic.unknowns import Predictor

_KEPT = 3  # stretches for each parameter
_CONTENDING = 2.5  # how far below the best a stretch is still climbed


def rescanned(tally: Tally) -> int:
    """Scans around the best fit until that stays the best. Returns the number of climbs that it added."""
    objective, kinks, climbs = tally.objective, tally.objective.likelihood.kinks, 0
    visited = {_sides(objective, summit.peak.point) for summit in tally.summits if kinks and summit.is_sound}
    for _ in range(4 if kinks or divisors_and_phases(objective.layout.unknowns)[1] else 0):
        best = tally.best
        rank, height = tally.standing(best)
        base = best.peak.point if best.peak.ascent.outcome == "converged" and not best.peak.ends else best.start
        affordable = BUDGET / nominal_seconds(objective, base)
        for point in _scanned(objective, base, int(np.clip(affordable, min(48, 16 + 2 * affordable), 400))):
            if not kinks or _sides(objective, point) not in visited:
                visited.add(_sides(objective, point))
                tally.add(ascend_on_stair(objective, point, iterations=20), point)
                climbs += 1
        if tally.standing(tally.best) <= (rank, height + 1e-3):
            break
    return climbs


def _sides(objective: Objective, point: Floats) -> bytes:
    """On which side of each kink each row lies, which names a stretch between kinks."""
    return np.greater(objective.rowwise(objective.likelihood.kinks, point), 0).tobytes()


def _scanned(objective: Objective, point: Floats, most: int) -> Iterator[Floats]:
    """Tries at most so many stretches for each parameter: those next to the point, and others from all over."""
    layout = objective.layout
    for index, (predictor, block) in enumerate(zip(layout.predictors, layout.blocks, strict=True)):
        others = set(layout.unknowns.variables) - {predictor.variable}
        kinks = [
            kink
            for kink in objective.likelihood.kinks
            if kink.inputs.isdisjoint(others) and predictor.variable in kink.inputs
        ]
        waves = [phase for phase in divisors_and_phases(layout.unknowns)[1] if predictor.variable in phase.inputs]
        if not (kinks or waves) or not layout.free[block].all():
            continue
        if kinks:
            shifts = _between(_shifts(objective, point, kinks, predictor.variable, predictor.unitless), most)
        else:
            shifts = _frequencies(objective, point, waves[0], predictor, 2 * most)
        unit, free = np.zeros(layout.size), layout.free.copy()
        unit[block], free[block] = levelled(objective, index, 1) - levelled(objective, index, 0), False
        if not len(shifts):
            continue
        is_kinked = (layout.coordinates_under(objective.likelihood.kinks) & free).any()
        functions = ManyPoints(rounded_off(objective, point, free, 0.01) if is_kinked else objective)
        tops, heights, *_ = climb_together(functions, point + np.outer(shifts, unit), free, layout.unitless, 12, 1e-3)
        padded = np.r_[-np.inf, heights, -np.inf]
        peaks = np.flatnonzero((heights > padded[:-2]) & (heights >= padded[2:]))
        peaks = peaks[np.argsort(-heights[peaks], kind="stable")][:_KEPT]
        yield from tops[peaks[heights[peaks] > heights.max() - _CONTENDING]]


def _shifts(objective: Objective, point: Floats, kinks: list[Node], variable: Node, unitless: bool) -> Floats:
    """How far the predictor must move to put each row on each kink, by Newton's method."""
    inputs, found = objective.inputs(point), []
    for kink in kinks:
        shift = np.zeros(objective.rows.size)
        for _ in range(30):
            distance, slope = evaluate(
                [kink, derivative(kink, variable)], inputs | {variable: inputs[variable] + shift}
            )
            step = np.clip(-distance / slope, -2, 2) if unitless else -distance / slope
            shift += step
            if not (arriving := np.abs(step) > 1e-10 * np.abs(shift)).any():
                break
        found.append(shift[np.isfinite(shift) & ~arriving])
    return np.unique(np.concatenate(found))


def _frequencies(objective: Objective, point: Floats, phase: Node, predictor: Predictor, most: int) -> Floats:
    """Shifts of the predictor that add a quarter turn across the rows each, up to the sampling limit.

    There are none for one that moves all the rows' phases alike, or if over `most` would be needed.
    """
    inputs, (phases,) = objective.inputs(point), objective.rowwise([phase], point)
    ends = {v: x[[phases.argmin(), phases.argmax()]] if np.ndim(x) else x for v, x in inputs.items()}
    here = float(np.mean(ends[predictor.variable]))
    ladder = np.linspace(-30, 30, 6001)
    shifts = (ladder if predictor.unitless else np.exp(ladder)) - here
    (table,) = evaluate([phase], ends | {predictor.variable: ends[predictor.variable] + shifts[:, None]})
    spans, step = np.nan_to_num(np.ptp(table, axis=1)), phase_step(phases)
    if not step or np.ptp(spans) < 1:
        return np.zeros(0)
    count, order = 2 * np.ptp(phases) / step, np.argsort(spans)
    wanted = np.arange(1, count if count <= most else 0) * np.pi / 2
    return np.unique(np.interp(wanted, spans[order], shifts[order]))


def _between(shifts: Floats, most: int) -> Floats:
    middles = (shifts[:-1] + shifts[1:]) / 2
    if len(middles) <= most:
        return middles
    # The strides widen away from the point, so that each scan around a new best looks more closely there.
    here, reach = np.searchsorted(middles, 0), np.geomspace(1, len(middles), most // 4).astype(int)
    chosen = np.r_[np.linspace(0, len(middles) - 1, most // 2).astype(int), here + reach - 1, here - reach]
    return np.asarray(middles[np.unique(chosen.clip(0, len(middles) - 1))])
