"""From an objective to a certified solution."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from thetahat.arrays import Floats
from thetahat.certify.diagnosis import end_value, examined, failure, smooth_coordinates
from thetahat.certify.existence import check_something_is_observed
from thetahat.certify.naming import limit_of
from thetahat.certify.normalisation import check_normalised, check_normalised_around, is_normalised
from thetahat.certify.optimality import examined_at_corners, without_errors
from thetahat.certify.point_mass import point_mass
from thetahat.certify.reasons import at_boundary, certificate_of
from thetahat.certify.solution import Certificate, Solution
from thetahat.certify.unbounded import check_bounded, corner_left_aside
from thetahat.errors import DataError, ModelError, NoMaximumError, NotIdentifiedError, ThetahatError
from thetahat.objective import Objective
from thetahat.solve.firth import firth as solve_firth
from thetahat.solve.peak import Peak, refreshed
from thetahat.solve.positions import check_start
from thetahat.solve.search import search
from thetahat.solve.starts import starting_points
from thetahat.solve.summits import Search
from thetahat.solve.symmetry import canonical
from thetahat.symbolic.unknowns import RESPONSE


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
        try:
            check_something_is_observed(objective, found.best)
            return certified(objective, found, collapse, start)
        except (NoMaximumError, NotIdentifiedError) as error:
            raise _of_the_highest(objective, found, error) from None


def _of_the_highest(objective: Objective, found: Search, error: ThetahatError) -> ThetahatError:
    """What is true of a plateau says nothing of the model, if a climb that failed rose above it."""
    peak, others = found.best, (s.peak for s in found.summits if not s.accident and not s.peak.ascent.level)
    higher = [other for other in others if other.value > peak.value + 0.01 and other.ascent.outcome != "infeasible"]
    if higher and not (objective.model.family.degenerate or objective.model.family.own):
        peak = max(higher, key=lambda other: other.value)
        error = failure(objective, peak, found.guess)
    if isinstance(error, NoMaximumError | NotIdentifiedError):
        error.reached = limit_of(objective.layout, peak.point, [])
    return error


def certified(
    objective: Objective, found: Search, collapse: NoMaximumError | None, asked: Collection[str] = ()
) -> Solution:
    """`collapse` is the error for a failed climb, where only a prior stands against a perfect fit.

    `asked` names the parameters that were given a start, whose choice among equal peaks is respected.
    """
    peak, start, own = found.best, found.guess, objective.model.family.own
    if peak.ascent.outcome == "infeasible" and peak.value != np.inf:
        _require_feasible(objective, peak.point)
    if collapse is not None and (not peak.ascent.level or peak.ends):
        raise collapse
    if own:
        if peak.ascent.outcome != "converged":
            check_normalised(objective, start)
        check_normalised_around(objective, peak.point)
    if perfect := point_mass(objective, peak.point, suspected=peak.ascent.outcome != "converged"):
        return perfect
    if peak.ascent.outcome == "escaped" and list(objective.layout.bounded) == [True] and not objective.model.priors:
        return _unbounded_at_an_end(objective, peak, upper=bool(peak.point[0] > start[0]))
    examine = examined if objective.corners is None else examined_at_corners
    peak = examine(objective, peak, start, proved=found.proof is not None)
    if own:
        # In a limit, such as an infinite scale under truncation, the function itself need not be a density.
        in_limit = any(end_value(objective, k, upper) in (0, np.inf) for k, upper in peak.ends.items())
        check_normalised(objective, start if in_limit and not is_normalised(objective, peak.point) else peak.point)
    peak = _in_canonical_form(objective, refreshed(objective, peak), asked)
    certificate = certificate_of(objective, peak, found)
    if collapse is not None:
        certificate = replace(certificate, reason=certificate.reason + corner_left_aside(objective))
    return solution_at(objective, peak, certificate)


def _unbounded_at_an_end(objective: Objective, peak: Peak, upper: bool) -> Solution:
    """A lone parameter, as for an Exponential whose values are all 0."""
    at_end = Peak(replace(peak.ascent, value=np.inf), np.zeros(1, dtype=bool), {0: upper})
    reason = f"{at_boundary(objective, at_end)} The likelihood grows without bound toward it."
    return solution_at(objective, at_end, Certificate("boundary", reason))


def _in_canonical_form(objective: Objective, peak: Peak, asked: Collection[str]) -> Peak:
    point = canonical(objective, peak.point, asked)
    if np.array_equal(point, peak.point):
        return peak
    # Coordinates that are at an end or on an edge have moved with their values.
    places = {k: np.flatnonzero(np.abs(point) == abs(peak.point[k])).tolist() for k in (*peak.ends, *peak.touching)}
    moved = {k: k if k in found or not found else found[0] for k, found in places.items()}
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


def _firth_solution(objective: Objective, start: Mapping[str, float], seed: int) -> Solution:
    starts = starting_points(objective, start, np.random.default_rng(seed), thorough=False)
    _require_feasible(objective, starts[0])
    reason = "These are Firth's bias-reduced estimates: his adjusted score is zero here, not the likelihood's own."
    return solution_at(objective, solve_firth(objective, starts[0]), Certificate("local", reason))
