"""A formula's terms as named columns. What is learnt from one table applies unchanged to another."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, reduce

import numpy as np

from thetahat.arrays import Integers, Numbers
from thetahat.data import Factor, Level, Table
from thetahat.data.columns import factor_of_numbers
from thetahat.design.matrix import Indicators, Matrix
from thetahat.design.quantities import States, transformed, used_levels, values_of
from thetahat.design.selection import uncopied
from thetahat.errors import DataError, ModelError
from thetahat.language import Atom, Formula
from thetahat.language.spelling import listing

MAX_COEFFICIENTS = 10_000
INTERCEPT = "Intercept"

Part = tuple[Atom, bool]  # an atom of a term, and whether it is a factor that drops its baseline there


@dataclass
class Encoding:
    """`levels` and `states` are all that is learnt, and are what a saved fit keeps."""

    formula: Formula
    levels: dict[str, tuple[Level, ...]] = field(default_factory=dict)  # of each factor, by its atom's name
    states: States = field(default_factory=dict)
    names: tuple[str, ...] = ()

    def matrix(self, table: Table, *, learning: bool = False) -> Matrix:
        """The columns for a table with nothing missing, neither centred nor scaled."""
        factors: dict[Atom, _Coded] = {}
        numerics: dict[Atom, dict[str, Numbers]] = {}
        for atom in self.formula.atoms:
            plain = learning and not atom.function and atom.name not in self.levels
            if plain and (column := uncopied(table, atom.argument.column)) is not None:
                numerics[atom] = {atom.name: column}
                continue
            factor = self.factor(atom, table, learning=learning)
            if factor is None:
                numerics[atom] = transformed(atom, table, self.states, learning=learning)
            else:
                factors[atom] = self._coded(atom, factor, table, learning)
        _check_nesting(self.formula, numerics)
        terms = _full_rank_terms(self.formula, frozenset(factors))
        _check_width(terms, factors, numerics)

        builder = _Builder(len(table), factors, numerics)
        for term in terms:
            builder.add(term)
        self.names = tuple(builder.names)
        offsets = [values_of(offset, table, self.states, learning=learning) for offset in self.formula.offsets]
        width = len(self.names)
        offset = reduce(np.add, (np.asarray(values, float) for values in offsets)) if offsets else None
        return Matrix(len(table), builder.dense, tuple(builder.indicators), np.zeros(width), np.ones(width), offset)

    def factor(self, atom: Atom, table: Table, *, learning: bool) -> Factor | None:
        """None if the atom is numbers."""
        name = atom.argument.column
        if name is not None and (atom.function == "C" or atom.name in self.levels):
            return table.factor(name)
        if atom.function == "C":
            values = values_of(atom.argument, table, self.states, learning=learning)
            is_condition = atom.argument.expression.is_Piecewise and set(np.unique(values)) <= {0, 1}
            return Factor(values.astype(np.int8), (False, True)) if is_condition else factor_of_numbers(values)
        column = table.column(name) if learning and name is not None and not atom.function else None
        return column if isinstance(column, Factor) else None

    def _coded(self, atom: Atom, factor: Factor, table: Table, learning: bool) -> "_Coded":
        if learning:
            declared = atom.options.get("levels")
            self.levels[atom.name] = tuple(declared) if isinstance(declared, list) else used_levels(factor)
        levels = self.levels[atom.name]
        positions = {level: position for position, level in enumerate(levels)}
        lookup = np.array([positions.get(level, -1) for level in factor.levels])
        if (lookup < 0).any() and (unseen := (lookup < 0)[factor.codes]).any():
            row = int(unseen.argmax())
            raise DataError(
                f"{atom.argument.text} is {factor.levels[factor.codes[row]]!r} in {table.place(row)}, a level that "
                f"the model does not have. Its levels are {listing(map(repr, levels))}."
            )
        contrasts = atom.options.get("contrasts") or {"base": levels[0]}
        if not isinstance(contrasts, dict) or contrasts["base"] not in levels:
            raise ModelError(
                f'In {atom.name}, name the baseline as contr.treatment("level"), '
                f"with one of {listing(map(repr, levels), conjunction='or')}."
            )
        return _Coded(factor.codes, lookup, levels, positions[contrasts["base"]])


def encode(formula: Formula, table: Table) -> tuple[Encoding, Matrix]:
    """Learns levels and transforms from a table with nothing missing."""
    encoding = Encoding(formula)
    return encoding, encoding.matrix(table, learning=True)


@dataclass(frozen=True)
class _Coded:
    codes: Integers
    lookup: Integers  # from a code to a position in `levels`
    levels: tuple[Level, ...]
    baseline: int

    def labels(self, name: str, reduced: bool) -> list[str]:
        kept = (level for k, level in enumerate(self.levels) if not (reduced and k == self.baseline))
        return [f"{name}[{'T.' * reduced}{level}]" for level in kept]

    def columns(self, reduced: bool) -> Integers:
        """From a code to a position in `labels`, or -1."""
        if not reduced:
            return self.lookup
        return np.where(self.lookup == self.baseline, -1, self.lookup - (self.lookup > self.baseline))


class _Builder:
    def __init__(self, size: int, factors: dict[Atom, _Coded], numerics: dict[Atom, dict[str, Numbers]]) -> None:
        self.size, self.factors, self.numerics = size, factors, numerics
        self.names: list[str] = []
        self.dense: dict[int, Numbers] = {}
        self.indicators: list[Indicators] = []

    def add(self, term: Sequence[Part]) -> None:
        """As in formulaic, the term's first atom varies fastest."""
        first = len(self.names)
        if len(term) == 1 and (columns := self.numerics.get(term[0][0])):  # there may be thousands of these
            self.names += columns
            self.dense.update(enumerate(columns.values(), first))
            return
        labels = [
            self.factors[atom].labels(atom.name, reduced) if atom in self.factors else list(self.numerics[atom])
            for atom, reduced in term
        ]
        self.names += [":".join(reversed(names)) or INTERCEPT for names in itertools.product(*reversed(labels))]
        if len(self.names) == first:
            return
        strides = [math.prod(map(len, labels[:k])) for k in range(len(term))]
        coded = [
            (self.factors[a], reduced, s) for (a, reduced), s in zip(term, strides, strict=True) if a in self.factors
        ]
        cells = _cells(coded) if coded else None
        for shift, values in self._products(term, strides):
            if cells is not None:
                codes, places = cells
                self.indicators.append(Indicators(codes, np.where(places < 0, -1, first + shift + places), values))
            else:
                self.dense[first + shift] = np.broadcast_to(1.0, self.size) if values is None else values

    def _products(self, term: Sequence[Part], strides: list[int]) -> Iterator[tuple[int, Numbers | None]]:
        choices = [
            [(k * stride, column) for k, column in enumerate(self.numerics[atom].values())]
            for (atom, _), stride in zip(term, strides, strict=True)
            if atom in self.numerics
        ]
        for choice in itertools.product(*choices):
            columns = [column for _, column in choice]
            product = reduce(lambda a, b: np.multiply(a, b, dtype=float), columns) if columns else None
            yield sum(shift for shift, _ in choice), product


def _cells(coded: list[tuple[_Coded, bool, int]]) -> tuple[Integers, Integers]:
    """Each row's code among the combinations of the factors' levels, and each code's column or -1."""
    if len(coded) == 1:
        factor, reduced, stride = coded[0]
        columns = factor.columns(reduced)
        return factor.codes, np.where(columns < 0, -1, columns * stride)
    shifts = [factor.columns(reduced).astype(np.int32)[factor.codes] * np.int32(s) for factor, reduced, s in coded]
    codes = np.where(reduce(np.minimum, shifts) < 0, 0, reduce(np.add, shifts) + 1).astype(np.int16)
    return codes, np.arange(-1, int(codes.max(initial=0)))


@lru_cache(maxsize=256)
def _full_rank_terms(formula: Formula, factors: frozenset[Atom]) -> list[tuple[Part, ...]]:
    """formulaic decides which factors drop their baseline in which term, from a table with no rows."""
    if not factors:
        return [tuple((atom, False) for atom in term) for term in formula.terms]
    import formulaic
    import pandas as pd

    names = {atom: f"a{k}" for k, atom in enumerate(formula.atoms)}
    atoms = dict(zip(names.values(), names, strict=True))
    empty = {name: pd.Categorical([], ["a", "b"]) if atom in factors else np.zeros(0) for atom, name in names.items()}
    skeleton = " + ".join(
        ["1" if formula.intercept else "0", *(":".join(map(names.__getitem__, t)) for t in formula.terms if t)]
    )
    structure = formulaic.model_matrix(skeleton, pd.DataFrame(empty), context={}).model_spec.structure
    return [
        tuple((atoms[part.factor.expr], part.reduced) for part in term.factors)
        for entry in structure
        for term in entry.scoped_terms
    ]


def _check_nesting(formula: Formula, numerics: dict[Atom, dict[str, Numbers]]) -> None:
    for atom in formula.nesting:
        if atom in numerics:
            raise ModelError(
                f"In a formula, / nests terms within a factor, but {atom.name} holds numbers. "
                f"For a ratio write I({atom.name}/...), and for nesting C({atom.name})/..."
            )


def _check_width(
    terms: list[tuple[Part, ...]], factors: dict[Atom, _Coded], numerics: dict[Atom, dict[str, Numbers]]
) -> None:
    def width(atom: Atom, reduced: bool) -> int:
        return len(factors[atom].levels) - reduced if atom in factors else len(numerics[atom])

    count = sum(math.prod(width(*part) for part in term) for term in terms)
    if count > MAX_COEFFICIENTS:
        widest = max(factors, key=lambda atom: len(factors[atom].levels), default=None)
        cause = (
            f" {widest.name} has {len(factors[widest].levels):,} levels; if it identifies rows, leave it out."
            if widest
            else ""
        )
        raise ModelError(f"The formula needs {count:,} coefficients, over the limit of {MAX_COEFFICIENTS:,}.{cause}")
    for atom, factor in factors.items():
        if len(factor.levels) == 1 and any((atom, True) in term for term in terms):
            raise DataError(
                f"{atom.name} is {factor.levels[0]!r} in every row used, so it can have no effect. Leave it out."
            )
