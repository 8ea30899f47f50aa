"""From an objective to a certified solution."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from thetahat.arrays import Floats
from thetahat.certify.diagnosis import end_value, examined, smooth_coordinates
from thetahat.certify.existence import check_something_is_observed
from thetahat.certify.normalisation import check_normalised, check_normalised_around, is_normalised
from thetahat.certify.optimality import conditions_met, examined_at_corners, flat_top, walls_reached, without_errors
from thetahat.certify.point_mass import point_mass
from thetahat.certify.solution import Certificate, Solution
from thetahat.certify.unbounded import check_bounded, corner_left_aside
from thetahat.errors import DataError, ModelError, NoMaximumError
from thetahat.language.spelling import listing
from thetahat.objective import Objective
from thetahat.solve.firth import firth as solve_firth
from thetahat.solve.peak import Peak, refreshed
from thetahat.solve.positions import check_start
from thetahat.solve.search import Search, search
from thetahat.solve.starts import starting_points
from thetahat.solve.symmetry import canonical
from thetahat.symbolic.unknowns import RESPONSE

REGULAR = "The score is zero and the curvature negative"
RIVALRY = 1.920729410347062  # half the 95% point of χ²₁, which is the cut-off of a profile interval


class ImpossibleRowsError(DataError):
    """No parameters were found under which these rows can occur. The caller knows where the rows came from."""

    def __init__(self, first: int, response: float, number: int) -> None:
        super().__init__("Some rows have no likelihood under any parameter values that were tried.")
        self.first, self.response, self.number = first, response, number


def _require_feasible(objective: Objective, point: Floats) -> None:
    if not np.isfinite(objective(point, 0).value):
        sizes, numbers, firsts, responses = zip(*objective.each(_impossible_rows, point), strict=True)
        if not any(numbers):
            raise ModelError("The priors rule out every start that the data allow. Widen them, or give `start`.")
        part = int(np.flatnonzero(numbers)[0])
        raise ImpossibleRowsError(sum(sizes[:part]) + firsts[part], responses[part], sum(numbers))


def _impossible_rows(part: Objective, point: Floats) -> tuple[int, int, int, float]:
    """How many rows there are, how many are impossible, and the first of those with its response."""
    impossible = ~np.isfinite(part.rowwise([part.value], point)[0])
    first = int(impossible.argmax())
    response = float(part.rows.columns[RESPONSE][first]) if impossible.any() else np.nan
    return part.rows.size, int(impossible.sum()), first, response


def solve(objective: Objective, start: Mapping[str, float], seed: int = 0, firth: bool = False) -> Solution:
    """The maximum, or the error that says why there is none."""
    check_start(objective.layout, start)
    with np.errstate(all="ignore"):
        if firth:
            return _firth_solution(objective, start, seed)
        collapse = check_bounded(objective)
        found = search(objective, start, seed, is_normalised if objective.model.family.own else None)
        check_something_is_observed(objective, found.best)
        return certified(objective, found, collapse, start)


def certified(
    objective: Objective, found: Search, collapse: NoMaximumError | None, asked: Collection[str] = ()
) -> Solution:
    """`collapse` is the error for a failed climb, where only a prior stands against a perfect fit.

    `asked` names the parameters that were given a start, whose choice among equal peaks is respected.
    """
    peak, start, own = found.best, found.summits[0].start, objective.model.family.own
    if peak.ascent.outcome == "infeasible" and peak.value != np.inf:
        _require_feasible(objective, peak.point)
    if collapse is not None and (not peak.ascent.level or peak.ends):
        raise collapse
    if own:
        check_normalised(objective, peak.point if peak.ascent.outcome == "converged" else start)
        check_normalised_around(objective, peak.point)
    if perfect := point_mass(objective, peak.point, suspected=peak.ascent.outcome != "converged"):
        return perfect
    if peak.ascent.outcome == "escaped" and list(objective.layout.bounded) == [True] and not objective.model.priors:
        return _unbounded_at_an_end(objective, peak, upper=bool(peak.point[0] > start[0]))
    examine = examined if objective.corners is None else examined_at_corners
    peak = examine(objective, peak, start, proved=found.proof is not None)
    if own and found.best.ascent.outcome != "converged":
        check_normalised(objective, peak.point)
    peak = _in_canonical_form(objective, refreshed(objective, peak), asked)
    certificate = certificate_of(objective, peak, found)
    if collapse is not None:
        certificate = replace(certificate, reason=certificate.reason + corner_left_aside(objective))
    return solution_at(objective, peak, certificate)


def _unbounded_at_an_end(objective: Objective, peak: Peak, upper: bool) -> Solution:
    """A lone parameter, as for an Exponential whose values are all 0."""
    at_end = Peak(replace(peak.ascent, value=np.inf), np.zeros(1, dtype=bool), {0: upper})
    reason = f"{_boundary(objective, at_end)} The likelihood grows without bound toward it."
    return solution_at(objective, at_end, Certificate("boundary", reason))


def _in_canonical_form(objective: Objective, peak: Peak, asked: Collection[str]) -> Peak:
    point = canonical(objective, peak.point, asked)
    if np.array_equal(point, peak.point):
        return peak
    # Coordinates that are at an end or on an edge have moved with their values.
    moved = {k: int(np.argmax(np.abs(point) == abs(peak.point[k]))) for k in (*peak.ends, *peak.touching)}
    free = objective.layout.free.copy()
    free[[moved[k] for k in peak.ends if not peak.free[k]]] = False
    return replace(
        peak,
        ascent=replace(peak.ascent, point=point, hessian=objective(point, 2).hessian),
        free=free,
        ends={moved[k]: upper == (point[moved[k]] == peak.point[k]) for k, upper in peak.ends.items()},
        touching=tuple(moved[k] for k in peak.touching),
    )


def solution_at(objective: Objective, peak: Peak, certificate: Certificate) -> Solution:
    layout = objective.layout
    names = layout.coordinates
    exact = {names[k]: end_value(objective, k, upper) for k, upper in peak.ends.items()}
    no_error = dict.fromkeys(exact, "it is on a boundary, where its estimate is not near Normal")
    edge = "a kink, which has no curvature" if peak.contact == "kink" else "an edge, where the score is not zero"
    no_error |= {names[k]: f"the maximum is at {edge}" for k in peak.touching}
    loglik = peak.value
    if objective.prior is not None:
        loglik -= objective.prior(peak.point, 0).value
        exact |= objective.prior.exact_values(peak.point)
        no_error |= without_errors(objective, peak)
    regular = smooth_coordinates(peak)
    return Solution(layout, peak.point, loglik, peak.value, peak.ascent.hessian, regular, certificate, exact, no_error)


def certificate_of(objective: Objective, peak: Peak, found: Search) -> Certificate:
    layout = objective.layout
    if not layout.free.any():
        if layout.names:
            return Certificate("boundary", "Only one level occurs, so its probability is 1.")
        return Certificate("global", "Every parameter is known, so there is nothing to estimate.")
    flat = " The top is flat, so other estimates do as well; these are in the middle of it." if peak.flat else ""
    flat += flat_top(objective, peak)
    standing = (
        _search_record(objective, peak, found) if found.proof is None else f"It is the highest, because {found.proof}."
    )
    if peak.ends or peak.contact == "wall" or walls_reached(objective, peak):
        return Certificate("boundary", f"{_boundary(objective, peak)} {standing}{flat}")
    shape = "The maximum is at a kink" if peak.contact else REGULAR
    shape = conditions_met(objective, peak) or shape
    if found.proof is not None:
        return highest(shape, found.proof, flat)
    return Certificate("local", f"{shape}. {standing}{flat}")


def _search_record(objective: Objective, peak: Peak, found: Search) -> str:
    """How many starts agreed, what was left aside, and any peak that the data allow as well as this one."""
    best, *others = found.summits
    higher = [other for other in others if other.admissible and other.peak.value > peak.value + 1e-3]
    peaks = [other for other in higher if other.peak.ascent.level]
    but = " that is not left aside" if peaks else ""
    sentences = [f"{best.hits} of {found.starts} starts led here, and none to a higher peak{but}."]
    if found.starts == 1:
        sentences = ["There was one start."]
    accidents = dict.fromkeys(other.accident for other in peaks if other.accident)
    sentences += [
        f"{accident.capitalize()} fits better, as it can by chance, and is left aside." for accident in accidents
    ]
    if degenerate := objective.model.family.degenerate:
        sentences.append(f"The likelihood is unbounded in a corner that is left aside: {degenerate}.")
    elif len(peaks) < len(higher):
        sentences.append("From another start it rose higher without reaching a peak.")
    rivals = [o.peak for o in others if o.is_sound and not o.accident and o.peak.ascent.outcome == "converged"]
    if rivals and peak.value - rivals[0].value < RIVALRY:
        sentences.append(_rival(objective, peak, rivals[0], sum(peak.value - r.value < RIVALRY for r in rivals) - 1))
    return " ".join(sentences)


def _rival(objective: Objective, peak: Peak, rival: Peak, more: int) -> str:
    layout, drop = objective.layout, peak.value - rival.value
    exact = {layout.coordinates[k]: end_value(objective, k, upper) for k, upper in rival.ends.items()}
    point = rival.point if exact else canonical(objective, rival.point)
    values = dict(zip(layout.names, layout.natural(point), strict=True)) | exact
    place = listing((f"{name} = {value:.4g}" for name, value in values.items()), 8)
    height = "just as high" if drop < peak.tolerance + rival.tolerance else f"lower by only {drop:.2g}"
    others = f", nor {more} more" if more else ""
    return f"A rival peak at {place} is {height}, so the data do not rule it out{others}."


def highest(shape: str, proof: str, remark: str = "") -> Certificate:
    return Certificate("global", f"{shape}, and this is the highest point, because {proof}.{remark}")


def _boundary(objective: Objective, peak: Peak) -> str:
    layout, places = objective.layout, walls_reached(objective, peak)
    for k, upper in peak.ends.items():
        name, value = layout.coordinates[k], end_value(objective, k, upper)
        declared = objective.model.parameters[name].range
        if value == (declared.high if upper else declared.low):
            places.append(f"{name} = {value:g}, the end of its range")
        else:
            places.append(f"{name} = {value:.6g}, the {'smallest' if upper else 'largest'} value in the data")
    if peak.contact == "wall":
        touching = listing(layout.coordinates[k] for k in peak.touching)
        places.append(f"the furthest that {touching} can go before a row becomes impossible or leaves its range")
    together = [layout.coordinates[k] for k in peak.ends if peak.free[k]]
    ratio = " They get there together, so another form of the family may say more." if together else ""
    return f"The maximum is at {', and at '.join(places)}.{ratio}"


def _firth_solution(objective: Objective, start: Mapping[str, float], seed: int) -> Solution:
    starts = starting_points(objective, start, np.random.default_rng(seed), thorough=False)
    _require_feasible(objective, starts[0])
    reason = "These are Firth's bias-reduced estimates: his adjusted score is zero here, not the likelihood's own."
    return solution_at(objective, solve_firth(objective, starts[0]), Certificate("local", reason))
