"""The solver's vector of working coordinates, and its relation to the parameters that users see."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from thetahat.arrays import Floats, Mask
from thetahat.data import Level
from thetahat.design import Basis, Encoding
from thetahat.families import Range
from thetahat.graph import Node
from thetahat.kernels.arrays import array_function
from thetahat.symbolic.unknowns import Predictor, Unknowns, edge_variable

_COLUMNS = 512  # of a covariance's root that are mapped at once, since the whole may take much of the memory


@dataclass(frozen=True, eq=False)
class Layout:
    """Each predictor has a block of coordinates: one if it is plain, else its formula's working coefficients.

    A layout holds nothing of the rows, so it is all that a prediction needs.
    """

    unknowns: Unknowns
    encodings: Mapping[str, Encoding]
    bases: Mapping[str, Basis]
    fixed: Mapping[str, float]  # known constants and held coefficients, by name
    edges: Mapping[Node, float] = field(default_factory=dict)  # bounds that the data's extremes set
    labels: tuple[Level, ...] = ()  # of a response that is not numbers

    @property
    def predictors(self) -> list[Predictor]:
        return self.unknowns.predictors

    @cached_property
    def constants(self) -> dict[Node, Any]:
        """The inputs of a row's graph that are the same for all rows."""
        known = {variable: self.fixed[name] for name, variable in self.unknowns.known.items()}
        return {variable: np.float64(value) for variable, value in {**known, **self.edges}.items()}

    @cached_property
    def _names_by_predictor(self) -> list[list[str]]:
        result = []
        for predictor in self.predictors:
            name = predictor.parameter.name
            stem = f"{name}[{self.labels[predictor.level]}]" if predictor.level else name
            encoding = self.encodings.get(name)
            result.append([stem] if encoding is None else [f"{stem}[{column}]" for column in encoding.names])
        return result

    @cached_property
    def coordinates(self) -> list[str]:
        """The name of the parameter or coefficient behind each coordinate."""
        return [name for names in self._names_by_predictor for name in names]

    @cached_property
    def positions(self) -> dict[str, int]:
        """Of each name in `coordinates`."""
        return {name: k for k, name in enumerate(self.coordinates)}

    @cached_property
    def blocks(self) -> list[slice]:
        ends = np.cumsum([len(names) for names in self._names_by_predictor]).tolist()
        return [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]

    @property
    def size(self) -> int:
        return len(self.coordinates)

    @cached_property
    def plain(self) -> dict[int, Predictor]:
        """The predictors that have no formula, by their coordinates."""
        pairs = zip(self.blocks, self.predictors, strict=True)
        return {block.start: predictor for block, predictor in pairs if predictor.parameter.formula is None}

    @cached_property
    def linear(self) -> list[tuple[slice, Predictor]]:
        """The predictors that have a formula, with their blocks."""
        return [pair for pair in zip(self.blocks, self.predictors, strict=True) if pair[1].parameter.formula]

    def _by_coordinate(self, flags: list[bool]) -> Mask:
        return np.repeat(np.array(flags, dtype=bool), [block.stop - block.start for block in self.blocks])

    def coordinates_under(self, graphs: Iterable[Node]) -> Mask:
        """Those on which any of the graphs depends."""
        inputs = frozenset().union(*(graph.inputs for graph in graphs))
        return self._by_coordinate([predictor.variable in inputs for predictor in self.predictors])

    @cached_property
    def unitless(self) -> Mask:
        return self._by_coordinate([predictor.unitless for predictor in self.predictors])

    @cached_property
    def bounded(self) -> Mask:
        return self._by_coordinate([predictor.bounded for predictor in self.predictors])

    @cached_property
    def free(self) -> Mask:
        return np.array([name not in self.fixed for name in self.coordinates], dtype=bool)

    def holding(self, point: Floats) -> Floats:
        """The point with the fixed coefficients at their values."""
        point = point.copy()
        for block, predictor in self.linear:
            for k in np.flatnonzero(~self.free[block]):
                scale = self.bases[predictor.parameter.name].scale[k]
                point[block.start + k] = self.fixed[self.coordinates[block.start + k]] * scale
        return point

    def bounds(self, coordinate: int) -> Range:
        """Of a plain parameter, with any edge that the data set."""
        predictor = self.plain[coordinate]
        declared, index = predictor.parameter.range, self.predictors.index(predictor)
        low = self.edges.get(edge_variable(index, upper=False), declared.low)
        return Range(low, self.edges.get(edge_variable(index, upper=True), declared.high), declared.kind)

    def scalars(self, point: Floats) -> dict[Node, Any]:
        """The constants, and the predictors that are the same for all rows."""
        return self.constants | {predictor.variable: point[k] for k, predictor in self.plain.items()}

    @cached_property
    def _has_first_level(self) -> bool:
        """Plain probabilities have one more entry than coordinates: that of the first level."""
        return bool(self.unknowns.probabilities) and not self.linear

    @cached_property
    def names(self) -> list[str]:
        """Of the estimates that a fit reports."""
        names = [name for name in self.coordinates if name not in self.fixed]
        first = [f"{name}[{self.labels[0]}]" for name in self.unknowns.model.parameters if self._has_first_level]
        return first + names

    def natural(self, point: Floats) -> Floats:
        """The estimates that go with `names`."""
        with np.errstate(all="ignore"):
            plain = array_function(self.unknowns.plain_values).given({})(self.scalars(point))
        if self._has_first_level:
            return np.array(plain, dtype=float)
        values = np.empty(self.size)
        values[list(self.plain)] = plain
        for block, predictor in self.linear:
            values[block] = self.bases[predictor.parameter.name].natural(point[block])
        return values[self.free]

    def push(self, point: Floats, directions: Floats) -> Floats:
        """How the estimates move along each column of `directions`: the Jacobian of `natural` times them."""
        if self._has_first_level:  # the softmax's Jacobian is diag(p) - ppᵀ
            shares, scores = self.natural(point), np.vstack([np.zeros(directions.shape[1]), directions])
            return np.asarray(shares[:, None] * (scores - shares @ scores))
        with np.errstate(all="ignore"):
            slopes = array_function(self.unknowns.plain_slopes).given({})(self.scalars(point))
            jacobian = np.array(slopes, dtype=float).reshape(len(self.unknowns.plain_values), len(self.plain))
            plain: Floats = np.nan_to_num(jacobian, posinf=0, neginf=0) @ directions[list(self.plain)]
        moves = np.empty(directions.shape)
        moves[list(self.plain)] = plain
        for block, predictor in self.linear:
            for first in range(0, directions.shape[1], _COLUMNS):
                part = block, slice(first, first + _COLUMNS)
                moves[part] = self.bases[predictor.parameter.name].natural(directions[part])
        return moves if self.free.all() else moves[self.free]
