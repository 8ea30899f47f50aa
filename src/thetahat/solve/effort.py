"""The work that a search may do. It is reckoned from sizes, never timed, so results do not depend on the machine."""

from collections import Counter

import numpy as np

from thetahat.arrays import Floats
from thetahat.graph import in_order
from thetahat.objective import Objective

BUDGET = 0.2  # nominal seconds


def nominal_seconds(objective: Objective, point: Floats) -> float:
    """For the sums at one more point, among many."""
    nodes, rows, size = in_order(objective.expansion.outputs(2)), objective.rows, objective.layout.size
    by_row = {
        *(v for v, column in rows.columns_or_numbers().items() if np.ndim(column)),
        *(p.variable for _, p in objective.layout.linear),
    }
    lengths: Counter[int] = Counter()
    for index in {leaf for node in nodes for leaf in node.inputs if leaf.op == "index"}:
        body = [node for node in nodes if index in node.inputs]
        (counts,) = np.nan_to_num(objective.rowwise(index.args, point))
        lengths[len(body)] += counts.sum() if any(not by_row.isdisjoint(n.inputs) for n in body) else counts.max()
    operations = len(nodes) * (rows.size + 30) + sum(width * length for width, length in lengths.items())
    return 1e-5 + 1e-4 * (objective.prior is not None) + 2e-9 * operations + 1e-10 * (rows.size + 30 * size) * size**2
