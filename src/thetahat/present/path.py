"""A regularisation path as text, and as a figure."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from thetahat.arrays import Floats
from thetahat.present import figures
from thetahat.present.numbers import number, on_the_point, printable
from thetahat.present.summary import WIDTH

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

ROWS = 12
NAMED = len(figures.COLOURS) - 1  # lines with a colour and a label of their own


@dataclass(frozen=True)
class Contents:
    statements: Sequence[str]
    about_data: Sequence[str]
    values: Floats
    scores: pd.DataFrame  # by value, at the positions shown
    best: int | None  # a position in `values`
    folds: int


def positions_shown(count: int, best: int | None) -> list[int]:
    return sorted({*np.linspace(0, count - 1, min(count, ROWS)).round().astype(int).tolist(), best or 0})


def text(contents: Contents) -> str:
    rows, values, best = contents.scores, contents.values, contents.best
    name, count, shown = str(rows.index.name), len(values), positions_shown(len(values), best)
    columns = {
        printable(name): [number(value) for value in rows.index],
        "df": [f"{value:.4g}" for value in rows["df"]],
        "log-likelihood": [f"{value:.2f}" for value in rows["loglik"]],
        "AIC": [f"{value:.2f}" for value in rows["aic"]],
    }
    notes = [f"{len(shown)} of {count:,} values are shown."] * (len(shown) < count)
    if best is not None:
        columns |= {"held out": [number(v, 5) for v in rows["cv"]], "std. error": [number(v, 2) for v in rows["cv_se"]]}
        notes.append(
            f"The best (*) is {name} = {values[best]:.6g}, by the log-likelihood of a held-out observation "
            f"in {contents.folds}-fold cross-validation."
        )
        if count > 1 and values[best] in (values.min(), values.max()):
            notes.append("That is an end of the path, so a value beyond it may do as well or better.")
    cells = [[heading, *on_the_point(column)] for heading, column in columns.items()]
    cells = [[cell.rjust(max(map(len, column))) for cell in column] for column in cells]
    head, *lines = ("  ".join(row) for row in zip(*cells, strict=True))
    lines = [f"{line} *" if position == best else line.rstrip() for position, line in zip(shown, lines, strict=True)]
    blocks = [
        [_wrapped(statement, "    ") for statement in contents.statements],
        [_wrapped(" ".join(contents.about_data))],
        [head, "─" * len(head), *lines, "─" * len(head)],
        [_wrapped(" ".join(notes))] * bool(notes),
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _wrapped(sentence: str, indent: str = "") -> str:
    return textwrap.fill(printable(sentence), WIDTH, subsequent_indent=indent, break_on_hyphens=False)


def figure(params: pd.DataFrame, scores: tuple[Floats, Floats] | None, best: int | None, on_screen: bool) -> Figure:
    drawing, panels = figures.panels(1 if scores is None else 2, size=(5.4, 3.9), on_screen=on_screen)
    values, name = params.index.to_numpy(dtype=float), str(params.index.name)
    order = np.argsort(values, kind="stable")
    _estimates(panels[0], params.iloc[order])
    figures.label(panels[0], name, "estimate", "Estimates")
    if scores is not None:
        score, error = (np.where(np.isfinite(column), column, np.nan)[order] for column in scores)
        panels[1].fill_between(values[order], score - error, score + error, color=figures.colour(0), alpha=0.2, lw=0)
        panels[1].plot(values[order], score, color=figures.colour(0), marker="." if len(values) < 20 else "")
        chosen = "" if best is None else f": best at {name} = {values[best]:.3g}"
        figures.label(panels[1], name, "held-out log-likelihood ± 1 s.e.", f"Cross-validation{chosen}")
    for panel in panels:
        panel.set_xscale("log" if values.min() > 0 and values.max() > 8 * values.min() else "linear")
        if best is not None:
            panel.axvline(values[best], color=figures.GUIDE, linestyle="--", linewidth=1)
    return drawing


def _estimates(axes: Axes, params: pd.DataFrame) -> None:
    """The largest are named. Those that never move from zero are left to the axis."""
    values, table = params.index.to_numpy(dtype=float), params.to_numpy()
    table = np.where(np.isfinite(table), table, np.nan)
    sizes = np.nan_to_num(np.abs(table)).sum(axis=0)
    ranked = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    axes.axhline(0, color=figures.GUIDE, linewidth=0.6)
    if len(ranked) > NAMED:
        axes.plot(values, table[:, ranked[NAMED:]], color=figures.GUIDE, linewidth=0.6, alpha=0.6)
    marker = "." if len(values) < 20 else ""
    entries = [
        (axes.plot(values, table[:, k], color=figures.colour(rank), marker=marker)[0], params.columns[k])
        for rank, k in enumerate(ranked[:NAMED])
    ]
    if entries:
        figures.legend(axes, entries)
