"""Solving many groups of rows together, for those groups whose verdict is then certain.

Where the model has a proof that a regular maximum is the only one, it does not matter how that
maximum was reached. So a group's answer here is the one that `solve` would give it alone.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from thetahat.arrays import Floats, Integers
from thetahat.certify.reasons import REGULAR, highest
from thetahat.kernels.arrays import evaluate
from thetahat.language import Atom, Model
from thetahat.objective import Layout, Objective
from thetahat.objective.compiled_sums import CompiledSums
from thetahat.objective.summing import should_compile
from thetahat.solve.batch import maximise_each
from thetahat.solve.staging import first_sample, is_smooth
from thetahat.solve.starts import starting_points
from thetahat.symbolic.concavity import global_argument
from thetahat.symbolic.likelihood import LEFT, RIGHT, UPPER, Observation
from thetahat.symbolic.unknowns import RESPONSE

LARGEST_GROUP = 50_000  # rows; a larger one gains more from its own samples and threads
_WIDEST = 60  # coordinates
_ROWS_FOR_EACH_FIT = 1000  # what setting up one group's own fit costs, in rows
_CELLS = 1 << 20  # of the Hessians in one batch


@dataclass(frozen=True)
class Answers:
    """Of some groups that share their parameters' names and their verdict."""

    groups: Integers
    names: list[str]
    estimates: Floats
    errors: Floats
    status: str
    reason: str


def suits_batches(model: Model) -> bool:
    """Not if anything is learnt from a group's rows, checked at its estimates, or put in a standard form."""
    atoms = [atom for formula in model.formulas.values() for atom in formula.atoms]
    quantities = [*(atom.argument for atom in atoms), *(q for f in model.formulas.values() for q in f.offsets)]
    sources = [*atoms, *model.sources.values(), *(source for q in quantities for source in q.sources.values())]
    learns = any(isinstance(source, Atom) and source.function not in ("", "C") for source in sources)
    turns = any(parameter.range.kind == "angle" for parameter in model.parameters.values())
    return not (learns or turns or model.priors or model.family.own) and global_argument(model) is not None


def solve_together(objective: Objective, edges: Integers) -> Iterator[Answers]:
    """Group k has the rows from edges[k] to edges[k + 1]. The groups that are not answered need a fit of their own."""
    layout, rows, lengths = objective.layout, objective.rows, np.diff(edges)
    groups = np.flatnonzero((lengths > 0) & (lengths <= LARGEST_GROUP))
    parts = objective.expansion, layout, rows, objective.constants
    effort = int(lengths[groups].sum()) + _ROWS_FOR_EACH_FIT * len(groups)
    plain = is_smooth(objective) and not layout.unknowns.edges and layout.free.any() and layout.size <= _WIDEST
    if not (plain and len(groups) and should_compile(*parts, effort)):
        return
    sums, sizes = CompiledSums(*parts), lengths if rows.weights is None else _totals(rows.weights, edges)
    with np.errstate(all="ignore"):
        start = starting_points(first_sample(objective), {}, np.random.default_rng(0), thorough=False)[0]
    for proof, chosen in _by_proof(objective, edges, groups):
        verdict = highest(REGULAR, proof)
        for batch in np.array_split(chosen, 1 + len(chosen) * layout.size**2 // _CELLS):

            def functions(some: Integers, points: Floats, batch: Integers = batch) -> tuple[Floats, Floats, Floats]:
                return sums.by_segment(points, edges[batch[some]], edges[batch[some] + 1], 2)

            with np.errstate(all="ignore"):
                maxima = maximise_each(functions, start, layout.free, layout.unitless, sizes[batch].astype(float))
                estimates, errors = _natural(layout, maxima.points, maxima.covariances)
            sound = maxima.found & (np.isfinite(estimates + errors) & (errors > 1e-150)).all(axis=1)
            yield Answers(batch[sound], layout.names, estimates[sound], errors[sound], verdict.status, verdict.reason)


def _totals(values: Floats, edges: Integers) -> Floats:
    """Over each group that has rows."""
    totals, filled = np.zeros(len(edges) - 1), np.diff(edges) > 0
    totals[filled] = np.add.reduceat(values, edges[:-1][filled], dtype=float)
    return totals


def _by_proof(objective: Objective, edges: Integers, groups: Integers) -> Iterator[tuple[str, Integers]]:
    """A group without censored rows may have another proof than the rest, or be alone in having one."""
    columns, seen = objective.rows.columns, objective.likelihood.observation
    wide = columns[UPPER] != columns[RESPONSE] if UPPER in columns else None
    kinds = np.zeros(len(groups), dtype=int)
    for bit, flags in enumerate((columns.get(RIGHT), columns.get(LEFT), wide)):
        if flags is not None:
            kinds += (_totals(flags, edges)[groups] > 0) << bit
    for kind in np.unique(kinds).tolist():
        own = Observation(bool(kind & 1), bool(kind & 2), bool(kind & 4), seen.truncated_from, seen.truncated_to)
        if (proof := global_argument(objective.model, own)) is not None:
            yield proof.why, groups[kinds == kind]


def _natural(layout: Layout, points: Floats, covariances: Floats) -> tuple[Floats, Floats]:
    """`Layout.natural` of each point, and the standard errors that go with it."""
    unknowns, plain = layout.unknowns, list(layout.plain)
    places = np.array(plain if layout.linear else range(len(unknowns.plain_values)), dtype=int)
    estimates = np.empty((len(points), max(layout.size, len(places))))
    jacobians = np.zeros((*estimates.shape, layout.size))
    if plain:
        inputs = layout.scalars(points.T)
        estimates[:, places] = np.transpose(evaluate(unknowns.plain_values, inputs))
        slopes = np.transpose(evaluate(unknowns.plain_slopes, inputs))
        jacobians[:, places[:, None], plain] = slopes.reshape(len(points), len(places), len(plain))
    for block, predictor in layout.linear:
        basis = layout.bases[predictor.parameter.name]
        estimates[:, block] = basis.natural(points[:, block].T).T
        jacobians[:, block, block] = basis.natural(np.eye(block.stop - block.start))
    reported = layout.free if layout.linear else slice(None)
    jacobians = jacobians[:, reported][:, :, layout.free]
    return estimates[:, reported], np.sqrt((jacobians @ covariances * jacobians).sum(axis=2))
