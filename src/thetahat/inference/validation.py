"""Cross-validation: splitting the rows, and the objectives on each side of a split."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from thetahat.arrays import Integers
from thetahat.data import Table
from thetahat.design import Encoding
from thetahat.design.selection import Selection
from thetahat.objective import Objective
from thetahat.objective.prepare import objective_over, rows_of
from thetahat.objective.scheme import Resolved
from thetahat.symbolic.unknowns import RESPONSE


@dataclass(frozen=True)
class Fold:
    training: Objective  # whose prior weighs as much for each row as that of the whole data
    held_out: Objective


def assignment(objective: Objective, count: int, seed: int) -> Integers:
    """Each row's fold, at random. The rows of each outcome of a discrete response are shared out evenly."""
    order = np.random.default_rng(seed).permutation(objective.rows.size)
    if objective.model.family.support.discrete:
        order = order[np.argsort(objective.rows.columns[RESPONSE][order], kind="stable")]
    labels = np.empty(len(order), dtype=np.intp)
    labels[order] = np.arange(len(order)) % count
    return labels


def folds(whole: Objective, table: Table, scheme: Resolved, labels: Integers) -> Iterator[Fold]:
    for label in range(labels.max() + 1):
        layout = replace(whole.layout, encodings={k: _unlearnt(e) for k, e in whole.layout.encodings.items()})
        # The training rows come first, so it is from them that the transforms learn.
        training, held_out = (
            objective_over(layout, rows_of(layout, Selection(table, np.flatnonzero(side)), scheme))
            for side in (labels != label, labels == label)
        )
        yield Fold(replace(training, prior_weight=training.rows.total_weight / whole.rows.total_weight), held_out)


def _unlearnt(encoding: Encoding) -> Encoding:
    """Keeps only what held-out rows need in order to be encoded at all: factors' levels and splines' outer ends."""
    ends = ("lower_bound", "upper_bound")
    states = {name: {end: state[end] for end in ends if end in state} for name, state in encoding.states.items()}
    return replace(encoding, states=states)
