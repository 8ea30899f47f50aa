"""The response column and how each of its rows was observed."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from thetahat.arrays import Mask, Numbers
from thetahat.data import Factor, Level, Table
from thetahat.data.columns import Column
from thetahat.design.quantities import truth_of, used_levels, values_of
from thetahat.design.selection import refuse_rows
from thetahat.errors import DataError, ModelError
from thetahat.families import Family
from thetahat.graph import Node
from thetahat.language import Model, Quantity
from thetahat.language.spelling import listing
from thetahat.objective.scheme import Resolved
from thetahat.symbolic.likelihood import FROM, LEFT, RIGHT, TO, UPPER
from thetahat.symbolic.unknowns import RESPONSE

MAX_LEVELS = 300


def has_levels(family: Family) -> bool:
    return any(bounds.kind == "simplex" for bounds in family.parameters.values())


def is_binary(family: Family) -> bool:
    return family.support.discrete and (family.support.low, family.support.high) == (0, 1)


def response_column(model: Model, table: Table) -> Column:
    if has_levels(model.family):
        return table.factor(model.response)
    return table.column(model.response) if is_binary(model.family) else table.numbers(model.response)


def response_labels(model: Model, table: Table) -> tuple[Level, ...]:
    """The labels that stand for 0, 1, ...; none if the response is numbers."""
    column = response_column(model, table)
    if not isinstance(column, Factor):
        return ()
    name, levels = model.response, used_levels(column)
    if is_binary(model.family):
        if set(levels) <= {0, 1}:
            return (0, 1)
        levels = column.levels if len(column.levels) == 2 else levels
        if len(levels) != 2:
            mend = "Merge some, or use Categorical" if len(levels) > 2 else "Code it as 0 or 1, to say which it is"
            count = f"{len(levels)} label{'s' * (len(levels) > 1)}"
            raise DataError(f"{model.family.name} needs two labels, but {name} has {count}: {_listed(levels)}. {mend}.")
    elif len(levels) > MAX_LEVELS:
        raise DataError(
            f"{name} has {len(levels):,} levels, over the limit of {MAX_LEVELS} for a response. "
            "Merge rare levels or, if it holds measurements, choose a family for numbers."
        )
    elif len(levels) == 1 and model.formulas:
        raise DataError(f"{name} is {levels[0]!r} in every row used, so there is nothing for a formula to explain.")
    return levels


def _listed(levels: Sequence[Level]) -> str:
    return listing(map(repr, levels))


def observed_columns(model: Model, table: Table, scheme: Resolved, labels: tuple[Level, ...]) -> dict[Node, Numbers]:
    """The response, and whichever of the censoring and truncation columns the rows call for."""
    column = response_column(model, table)
    if isinstance(column, Factor):
        positions = np.array([labels.index(level) if level in labels else -1 for level in column.levels], np.int16)
        column = positions[column.codes]
    columns = {RESPONSE: column}
    for variable, condition in ((RIGHT, scheme.right), (LEFT, scheme.left)):
        if condition is not None and (flags := _flags(condition, table)).any():
            columns[variable] = flags
    if RIGHT in columns and LEFT in columns:
        both = np.logical_and(columns[RIGHT], columns[LEFT])
        refuse_rows(table, model.response, column, both, "is marked as both right- and left-censored")
    if scheme.upper is not None:
        columns |= _interval(model.response, scheme.upper, table, column)
    for variable, limit in zip((FROM, TO), scheme.truncated, strict=True):
        if isinstance(limit, Quantity):
            columns[variable] = table.numbers(limit.text)
        elif limit is not None:
            columns[variable] = np.broadcast_to(limit, len(table))
    if len(columns) > 1 and has_levels(model.family):
        raise ModelError(f"The levels of a {model.family.name} have no order, so it cannot be censored or truncated.")
    _check_truncation(model, table, columns)
    return columns


def _flags(condition: Quantity, table: Table) -> Mask:
    if (truth := truth_of(condition, table)) is not None:
        return truth
    values = values_of(condition, table, {}, learning=True)
    flags: Mask = values != 0
    if not condition.expression.is_Piecewise:
        problem = f'is neither 0 nor 1. Say which rows are censored, as in "{condition.text} == 1"'
        refuse_rows(table, condition.text, values, flags & (values != 1), problem)
    return flags


def _open_where_missing(values: Numbers, far: float) -> Numbers:
    missing = np.isnan(values)
    return np.where(missing, far, values) if missing.any() else values


def _interval(name: str, upper: Quantity, table: Table, response: Numbers) -> dict[Node, Numbers]:
    low, high = _open_where_missing(response, -math.inf), _open_where_missing(table.numbers(upper.text), math.inf)
    refuse_rows(table, name, low, (low > high) | (low == math.inf), f"is not below the upper end, {upper.text}")
    refuse_rows(table, upper.text, high, high == -math.inf, "cannot be an upper end")
    return {RESPONSE: low, UPPER: high} if (low != high).any() else {RESPONSE: low}


def _check_truncation(model: Model, table: Table, columns: dict[Node, Numbers]) -> None:
    """A row must have been observable: some of what it allows has to lie within the limits."""
    low, high = columns[RESPONSE], columns.get(UPPER, columns[RESPONSE])
    continuous = not model.family.support.discrete
    if FROM in columns:
        touching = (high == columns[FROM]) & (columns.get(LEFT, False) | (low != high)) & continuous
        problem = "is below its truncation limit, so it could not have been observed"
        refuse_rows(table, model.response, high, (high < columns[FROM]) | touching, problem)
    if TO in columns:
        touching = (low == columns[TO]) & (columns.get(RIGHT, False) | (low != high)) & continuous
        problem = "is above its truncation limit, so it could not have been observed"
        refuse_rows(table, model.response, low, (low > columns[TO]) | touching, problem)


def exact_rows(columns: Mapping[Node, Numbers]) -> Mask | None:
    """The rows that are not censored; None if that is all of them."""
    flags = [columns[variable] for variable in (RIGHT, LEFT) if variable in columns]
    if UPPER in columns:
        flags.append(columns[UPPER] != columns[RESPONSE])
    return ~np.logical_or.reduce(flags) if flags else None
