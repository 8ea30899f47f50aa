"""Data sets that a fitted model could have given, and their maxima."""

from dataclasses import replace

import numpy as np

from thetahat.arrays import Floats, Integers, Numbers
from thetahat.errors import DataError
from thetahat.graph import Node
from thetahat.inference.censoring import Censoring
from thetahat.inference.distribution import RowDistribution, draw_positions
from thetahat.objective import Layout, Objective, Rows
from thetahat.objective.response import exact_rows
from thetahat.solve.ascent import ascend
from thetahat.solve.starts import starting_points
from thetahat.solve.symmetry import canonical
from thetahat.symbolic.likelihood import FROM, LEFT, RIGHT, TO
from thetahat.symbolic.unknowns import RESPONSE, edge_variable

MOST_OBSERVATIONS = 20_000_000  # that frequency weights may stand for, since each is drawn


class Resampler:
    """Replicates keep the covariates, the truncation limits and the way in which rows are censored.

    A row of weight w becomes w rows. Interval data has no mechanism to draw from, so its rows are resampled.
    """

    def __init__(self, objective: Objective, point: Floats) -> None:
        rows = objective.rows
        self.objective, self.point, self._censoring = objective, point, Censoring(rows)
        self._by_rows = objective.likelihood.observation.interval
        if rows.weights is not None and not self._by_rows and rows.total_weight > MOST_OBSERVATIONS:
            raise DataError(
                f"The weights stand for {rows.total_weight:,.0f} observations, over the limit of "
                f"{MOST_OBSERVATIONS:,} for simulation. With so many, the default intervals are accurate."
            )

    def draw(self, rng: np.random.Generator) -> Objective:
        """The replicate has a layout of its own, since the data's extremes may bound a parameter."""
        return self.draw_with_sources(rng)[0]

    def draw_with_sources(self, rng: np.random.Generator) -> tuple[Objective, Integers]:
        """Also the row that each of the replicate's rows came from."""
        rows, sources = self._resampled(rng) if self._by_rows else self._simulated(rng)
        layout = with_edges_of(self.objective.layout, rows)
        return replace(self.objective, layout=layout, rows=rows, whole_size=rows.size), sources

    def _resampled(self, rng: np.random.Generator) -> tuple[Rows, Integers]:
        rows = self.objective.rows
        weights = np.ones(rows.size) if rows.weights is None else rows.weights
        counts = rng.multinomial(max(1, round(rows.total_weight)), weights / rows.total_weight)
        drawn = np.flatnonzero(counts)
        return replace(rows.take(drawn), weights=counts[drawn].astype(float)), drawn

    def _simulated(self, rng: np.random.Generator) -> tuple[Rows, Integers]:
        rows = self.objective.rows
        sources = np.arange(rows.size)
        if rows.weights is not None:
            copies = np.floor(rows.weights + rng.random(rows.size)).astype(np.intp)  # a fraction is a chance
            sources = np.repeat(sources, copies)
            rows = replace(rows.take(sources), weights=None)
        values = self._values(replace(self.objective, rows=rows), rng)
        columns: dict[Node, Numbers] = {RESPONSE: values}
        if self.objective.likelihood.observation.censored:
            left, right = self._censoring.limits(rows, rng.random(rows.size), rng.random(rows.size))
            flags = {LEFT: values <= left, RIGHT: values >= right}
            columns = {RESPONSE: np.clip(values, left, right)} | {f: flags[f] for f in flags if f in rows.columns}
        return replace(rows, columns={**rows.columns, **columns}), sources

    def _values(self, objective: Objective, rng: np.random.Generator) -> Numbers:
        unknowns, rows = objective.layout.unknowns, objective.rows
        if unknowns.probabilities:
            return draw_positions(np.array(objective.rowwise(unknowns.probabilities, self.point)), rng)
        distribution = RowDistribution(unknowns.law, objective.inputs(self.point), rows.size)
        return distribution.sample(rng, rows.columns.get(FROM, -np.inf), rows.columns.get(TO, np.inf))


def with_edges_of(layout: Layout, rows: Rows) -> Layout:
    """The layout with the bounds that these rows' extremes set."""
    exact = exact_rows(rows.columns) if layout.edges else None
    seen = rows.columns[RESPONSE] if exact is None else rows.columns[RESPONSE][exact]
    if not layout.edges or not len(seen):
        return layout
    edges: dict[Node, float] = {}
    for k, predictor in enumerate(layout.predictors):
        bounds = predictor.parameter.range
        extremes = {False: max(seen.max(), bounds.low), True: min(seen.min(), bounds.high)}
        edges |= {edge_variable(k, upper): float(extreme) for upper, extreme in extremes.items()}
    return replace(layout, edges={variable: edges[variable] for variable in layout.edges})


def refit(objective: Objective, point: Floats) -> Floats | None:
    """The maximum that is reached from `point`, or else from a fresh start. None if there is none."""
    layout = objective.layout
    with np.errstate(all="ignore"):
        at_end = layout.bounded & layout.free & (np.abs(point) > 20)
        if not at_end.any() and (found := _maximum(objective, point)) is not None:
            return found
        # From the end of a range, where the slope has vanished, no climb would come back.
        fresh = starting_points(objective, {}, np.random.default_rng(0), thorough=False)[0]
        found = _maximum(objective, np.where(at_end, fresh, point)) if at_end.any() else None
        return _maximum(objective, fresh) if found is None else found


def _maximum(objective: Objective, start: Floats) -> Floats | None:
    peak = ascend(objective, start)
    running = peak.ascent.moving & peak.free & ~objective.layout.bounded
    if peak.ascent.outcome == "converged" or (peak.ascent.level and not running.any()):
        return canonical(objective, peak.point)
    return None
