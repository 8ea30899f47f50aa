"""The files that `thetahat fit` can write."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from thetahat.errors import ModelError

if TYPE_CHECKING:
    from thetahat import Fit

Report = Annotated[
    str | None, Option("--report", metavar="FILE", help="Write an HTML page with the verdict, plots and derivation.")
]
Save = Annotated[str | None, Option("--save", metavar="FILE", help="Write the fit as JSON, for `thetahat predict`.")]


def check(parameters: dict[str, Any]) -> None:
    """Before the fit, which may be long. A slip must not write over the input."""
    taken = {"the data": parameters["file"], "the model": parameters["model"]}
    for option in ("save", "report"):
        if (given := parameters[option]) is None:
            continue
        path = Path(given).expanduser()
        if given == "-" or path.is_dir() or not path.parent.is_dir():
            raise ModelError(f"--{option} takes the name of a file in a folder that exists, not {given!r}.")
        for name, other in taken.items():
            if given == other or _same_file(path, other):
                raise ModelError(f"--{option} {given} would write over {name}. Choose another name.")
        taken["the saved fit"] = given


def _same_file(path: Path, other: str) -> bool:
    try:
        return path.resolve() == Path(other).expanduser().resolve() or path.samefile(Path(other).expanduser())
    except (OSError, RuntimeError):  # the other is a model's text, or no file yet
        return False


def write(fit: Fit, parameters: dict[str, Any]) -> None:
    if parameters["save"] is not None:
        fit.save(parameters["save"])
    if parameters["report"] is not None:
        fit.report(parameters["report"])
