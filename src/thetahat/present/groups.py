"""The fits of many groups as one table."""

import textwrap
from collections.abc import Sequence
from html import escape

import pandas as pd
from rich.cells import cell_len

from thetahat.present.numbers import count, number, on_the_point, printable
from thetahat.present.summary import STYLE, WIDTH


def groups_text(statements: Sequence[str], frame: pd.DataFrame, dropped: int, most: int | None) -> str:
    """Of the frame that `Groups.to_frame` gives, as far as the first `most` groups."""
    by = list(frame.columns[:-5])
    first = ~frame.duplicated(by)
    tally = ", ".join(f"{many:,} {status}" for status, many in frame["status"][first].value_counts().items())
    about = f"{count(first.sum(), 'group')} by {' and '.join(by)}: {tally}."
    if dropped:
        about += f" {count(dropped, 'row')} left out for a missing label."
    failed = frame["status"].str.endswith("Error")
    shown = frame[(first | ~failed) & (first.cumsum() <= (most or len(frame)))]
    blocks = ["\n".join(map(printable, statements)), _wrapped(about), _table(shown, by, first, failed)]
    if most and first.sum() > most:
        blocks[-1] += f"\n... and {count(first.sum() - most, 'more group')}, in summary() and to_frame()."
    notable = frame[first & (failed | (frame["status"] == "boundary"))][:most]
    for *labels, reason in notable[[*by, "reason"]].itertuples(index=False):
        group = ", ".join(f"{name} = {label}" for name, label in zip(by, labels, strict=True))
        blocks.append(_wrapped(f"{group}: {reason}"))
    return "\n\n".join(blocks)


def groups_html(text: str) -> str:
    return f'<style>{STYLE}</style><div class="thetahat"><pre>{escape(text)}</pre></div>'


def _wrapped(text: str) -> str:
    return textwrap.fill(printable(text), WIDTH, break_long_words=False, break_on_hyphens=False)


def _table(shown: pd.DataFrame, by: list[str], first: "pd.Series[bool]", failed: "pd.Series[bool]") -> str:
    def texts(name: str, kept: "pd.Series[bool]") -> list[str]:
        cells = [name, *(str(cell) * keep for cell, keep in zip(shown[name], kept[shown.index], strict=True))]
        cells = [printable(cell).replace("\n", "\\n") for cell in cells]
        width = max(map(cell_len, cells))
        return [cell + " " * (width - cell_len(cell)) for cell in cells]

    def numbers(name: str, digits: int) -> list[str]:
        cells = [name, *on_the_point([number(value, digits) for value in shown[name]])]
        width = max(map(len, cells))
        return [cell.rjust(width) for cell in cells]

    columns = [*(texts(name, first) for name in by), texts("parameter", ~failed)]
    columns += [numbers("estimate", 6), numbers("se", 4), texts("status", first)]
    head, *body = map("  ".join, zip(*columns, strict=True))
    rule = "─" * cell_len(head)
    return "\n".join(line.rstrip() for line in (head, rule, *body, rule))
