"""Marks for functions of an objective that read its rows, so that they also work where the rows are elsewhere.

For rows in memory a mark changes nothing. Otherwise the function's other arguments and its result may be pickled.
"""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from thetahat.objective.objective import Objective

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Reader = Callable[Concatenate[Objective, Arguments], Result]


def on_a_sample(function: Reader[Arguments, Result]) -> Reader[Arguments, Result]:
    """For a question that a large sample answers well enough."""

    @wraps(function)
    def marked(objective: Objective, /, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        return objective.stand_in().run(partial(_unmarked, marked, keywords), *arguments)

    return marked


def beside_the_rows(function: Reader[Arguments, Result]) -> Reader[Arguments, Result]:
    """For work that goes to the rows if they are all in one place, and else has to get by with their sums."""

    @wraps(function)
    def marked(objective: Objective, /, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        return objective.run(partial(_unmarked, marked, keywords), *arguments)

    return marked


def _unmarked(marked: Callable[..., Result], keywords: dict[str, Any], *arguments: Any) -> Result:
    """Pickle finds a function by its name, which belongs to the marked one."""
    result: Result = vars(marked)["__wrapped__"](*arguments, **keywords)
    return result
