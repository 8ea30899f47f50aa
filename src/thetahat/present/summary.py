"""A fit on one screen: text for a terminal, and HTML for a notebook."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape

from rich.cells import cell_len

from thetahat.certify import Certificate
from thetahat.present.numbers import on_the_point, printable

WIDTH = 88


@dataclass(frozen=True)
class Contents:
    statements: Sequence[str]
    about_data: Sequence[str]  # sentences
    names: Sequence[str]
    columns: Mapping[str, Sequence[str]]  # formatted numbers, by heading
    statistics: Mapping[str, str]
    certificate: Certificate
    notes: Sequence[str]  # sentences


class Summary(str):
    """The text itself, which also shows as a table in a notebook."""

    contents: Contents

    def __new__(cls, contents: Contents) -> "Summary":
        summary = super().__new__(cls, _text(contents))
        summary.contents = contents
        return summary

    def __getnewargs__(self) -> tuple[Contents]:  # type: ignore[override]
        return (self.contents,)

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return f'<style>{STYLE}</style><div class="thetahat">{html(self.contents)}</div>'


def _wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(
        printable(text), WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def _table(contents: Contents) -> list[str]:
    names = [printable(name).replace("\n", "\\n") for name in contents.names]
    width = max(map(cell_len, names), default=0)
    lines = [name + " " * (width - cell_len(name)) for name in ["", *names]]
    for heading, cells in contents.columns.items():
        column = [heading, *on_the_point(cells)]
        widest = max(map(len, column))
        lines = [f"{line}  {cell:>{widest}}" for line, cell in zip(lines, column, strict=True)]
    rule = "─" * cell_len(lines[0])
    return [lines[0], rule, *(line.rstrip() for line in lines[1:]), rule]


def _text(contents: Contents) -> str:
    certificate = contents.certificate
    blocks = [
        [_wrapped(statement, "    ") for statement in contents.statements],
        [_wrapped(" ".join(contents.about_data))],
        [*_table(contents), "   ".join(f"{label} {value}" for label, value in contents.statistics.items())],
        [_wrapped(f"{certificate.status.capitalize()} maximum. {certificate.reason}")],
        [_wrapped(note) for note in contents.notes],
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block)


STYLE = """
.thetahat { max-width: 52em; line-height: 1.45 }
.thetahat pre { white-space: pre-wrap; overflow-wrap: anywhere; font-size: 1.05em }
.thetahat .scroll { overflow-x: auto }
.thetahat table { border-collapse: collapse; margin: .8em 0; font-variant-numeric: tabular-nums }
.thetahat th, .thetahat td { padding: .2em .7em; text-align: right; white-space: nowrap }
.thetahat th:first-child { text-align: left }
.thetahat tbody th { font-weight: normal; font-family: monospace }
.thetahat thead tr, .thetahat tbody { border-bottom: 1px solid #8888 }
.thetahat .note { opacity: .75; font-size: .92em; margin: .3em 0 }
"""


def html(contents: Contents, verdict: bool = True) -> str:
    """For an element of class "thetahat". A page that leads with the verdict leaves it out here."""
    head = "".join(f'<th scope="col">{escape(heading)}</th>' for heading in ["", *contents.columns])
    rows = "".join(
        f'<tr><th scope="row">{escape(name)}</th>{"".join(f"<td>{escape(cell)}</td>" for cell in cells)}</tr>'
        for name, *cells in zip(contents.names, *contents.columns.values(), strict=True)
    )
    statistics = " &emsp; ".join(
        f"{escape(label)}&nbsp;{escape(value)}" for label, value in contents.statistics.items()
    )
    certificate, statements = contents.certificate, "\n".join(contents.statements)
    return (
        f"<pre>{escape(statements)}</pre><p>{escape(' '.join(contents.about_data))}</p>"
        f'<div class="scroll"><table><thead><tr>{head}</tr></thead><tbody>{rows}</tbody></table></div>'
        f"<p>{statistics}</p>"
        + f"<p><b>{certificate.status.capitalize()} maximum.</b> {escape(certificate.reason)}</p>" * verdict
        + "".join(f'<p class="note">{escape(note)}</p>' for note in contents.notes)
    )
