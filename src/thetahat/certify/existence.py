"""Deciding whether coefficients run off to infinity, as they do under separation.

Some rows only gain as their predictor goes to one side: a success, a zero count, a censored time.
There is no maximum exactly when a direction moves some such rows their way and no other row at
all (Albert and Anderson). That is a linear program. A fit whose Newton step has vanished has
shown that there is no such direction, so only the others come here.
"""

from typing import Any

import numpy as np

from thetahat.arrays import Floats, Mask
from thetahat.certify.naming import involved, limit_of
from thetahat.design.matrix import cross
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


def check_something_is_observed(objective: Objective) -> None:
    """If every row is open on the same side, the likelihood only rises as the distribution moves there."""
    columns, seen = objective.rows.columns, objective.likelihood.observation
    if not seen.censored or objective.model.priors or not objective.layout.free.any():
        return
    if any(
        np.isfinite(objective.layout.bounds(k).high - objective.layout.bounds(k).low) for k in objective.layout.plain
    ):
        return  # the bounds may stop it
    low = objective.layout.unknowns.law.support[0].value
    sides = {"right": columns.get(RIGHT, False), "left": columns.get(LEFT, False)}
    if seen.interval:
        from_the_start = columns[RESPONSE] <= (-np.inf if low is None else low)
        sides = {"right": columns[UPPER] == np.inf, "left": from_the_start & (columns[UPPER] > columns[RESPONSE])}
    for side, censored in sides.items():
        if np.all(censored):
            raise NoMaximumError(
                f"Every row is {side}-censored, so the likelihood keeps rising as the distribution moves further "
                f"{side}, and nothing is determined. Check the censoring condition. If it is right, the data give "
                "only a bound: a prior, or an exact value, is needed for an estimate."
            )


def separation(objective: Objective, peak: Peak) -> NoMaximumError | None:
    """The error to raise, if some formula's coefficients have a direction in which to run off."""
    layout = objective.layout
    for name in layout.encodings:
        indices = [k for k, predictor in enumerate(layout.predictors) if predictor.parameter.name == name]
        coordinates = np.zeros(layout.size, dtype=bool)
        coordinates[layout.blocks[indices[0]].start : layout.blocks[indices[-1]].stop] = True
        if not (objective.unrestrained & coordinates).any():
            continue
        conditions, open_, rows = (_level_conditions if layout.unknowns.probabilities else _row_conditions)(
            objective, peak.point, indices
        )
        conditions = conditions[:, np.flatnonzero(objective.unrestrained[coordinates])]
        coordinates &= objective.unrestrained
        hints = np.array([peak.point[coordinates], peak.ascent.step[coordinates]]).T
        if (found := _recession(conditions, open_, hints)) is not None:
            directions = np.zeros((layout.size, found[0].shape[1]))
            directions[coordinates] = found[0]
            return _explain(objective, peak, name, involved(layout, directions, coordinates), np.unique(rows[found[1]]))
    return None


def _row_conditions(objective: Objective, point: Floats, indices: list[int]) -> tuple[Any, Mask, Any]:
    """Each row of the design, signed so that a positive move is a gain, and whether the row is open to one."""
    (index,) = indices
    predictor, inputs = objective.layout.predictors[index], objective.inputs(point)
    value, score = evaluate([objective.value, objective.expansion.gradient[index]], inputs)
    eta = inputs[predictor.variable]
    unit = 1.0 if predictor.unitless else float(np.abs(eta).max()) or 1.0
    gains = np.ones((2, len(eta)), dtype=bool)
    for side, sign in enumerate((1, -1)):
        for distance in (1, 30, 300):
            (far,) = evaluate([objective.value], inputs | {predictor.variable: eta + sign * distance * unit})
            gains[side] &= (far >= value - 1e-12 * (1 + np.abs(value))) | (np.isnan(far) & (distance > 1))
    pulling = np.abs(score) > PULLING * (1 if predictor.unitless else np.abs(score).max())
    # A row that has arrived gains nothing more either way; its score still says which way it went.
    signs = np.where(gains[0] & gains[1], np.sign(score), np.where(gains[1], -1.0, 1.0))
    array = objective.rows.matrices[predictor.parameter.name].array
    signed = array * signs[:, None]
    return (
        signed if isinstance(signed, np.ndarray) else signed.tocsr(),
        gains.any(axis=0) & ~pulling,
        np.arange(len(eta)),
    )


def _level_conditions(objective: Objective, point: Floats, indices: list[int]) -> tuple[Any, Mask, Any]:
    """A row gains as its own level's score rises against each other level's."""
    import scipy.sparse

    own = objective.rows.columns[RESPONSE]
    probabilities = np.array(objective.rowwise(objective.layout.unknowns.probabilities, point))
    others, rows = np.nonzero(np.arange(len(probabilities))[:, None] != own)
    design = scipy.sparse.csr_array(next(iter(objective.rows.matrices.values())).array)[rows]
    signs = [(own[rows] == level).astype(float) - (others == level) for level in range(1, len(indices) + 1)]
    conditions = scipy.sparse.hstack([scipy.sparse.diags_array(sign) @ design for sign in signs], format="csr")
    return conditions, probabilities[others, rows] < PULLING, rows


def _null_space(rows: Any) -> Floats:
    """Found roughly from the Gram matrix, and then confirmed on the rows themselves."""
    values, vectors = np.linalg.eigh(cross(rows, None, rows))
    candidates: Floats = vectors[:, values <= 1e-9 * max(values[-1], 1)]
    if not candidates.size or not rows.shape[0]:
        return candidates
    _, singular, right = np.linalg.svd(np.linalg.qr(rows @ candidates, mode="r"))
    return candidates @ right[(singular > 1e-12 * np.sqrt(max(values[-1], 1))).sum() :].T


def _recession(conditions: Any, open_: Mask, hints: Floats) -> tuple[Floats, Any] | None:
    """The directions that no remaining row determines, and the conditions that run off along them."""
    if not open_.any() or not conditions.shape[1]:
        return None
    space = _null_space(conditions[np.flatnonzero(~open_)])
    candidates = np.flatnonzero(open_)
    moves = conditions[candidates] @ space
    sizes = np.linalg.norm(moves, axis=1)
    candidates, moves = candidates[sizes > 1e-9], moves[sizes > 1e-9] / sizes[sizes > 1e-9, None]
    if not len(candidates):
        return None
    # The solver's own point or step is often such a direction already.
    trials = space.T @ hints
    if ((moves @ trials) > 1e-12 * np.linalg.norm(trials, axis=0)).all(axis=0).any():
        return space, candidates
    running = _most_rows(moves)
    if not running.any():
        return None
    return space @ _null_space(moves[~running]), candidates[running]


def _most_rows(moves: Floats) -> Mask:
    """The largest set of rows that one direction moves forward while moving none back."""
    import scipy.sparse
    from scipy.optimize import linprog

    distinct, inverse = np.unique(moves.round(13), axis=0, return_inverse=True)
    count, width = distinct.shape
    # Maximise the sum of t, where 0 ≤ t ≤ 1 and t ≤ moves · direction.
    result = linprog(
        np.r_[np.zeros(width), -np.ones(count)],
        A_ub=scipy.sparse.hstack([scipy.sparse.csr_array(-distinct), scipy.sparse.eye_array(count)]),
        b_ub=np.zeros(count),
        bounds=[(None, None)] * width + [(0, 1)] * count,
        method="highs",
    )
    running: Mask = result.x[width:][inverse.ravel()] > 0.5 if result.success else np.zeros(len(moves), dtype=bool)
    return running


def _explain(objective: Objective, peak: Peak, parameter: str, names: list[str], rows: Any) -> NoMaximumError:
    model, size = objective.model, objective.rows.size
    response, exact = quoted(model.response), exact_rows(objective.rows.columns)
    count = f"all {size:,} rows" if len(rows) == size else f"{len(rows):,} of the {size:,} rows"
    values = objective.rows.columns[RESPONSE][rows]
    if exact is not None and not exact[rows].any():
        cause = f"single out {count}, which are all censored"
    elif (values == values[0]).all():
        label = objective.layout.labels[int(values[0])] if objective.layout.labels else f"{float(values[0]):g}"
        cause = f"single out {count}, in which {response} is always {label}"
    else:
        cause = (
            f"predict {response} perfectly in {count}"
            if len(objective.layout.predictors) == 1
            else f"rule out some outcomes of {response} in {count}"
        )
    firth = "use firth=True (--firth), " if suits_firth(objective) else ""
    example = names[0] if model.priors else f"{parameter}[*]"
    # With every row decided, nothing is left to determine the other parameters either.
    unsettled = objective.layout.names if len(rows) == size and not objective.layout.unknowns.probabilities else names
    return NoMaximumError(
        f"There is no maximum, because of separation: the likelihood keeps rising as {listing(names)} "
        f"run{'s' * (len(names) == 1)} off to infinity. These terms {cause}. You can {firth}add a prior such as "
        f"{example} ~ Normal(0, 2.5), merge sparse levels, or drop the term.",
        limit_of(objective.layout, peak.point, unsettled),
    )
