"""Large data is climbed on samples first, so that few passes over all the rows are left."""

import numpy as np

from thetahat.arrays import Floats
from thetahat.objective import Objective
from thetahat.solve.peak import Peak

SMALLEST = 4000  # rows in a sample
ROWS_PER_COORDINATE = 60


def samples_of(objective: Objective) -> list[Objective]:
    """Ever larger samples, eight times apart, that end with all the rows."""
    least = max(SMALLEST, ROWS_PER_COORDINATE * objective.layout.size)
    stages = [objective]
    while stages[0].rows.size >= 8 * least:
        stages.insert(0, stages[0].sample(stages[0].rows.size // 8))
    if stages[0].rows.size > 3 * least:
        stages.insert(0, stages[0].sample(least))
    return stages


def carried_over(peak: Peak, start: Floats) -> Floats:
    """A sample's peak as the start for more rows. What the sample left undetermined, such as a rare level, is reset."""
    if not peak.ascent.level:
        return start
    undetermined = peak.ascent.moving & (peak.ascent.outcome != "converged")
    undetermined[list(peak.ends)] = True
    return np.where(undetermined, start, peak.point)
