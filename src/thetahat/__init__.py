"""Maximum likelihood that shows its work.

>>> import thetahat
>>> thetahat.fit("y ~ Poisson(rate)", [2, 0, 3, 1, 4]).params.round(6).to_dict()
{'rate': 2.0}
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from thetahat.errors import ConvergenceError, DataError, ModelError, NoMaximumError, NotIdentifiedError, ThetahatError

if TYPE_CHECKING:
    from thetahat.api.fitting import fit
    from thetahat.api.result import Fit
    from thetahat.certify import Certificate
    from thetahat.data import read
    from thetahat.derivation import Derivation, derive

# Imported when first used, so that `thetahat --help` waits for neither SymPy nor pandas.
_HOMES = {
    "Certificate": "certify",
    "Derivation": "derivation",
    "Fit": "api.result",
    "derive": "derivation",
    "fit": "api.fitting",
    "read": "data",
}

__all__ = [
    "Certificate",
    "ConvergenceError",
    "DataError",
    "Derivation",
    "Fit",
    "ModelError",
    "NoMaximumError",
    "NotIdentifiedError",
    "ThetahatError",
    "derive",
    "fit",
    "read",
]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
