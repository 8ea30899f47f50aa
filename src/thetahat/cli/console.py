"""Errors on standard error, and strict JSON on standard output."""

import json
import math
import sys
from collections.abc import Mapping
from typing import Any


def complain(kind: str, message: str) -> None:
    from thetahat.present.numbers import printable

    print(f"{kind}: {printable(message)}", file=sys.stderr)


def _strict(value: Any) -> Any:
    """JSON has no NaN or infinity: the first becomes null, and the second the text that `float` reads back."""
    if isinstance(value, Mapping):
        return {str(key): _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


def print_json(value: Any) -> None:
    print(json.dumps(_strict(value), indent=2, allow_nan=False, ensure_ascii=False))
