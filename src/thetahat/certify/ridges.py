"""Ridges of equal maxima, and telling them from peaks that are only narrow.

Along a ridge no row's likelihood changes, so the matrix of the rows' scores loses rank. Its
singular values are the square roots of the information's, and so resolve twice as many digits.
"""

from functools import reduce

import numpy as np

from thetahat.arrays import Floats, Mask
from thetahat.certify.naming import involved
from thetahat.design.rank import stacked
from thetahat.errors import NotIdentifiedError
from thetahat.language.spelling import listing
from thetahat.objective import Layout, Objective
from thetahat.objective.delegation import on_a_sample
from thetahat.solve.cloud import Cloud
from thetahat.solve.edges import edge_slopes, edges_of
from thetahat.solve.positions import levelled
from thetahat.solve.recipe import typical_response

SINGULAR = 1e-9


def sensitivities(objective: Objective, point: Floats) -> Floats:
    """How each row's likelihood, and each of its edges, answers to each coordinate: R of that matrix's QR."""
    return reduce(stacked, objective.each(_sensitivities, point))


def _sensitivities(objective: Objective, point: Floats) -> Floats:
    """Only data whose decomposition would take over some ten seconds is sampled."""
    triangle = np.zeros((0, len(point)))
    for piece in objective.sample(max(20_000_000_000 // (len(point) + 1) ** 2, 4 * len(point))).pieces():
        with np.errstate(all="ignore"):
            rows = [piece.scores(point), *([edge_slopes(piece, point)] if edges_of(piece) else [])]
        triangle = stacked(triangle, *(np.nan_to_num(run, posinf=0, neginf=0) for run in rows))
    return triangle


def flat_directions(matrix: Floats, free: Mask, tolerance: float = SINGULAR) -> tuple[Floats, Mask]:
    """The directions in which the matrix does not answer, as columns, and the coordinates that take part."""
    if not free.any():
        return np.zeros((len(free), 0)), free.copy()
    columns = matrix[:, free] / np.abs(matrix[:, free]).max(axis=0, initial=1e-300)
    sizes = np.maximum(np.linalg.norm(columns, axis=0), 1e-300)
    _, singular, right = np.linalg.svd(np.linalg.qr(columns / sizes, mode="r"))
    null = right[(singular > tolerance).sum() :].T
    directions, taking_part = np.zeros((len(free), null.shape[1])), np.zeros(len(free), dtype=bool)
    units = sizes * np.abs(matrix[:, free]).max(axis=0, initial=0)
    directions[free] = null / np.where(units > 0, units, 1)[:, None]
    taking_part[free] = (np.abs(null) > 1e-4).any(axis=1)
    return directions, taking_part


def not_identified(names: list[str], advice: str = "") -> NotIdentifiedError:
    if len(names) == 1:
        return NotIdentifiedError(
            f"The likelihood is the same whatever {names[0]} is, so the data do not determine it. "
            + (advice or "Fix it, or take it out of the model.")
        )
    return NotIdentifiedError(
        f"The likelihood has a ridge: many combinations of {listing(names)} fit equally well, so the data do "
        f"not determine them separately. {advice or 'Fix one of them, or write the combination as one parameter.'}"
    )


def ridge_error(layout: Layout, matrix: Floats, free: Mask) -> NotIdentifiedError | None:
    directions, taking_part = flat_directions(matrix, free)
    return not_identified(involved(layout, directions, taking_part)) if taking_part.any() else None


@on_a_sample
def is_flat_everywhere(objective: Objective, point: Floats, start: Floats, free: Mask, taking_part: Mask) -> bool:
    """Whether the ridge belongs to the model, or appears only in the limit that the point has run off to."""
    layout, few = objective.layout, objective.sample(max(2000, 50 * len(point)))
    indices = [index for index, block in enumerate(layout.blocks) if taking_part[block].any()]
    data = [few.rows.columns[variable] for variable in layout.unknowns.data.values()]
    rng = np.random.default_rng(0)
    # Far from the start, walls may leave no point possible unless the other parameters come back too.
    for attempt, candidate in enumerate(Cloud(few, indices, [*data, typical_response(few)], rng).draw(40)):
        other = (start if attempt % 2 else point).copy()
        for index, value in zip(indices, candidate, strict=True):
            block = start[layout.blocks[index]] if attempt % 4 == 1 else levelled(few, index, value)
            other[layout.blocks[index]] = block + 0.1 * np.abs(block).max() * rng.standard_normal(len(block))
        other = np.where(free, other, point)
        if np.isfinite(few(other, 0).value) and not flat_directions(sensitivities(few, other), free, 1e-6)[1].any():
            return False
    return True
