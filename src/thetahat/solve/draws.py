"""Random starts without end. Most are drawn from the rows themselves, so they follow the data's origin and units."""

from collections.abc import Callable
from dataclasses import replace
from itertools import cycle

import numpy as np

from thetahat.arrays import Floats, Mask
from thetahat.objective import Objective
from thetahat.solve.cloud import Cloud
from thetahat.solve.newton import maximise
from thetahat.solve.peak import space_of
from thetahat.solve.positions import levelled
from thetahat.solve.prior_starts import inside
from thetahat.solve.recipe import Recipe, typical_response
from thetahat.solve.staging import carried_over
from thetahat.solve.starts import from_partition, random_partition
from thetahat.solve.summits import Summit

_FAINT = 1e-3  # the weight that keeps the rows outside a chosen few from counting for nothing
_TRIES = 6  # to draw a start at which every row is possible
_CURVE_SECONDS = 0.03
_SETTLING = 8  # Newton steps that bring the other coordinates into line with a drawn change


class Draws:
    """Takes turns among the ways of drawing that suit the model. `guess` is the family's own."""

    def __init__(self, objective: Objective, guess: Floats, rng: np.random.Generator) -> None:
        self.objective, self.layout, self.guess, self.rng = objective, objective.layout, guess, rng
        rows, unknowns = objective.rows, objective.layout.unknowns
        self.weights = np.ones(rows.size) if rows.weights is None else rows.weights
        self.response = typical_response(objective)
        self.covariates = [np.asarray(rows.columns[variable], float) for variable in unknowns.data.values()]
        ways: list[Callable[[Floats], Floats]] = [self._reweighted, self._kicked]
        if unknowns.law.components and all(part.family.guess for _, part in unknowns.law.components):
            ways = [self._shared_out, self._shared_out, self._reweighted, self._shared_out, self._kicked]
        elif unknowns.law.family.guess and not unknowns.probabilities and self._is_bare():
            ways = [self._through_few_rows, self._reweighted, self._through_few_rows, self._kicked]
        else:
            ways += [self._redrawn, self._through_few_rows] if unknowns.law.family.guess else [self._redrawn]
        self._ways = cycle(ways)
        self.last_seconds = 0.0  # nominal, of the last draw's own search, if it made one

    def _is_bare(self) -> bool:
        """Whether each of the family's arguments is known, or is one parameter by itself."""
        arguments, variables = self.layout.unknowns.law.arguments, self.layout.unknowns.variables
        values = set(self.layout.unknowns.values.values())
        return all(graph in values or graph.inputs.isdisjoint(variables) for graph in arguments.values())

    def next(self, summits: list[Summit]) -> Floats | None:
        """Those that change a fit change one of the better summits, or the guess. None if no draw was possible."""
        way = next(self._ways)
        self.last_seconds = _CURVE_SECONDS if way == self._through_few_rows and not self._is_bare() else 0.0
        bases = [carried_over(s.peak, self.guess) for s in summits[:3] if s.is_sound and not s.accident]
        for _ in range(_TRIES):
            base = [*bases, self.guess][min(int(self.rng.geometric(0.6)) - 1, len(bases))]
            point = self.layout.holding(way(base))
            point = point if self.objective.prior is None else inside(self.objective.prior, point)
            if np.isfinite(self.objective(point, 0).value):
                return point
            way = self._kicked if self.rng.random() < 0.5 else way
        return None

    def _few_rows(self) -> Mask:
        """Rows at random, or rows that are neighbours in the response, a covariate or a column of a formula."""
        rng, size = self.rng, self.objective.rows.size
        fewest = min(size, int(self.layout.free.sum()))
        matrices = [matrix for matrix in self.objective.rows.matrices.values() if matrix.width > 1]
        if rng.random() < 0.5 and (matrices or self.covariates):
            return rng.permutation(size) < fewest + rng.geometric(0.4) - 1
        columns = [self.response, *self.covariates]
        columns += [matrix.times(np.eye(1, matrix.width, rng.integers(1, matrix.width))[0]) for matrix in matrices]
        column = columns[rng.integers(len(columns))]
        distances = np.abs(column - rng.choice(column))
        count = int(np.exp(rng.uniform(np.log(min(2, size)), np.log(max(0.7 * size, min(2, size))))))
        near: Mask = distances <= np.partition(distances, count - 1)[count - 1] * (1 + 1e-9)
        return near

    def _through_few_rows(self, base: Floats) -> Floats:
        """The family's guess from a few rows, which may all be of one crowd (Rousseeuw's elemental sets)."""
        weights = self.weights * np.where(self._few_rows(), 1, _FAINT**2 if self._is_bare() else 0.1)
        recipe = Recipe(self.objective, self.layout.unknowns.law, weights, self.rng)
        return next(recipe.starts(self.guess, thorough=False))

    def _reweighted(self, base: Floats) -> Floats:
        """Part of the way to the maximum of a few rows' likelihood."""
        weights = self.weights * np.where(self._few_rows(), 1, _FAINT * 30 ** self.rng.random())
        rows = replace(self.objective.rows, weights=weights * (self.weights.sum() / weights.sum()))
        point = maximise(replace(self.objective, rows=rows), base, space_of(self.objective), _SETTLING).point
        # A parameter that has run toward an end would find no slope to bring it back.
        return np.where(self.layout.unitless, np.clip(point, base - 4, base + 4), point)

    def _kicked(self, base: Floats) -> Floats:
        """One coordinate, moved by some multiple of one row's standard error."""
        k = int(self.rng.choice(np.flatnonzero(self.layout.free)))
        scores = np.nan_to_num(self.objective.sample(400).scores(base)[:, k])
        unit = np.mean(scores**2) ** -0.5 if scores.any() else abs(base[k])
        moved = base.copy()
        unit = min(unit, 1.5) if self.layout.unitless[k] else unit
        moved[k] += unit * self.rng.choice([0.3, 1, 2]) * self.rng.normal()
        return self._settled(moved, np.arange(len(base)) == k)

    def _redrawn(self, base: Floats) -> Floats:
        """One parameter, drawn afresh at a size that the columns suggest."""
        index = int(self.rng.integers(len(self.layout.predictors)))
        (value,) = Cloud(self.objective, [index], [*self.covariates, self.response], self.rng).draw(1)[0]
        moved, held = base.copy(), np.zeros(len(base), dtype=bool)
        moved[self.layout.blocks[index]], held[self.layout.blocks[index]] = levelled(self.objective, index, value), True
        return self._settled(self.layout.holding(moved), held)

    def _settled(self, point: Floats, held: Mask) -> Floats:
        """The others are refitted first, or the climb would only undo the change."""
        space = space_of(self.objective, self.layout.free & ~held)
        return maximise(self.objective, point, space, _SETTLING, enough=0.1).point

    def _shared_out(self, base: Floats) -> Floats:
        count = len(self.layout.unknowns.law.components)
        labels = random_partition(self.response, self.weights, count, bool(self.objective.model.covariates), self.rng)
        return from_partition(self.objective, labels, self.rng)
