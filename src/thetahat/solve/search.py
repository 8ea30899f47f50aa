"""The highest peak: from one start where a proof allows it, and otherwise from as many as it takes."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from thetahat.arrays import Floats
from thetahat.objective import Objective
from thetahat.solve.ascent import ascend, ascend_on_stair
from thetahat.solve.multistart import explore, first_starts
from thetahat.solve.scan import rescanned
from thetahat.solve.staging import approached, carried_over, first_sample, is_smooth, next_sample
from thetahat.solve.summits import Admissible, Search, Summit, Tally
from thetahat.symbolic.concavity import global_argument

FINALISTS = 3  # distinct peaks of a sample that go on to more rows
_CONTENDING = 30.0  # the most by which a finalist's log-likelihood may trail on the sample


def search(objective: Objective, start: Mapping[str, float], seed: int, admissible: Admissible | None = None) -> Search:
    """`admissible` rules out peaks where a user's density is no density."""
    argument = global_argument(objective.model, objective.likelihood.observation)
    for thorough in (True,) if argument is None else (False, True):
        found = _search(objective, start, np.random.default_rng(seed), admissible, thorough)
        best = found.best
        inside = best.ascent.outcome == "converged" and not best.ends and best.contact != "wall"
        if argument is not None and (argument.convex or inside):
            return replace(found, proof=argument.why)
    return found


def _search(
    whole: Objective,
    start: Mapping[str, float],
    rng: np.random.Generator,
    admissible: Admissible | None,
    thorough: bool,
) -> Search:
    failed, sampled = None, whole.prior is None and not whole.layout.unknowns.edges
    # A start that suits a sample may leave other rows outside the support. Then all the rows choose the starts.
    for sample in dict.fromkeys([first_sample(whole) if sampled else whole, whole]):
        sample = sample.stand_in(failed)
        if whole.prior is not None and sample is not whole:  # against which the whole prior would weigh too much
            sample = replace(sample, prior_weight=whole.prior_weight * sample.rows.size / whole.rows.size)
        if thorough:
            found = explore(sample, start, rng, admissible)
        else:
            starts = first_starts(sample, start, rng, thorough=False)
            if admissible is None and sample is not whole and whole.prior is None and is_smooth(whole):
                peak = ascend(whole, approached(whole, sample, starts[-1]))
                if peak.ascent.level:
                    return Search.of_one(peak, starts[-1])
            found = _until_a_peak(sample, starts, admissible)
        found = replace(found, summits=_carried(whole, sample, found.summits, admissible))
        if found.best.ascent.outcome != "infeasible":
            break
        failed = found.best.point
    return found


def _until_a_peak(objective: Objective, starts: list[Floats], admissible: Admissible | None) -> Search:
    """A start far out may level off where the slope has underflowed, so only a true peak spares the other starts."""
    tally = Tally(objective, admissible)
    for start in starts:
        summit = tally.add(ascend(objective, start), start)
        if summit.peak.ascent.outcome == "converged" and not summit.peak.ends and summit.is_sound:
            break
    return Search(tally.ranked(), starts[0], sum(summit.hits for summit in tally.summits))


def _carried(whole: Objective, sample: Objective, summits: list[Summit], admissible: Admissible | None) -> list[Summit]:
    """The best of a sample's peaks, climbed on ever more rows."""
    while sample is not whole:
        best = summits[0].peak
        close = (s for s in summits[1:] if s.is_sound and s.peak.value > best.value - _CONTENDING)
        finalists = [summits[0], *close][:FINALISTS]
        if best.contact:  # refused now, since Newton's method would take hundreds of passes to jam there
            whole.require_rows("A sample's maximum is against an edge of the support or of a range. To find the data's")
        points = [carried_over(summit.peak, summit.start) for summit in finalists]
        if len(finalists) == 1 and best.ascent.level and not best.ends and is_smooth(whole) and whole.prior is None:
            sample, points = whole, [approached(whole, sample, points[0])]
        else:
            sample = next_sample(whole, sample)
        tally = Tally(sample, admissible, finalists[0].start if finalists[0].asked else None)
        for point, summit in zip(points, finalists, strict=True):
            peak = (ascend_on_stair if sample.in_memory else ascend)(sample, point)
            peak = ascend(sample, summit.start) if peak.ascent.outcome == "infeasible" else peak
            tally.add(peak, summit.start, summit.hits)
        if sample.in_memory:
            rescanned(tally)
        summits = tally.ranked()
    return summits
