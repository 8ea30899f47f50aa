"""`Fit`: a maximum, and all that can be asked of it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from thetahat.api import summarising
from thetahat.api.inferring import Inferring
from thetahat.errors import ModelError
from thetahat.present.summary import Summary

if TYPE_CHECKING:
    from thetahat.derivation import Derivation


class Fit(Inferring):
    """The result of `thetahat.fit`."""

    def summary(self) -> Summary:
        """Text in a terminal, and a table in a notebook."""
        return Summary(summarising.contents(self))

    def derive(self) -> Derivation:
        """This model's estimator, worked out step by step."""
        from thetahat.derivation import derive_model

        seen = self.request.scheme
        if seen.right_censored or seen.left_censored or seen.upper or any(end is not None for end in seen.truncated):
            raise ModelError("Derivations are for rows that are neither censored nor truncated.")
        return derive_model(self.model)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
