"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from thetahat.errors import ModelError


def _text(name: str, metavar: str, help: str) -> Any:
    return Option(name, metavar=metavar, help=help, show_default=False)


Model = Annotated[str, Argument(metavar="MODEL", help="The model's text, or a file that holds it.")]
File = Annotated[
    str, Argument(metavar="FILE", help="CSV, TSV, Excel or Parquet (a file, folder or glob); - for standard input.")
]
Json = Annotated[bool, Option("--json", help='Print strict JSON: NaN is null, and infinity is "inf".')]

Family = Annotated[str | None, _text("--family", "NAME", 'For the short form "y ~ x", such as Poisson.')]
Weights = Annotated[str | None, _text("--weights", "COLUMN", "Frequencies of the rows.")]
Start = Annotated[list[str] | None, _text("--start", "NAME=VALUE", "A value to try first. May be repeated.")]
Fixed = Annotated[list[str] | None, _text("--fixed", "NAME=VALUE", "A known value. May be repeated.")]
RightCensored = Annotated[
    str | None, _text("--right-censored", "CONDITION", 'Rows whose value is a lower limit, such as "status == 0".')
]
LeftCensored = Annotated[str | None, _text("--left-censored", "CONDITION", "Rows whose value is an upper limit.")]
Upper = Annotated[str | None, _text("--upper", "COLUMN", "Each row is the interval from the response to this.")]
Truncated = Annotated[
    str | None, _text("--truncated", "LOW,HIGH", 'Limits of what could be seen: numbers or columns, such as "entry,".')
]
Firth = Annotated[bool, Option("--firth", help="Firth's bias-reduced estimate, finite under separation.")]
Seed = Annotated[int, Option("--seed", metavar="N", help="For random starts and resampling.")]

Sep = Annotated[str | None, _text("--sep", "CHAR", "The file's delimiter, or tab or space.")]
Decimal = Annotated[str | None, _text("--decimal", "CHAR", "The file's decimal mark.")]
Encoding = Annotated[str | None, _text("--encoding", "NAME", "The file's text encoding.")]
Sheet = Annotated[str | None, _text("--sheet", "NAME", "The workbook's sheet, by name or number.")]
Header = Annotated[int | None, _text("--header", "LINE", "The line of the column names, from 1; 0 for none.")]


def model_text(argument: str) -> str:
    """Every model has a ~ after its response, so anything else is a path."""
    if "~" in argument[1:]:
        try:
            if not Path(argument).is_file():
                return argument
        except OSError:  # too long to be a path
            return argument
    try:
        return Path(argument).expanduser().read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError):
        raise ModelError(
            f"{argument!r} is neither a model nor a UTF-8 file that holds one. "
            'Put the model in quotes, as in "y ~ Normal(mu, sigma)".'
        ) from None


def assignments(option: str, items: list[str] | None) -> dict[str, float]:
    values = {}
    for item in items or ():
        name, _, value = item.rpartition("=")
        try:
            values[name.strip()] = float(value if name and name.strip() not in values else "")
        except ValueError:
            raise ModelError(f"{option} takes NAME=NUMBER, once for each name, not {item!r}.") from None
    return values


def limits(text: str | None) -> tuple[float | str | None, ...] | None:
    if text is None:
        return None
    if text.count(",") != 1:
        raise ModelError(f'--truncated takes LOW,HIGH with one comma, such as "0," or "entry,100", not {text!r}.')
    return tuple(_limit(end.strip()) for end in text.split(","))


def _limit(text: str) -> float | str | None:
    try:
        return float(text)
    except ValueError:
        return None if text.lower() in ("", "none") else text


def fit_options(parameters: dict[str, Any]) -> dict[str, Any]:
    """The keywords of `thetahat.fit`, from those of a command's parsed parameters that it has."""
    plain = ("family", "weights", "right_censored", "left_censored", "upper", "firth", "seed")
    options = {name: parameters[name] for name in plain if name in parameters}
    options |= {name: assignments(f"--{name}", parameters[name]) for name in ("start", "fixed") if name in parameters}
    return options | ({"truncated": limits(parameters["truncated"])} if "truncated" in parameters else {})


def data_file(parameters: dict[str, Any]) -> object:
    """The FILE argument, with the options for reading it."""
    from thetahat.data import read

    return read(
        parameters["file"], **{name: parameters[name] for name in ("sep", "decimal", "encoding", "sheet", "header")}
    )
