"""What a Fit's summary says."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from thetahat.api.penalties import prior_notes
from thetahat.language.spelling import listing
from thetahat.present.numbers import digits_for, number
from thetahat.present.summary import Contents

if TYPE_CHECKING:
    from thetahat.api.result import Fit


def contents(fit: Fit) -> Contents:
    model, estimates, errors = fit.model, fit.params.tolist(), fit.se.tolist()
    digits = list(map(digits_for, estimates, errors))
    columns = {
        "estimate": list(map(number, estimates, digits)),
        "std. error": [number(error, 3) for error in errors],
    }
    statistics = {"log-likelihood": fit.loglik, "AIC": fit.aic, "BIC": fit.bic}
    if model.priors:
        statistics = {"log-posterior": fit.logposterior} | statistics
    known = [f"{name} = {value:g} (fixed)" for name, value in fit.fixed.items()]
    return Contents(
        statements=[*model.statements, *known],
        about_data=fit.provenance.sentences,
        names=fit.params.index.tolist(),
        columns=columns,
        statistics={label: f"{round(value, 2) + 0.0:.2f}" for label, value in statistics.items()},
        certificate=fit.certificate,
        notes=list(_notes(fit)),
    )


def _notes(fit: Fit) -> Iterator[str]:
    reasons = fit.solution.no_error
    for reason in dict.fromkeys(reasons.values()):
        yield f"No standard error for {listing(name for name in reasons if reasons[name] == reason)}: {reason}."
    if fit.solution.exact and fit.se.notna().any():
        yield f"The other errors take {listing(fit.solution.exact)} as known."
    if fit.model.priors:
        yield from prior_notes(fit, has_errors=bool(fit.se.notna().any()))
