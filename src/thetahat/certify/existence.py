"""Deciding whether coefficients run off to infinity, as they do under separation.

Some rows only gain as their predictor goes to one side: a success, a zero count, a censored time.
There is no maximum exactly when a direction moves some such rows their way and no other row at
all (Albert and Anderson). That is a linear program. A fit whose Newton step has vanished has
shown that there is no such direction, so only the others come here.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from thetahat.arrays import Floats, Mask
from thetahat.certify.naming import involved, limit_of
from thetahat.design.matrix import cross
from thetahat.design.rank import stacked
from thetahat.errors import NoMaximumError
from thetahat.kernels.arrays import evaluate
from thetahat.language.spelling import listing, quoted
from thetahat.objective import Objective
from thetahat.objective.response import exact_rows
from thetahat.solve.firth import suits_firth
from thetahat.solve.peak import Peak
from thetahat.symbolic.likelihood import LEFT, RIGHT, UPPER
from thetahat.symbolic.unknowns import RESPONSE

# A row that still pulls on the fit this hard is balanced by others, so it is not one that runs off.
PULLING = 1e-5


def check_something_is_observed(objective: Objective, peak: Peak) -> None:
    """Raises if every row is open on the same side, and the model can move all of its probability there."""
    if not objective.likelihood.observation.censored or objective.model.priors or not objective.layout.free.any():
        return
    if not peak.value > -1e-6 * objective.rows.total_weight or (peak.ascent.outcome == "converged" and not peak.ends):
        return
    for side in ("right", "left") if max(objective.rows.censored.values()) == objective.rows.size else ():
        if all(objective.each(_is_open_to, side)):
            raise NoMaximumError(
                f"Every row is {side}-censored, so the likelihood keeps rising as the distribution moves further "
                f"{side}, and nothing is determined. Check the censoring condition. If it is right, the data give "
                "only a bound: a prior, or an exact value, is needed for an estimate."
            )


def _is_open_to(objective: Objective, side: str) -> bool:
    columns, low = objective.rows.columns, objective.layout.unknowns.law.support[0].value
    sides = {"right": columns.get(RIGHT, False), "left": columns.get(LEFT, False)}
    if objective.likelihood.observation.interval:
        from_the_start = columns[RESPONSE] <= (-np.inf if low is None else low)
        sides = {"right": columns[UPPER] == np.inf, "left": from_the_start & (columns[UPPER] > columns[RESPONSE])}
    return bool(np.all(sides[side]))


def separation(objective: Objective, peak: Peak) -> NoMaximumError | None:
    """The error to raise, if some formula's coefficients have a direction in which to run off."""
    layout = objective.layout
    for name in layout.encodings:
        indices = [k for k, predictor in enumerate(layout.predictors) if predictor.parameter.name == name]
        coordinates = np.zeros(layout.size, dtype=bool)
        coordinates[layout.blocks[indices[0]].start : layout.blocks[indices[-1]].stop] = True
        if not (objective.unrestrained & coordinates).any():
            continue
        units = (1.0, 1.0)
        if not (layout.unknowns.probabilities or layout.predictors[indices[0]].unitless):
            units = np.max(list(objective.each(_units, peak.point, indices[0])), axis=0)
        conditions = _Conditions(peak.point, indices, np.flatnonzero(objective.unrestrained[coordinates]), units)
        coordinates &= objective.unrestrained
        hints = np.array([peak.point[coordinates], peak.ascent.step[coordinates]]).T
        if (found := _recession(objective, conditions, hints)) is not None:
            directions = np.zeros((layout.size, found[0].shape[1]))
            directions[coordinates] = found[0]
            return _explain(objective, peak, name, involved(layout, directions, coordinates), found[1])
    return None


class _Movers(NamedTuple):
    """What is told of the open rows that move within some space of directions."""

    number: int
    forward: Mask  # for each trial direction, whether it moves all of them their way
    censored: bool  # all of them
    responses: frozenset[float]  # the lowest and the highest

    def plus(self, other: "_Movers") -> "_Movers":
        both = self.forward & other.forward, self.censored and other.censored
        return _Movers(self.number + other.number, *both, self.responses | other.responses)


@dataclass(frozen=True)
class _Conditions:
    """What the rows require of a direction in one formula's coefficients. Each method takes any part of the rows."""

    point: Floats
    indices: list[int]  # of the formula's predictors
    columns: Any
    units: Any

    def of(self, part: Objective) -> tuple[Any, Mask, Any]:
        if part.layout.unknowns.probabilities:
            conditions, open_, rows = _level_conditions(part, self.point)
        else:
            conditions, open_, rows = _row_conditions(part, self.point, self.indices, self.units)
        return conditions[:, self.columns], open_, rows

    def on_closed(self, part: Objective, function: Callable[..., Floats], *arguments: Any) -> Floats:
        conditions, open_, _ = self.of(part)
        return function(conditions[np.flatnonzero(~open_)], *arguments)

    def moves(self, part: Objective, space: Floats) -> tuple[Floats, Any]:
        """Of the open conditions that move within the space, each of unit length, and the rows behind them."""
        conditions, open_, rows = self.of(part)
        moves = conditions[np.flatnonzero(open_)] @ space
        sizes = np.linalg.norm(moves, axis=1)
        return moves[sizes > 1e-9] / sizes[sizes > 1e-9, None], rows[open_][sizes > 1e-9]

    def movers(self, part: Objective, space: Floats, hints: Floats) -> _Movers:
        (moves, rows), trials, exact = self.moves(part, space), space.T @ hints, exact_rows(part.rows.columns)
        forward = ((moves @ trials) > 1e-12 * np.linalg.norm(trials, axis=0)).all(axis=0)
        values = part.rows.columns[RESPONSE][rows]
        responses = frozenset(map(float, (values.min(), values.max()) if len(rows) else ()))
        return _Movers(len(np.unique(rows)), forward, exact is not None and not exact[rows].any(), responses)


def _units(objective: Objective, point: Floats, index: int) -> Floats:
    """The largest predictor and the largest score."""
    outputs = [objective.layout.predictors[index].variable, objective.expansion.gradient[index]]
    largest: Floats = np.abs(objective.rowwise(outputs, point)).max(axis=1)
    return largest


def _row_conditions(objective: Objective, point: Floats, indices: list[int], units: Any) -> tuple[Any, Mask, Any]:
    """Each row of the design, signed so that a positive move is a gain, and whether the row is open to one."""
    (index,) = indices
    predictor, inputs = objective.layout.predictors[index], objective.inputs(point)
    value, score = evaluate([objective.value, objective.expansion.gradient[index]], inputs)
    eta = inputs[predictor.variable]
    unit = units[0] or 1.0
    gains = np.ones((2, len(eta)), dtype=bool)
    for side, sign in enumerate((1, -1)):
        for distance in (1, 30, 300, 300 + 2 * np.abs(eta).max() / unit):
            (far,) = evaluate([objective.value], inputs | {predictor.variable: eta + sign * distance * unit})
            gains[side] &= (far >= value - 1e-12 * (1 + np.abs(value))) | (np.isnan(far) & (distance > 1))
    pulling = np.abs(score) > PULLING * units[1]
    # A row that has arrived gains nothing more either way; its score still says which way it went.
    signs = np.where(gains[0] & gains[1], np.sign(score), np.where(gains[1], -1.0, 1.0))
    array = objective.rows.matrices[predictor.parameter.name].array
    signed = array * signs[:, None]
    return (
        signed if isinstance(signed, np.ndarray) else signed.tocsr(),
        gains.any(axis=0) & ~pulling,
        np.arange(len(eta)),
    )


def _level_conditions(objective: Objective, point: Floats) -> tuple[Any, Mask, Any]:
    """A row gains as its own level's score rises against each other level's."""
    import scipy.sparse

    own = objective.rows.columns[RESPONSE]
    probabilities = np.array(objective.rowwise(objective.layout.unknowns.probabilities, point))
    others, rows = np.nonzero(np.arange(len(probabilities))[:, None] != own)
    design = scipy.sparse.csr_array(next(iter(objective.rows.matrices.values())).array)[rows]
    width, shape = design.shape[1], (len(rows), len(probabilities) * design.shape[1])

    def under(levels: Any) -> Any:
        """Each row of the design, moved to its level's columns."""
        columns = design.indices + width * np.repeat(levels.astype(np.intp), np.diff(design.indptr))
        return scipy.sparse.csr_array((design.data, columns, design.indptr), shape)

    return (under(own[rows]) - under(others))[:, width:], probabilities[others, rows] < PULLING, rows


def _null_space(each: Callable[..., Iterable[Floats]]) -> Floats:
    """Found roughly from the Gram matrix, and then confirmed on the rows. `each` maps a function over runs of them."""
    values, vectors = np.linalg.eigh(reduce(np.add, each(_gram)))
    candidates: Floats = vectors[:, values <= 1e-9 * max(values[-1], 1)]
    if not candidates.size or not values.any():
        return candidates
    _, singular, right = np.linalg.svd(reduce(stacked, each(_triangle, candidates)))
    null: Floats = candidates @ right[(singular > 1e-12 * np.sqrt(max(values[-1], 1))).sum() :].T
    return null


def _gram(rows: Any) -> Floats:
    return cross(rows, None, rows)


def _triangle(rows: Any, directions: Floats) -> Floats:
    return stacked(rows @ directions)


def _recession(objective: Objective, conditions: _Conditions, hints: Floats) -> tuple[Floats, _Movers] | None:
    """The directions that no remaining row determines, and the rows that run off along them."""
    space = _null_space(partial(objective.each, conditions.on_closed))
    if not space.size:
        return None
    movers = reduce(_Movers.plus, objective.each(conditions.movers, space, hints))
    # The solver's own point or step is often such a direction already.
    if movers.number and not movers.forward.any():
        objective.require_rows("Some coefficients seem to run off to infinity, as under separation. To tell if they do")
        moves, _ = conditions.moves(objective, space)
        running = _most_rows(moves)
        if not running.any():
            return None
        space = space @ _null_space(lambda function, *arguments: [function(moves[~running], *arguments)])
        movers = conditions.movers(objective, space, hints)
    return (space, movers) if movers.number else None


def _most_rows(moves: Floats) -> Mask:
    """The largest set of rows that one direction moves forward while moving none back."""
    import scipy.sparse
    from scipy.optimize import linprog

    distinct, inverse = np.unique(moves.round(13), axis=0, return_inverse=True)
    count, width = distinct.shape
    # Maximise the sum of t, where 0 ≤ t ≤ 1 and t ≤ moves · direction.
    result = linprog(  # type: ignore[call-overload]
        np.r_[np.zeros(width), -np.ones(count)],
        A_ub=scipy.sparse.hstack([scipy.sparse.csr_array(-distinct), scipy.sparse.eye_array(count)]),
        b_ub=np.zeros(count),
        bounds=[(None, None)] * width + [(0, 1)] * count,
        method="highs",
    )
    running: Mask = result.x[width:][inverse.ravel()] > 0.5 if result.success else np.zeros(len(moves), dtype=bool)
    return running


def _explain(objective: Objective, peak: Peak, parameter: str, names: list[str], movers: _Movers) -> NoMaximumError:
    model, size = objective.model, objective.rows.size
    response, value = quoted(model.response), min(movers.responses)
    count = f"all {size:,} rows" if movers.number == size else f"{movers.number:,} of the {size:,} rows"
    if movers.censored:
        cause = f"single out {count}, which are all censored"
    elif len(movers.responses) == 1:
        label = objective.layout.labels[int(value)] if objective.layout.labels else f"{value:g}"
        cause = f"single out {count}, in which {response} is always {label}"
    else:
        cause = f"predict {response} perfectly in {count}"
        if objective.layout.unknowns.probabilities and len(objective.layout.predictors) > 1:
            cause = f"rule out some outcomes of {response} in {count}"
        elif len(objective.layout.predictors) > 1 or not model.family.support.discrete:
            cause = f"single out {count}, which only gain as {parameter} goes to an end of its range"
    firth = "use firth=True (--firth), " if suits_firth(objective) and objective.in_memory else ""
    example = names[0] if model.priors else f"{parameter}[*]"
    # With every row decided, nothing is left to determine the other parameters either.
    decided = movers.number == size and not objective.layout.unknowns.probabilities
    unsettled = objective.layout.names if decided else names
    return NoMaximumError(
        f"There is no maximum, because of separation: the likelihood keeps rising as {listing(names)} "
        f"run{'s' * (len(names) == 1)} off to infinity. These terms {cause}. You can {firth}add a prior such as "
        f"{example} ~ Normal(0, 2.5), merge sparse levels, or drop the term.",
        limit_of(objective.layout, peak.point, unsettled),
    )
