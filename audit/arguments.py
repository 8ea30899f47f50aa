"""The ways in which a family's argument can be written, each as model text and as a NumPy function."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf
from typing import Any

import numpy as np
from scipy import special

from audit.distributions import Slot

Values = dict[str, Any]  # the unknowns and the columns, by name

_FUNCTIONS = {name: getattr(np, name) for name in ("exp", "log", "sin", "where", "abs", "sqrt", "pi")}
_LINKS = {
    "identity": (lambda x: x, lambda eta: eta),
    "log": (np.log, np.exp),
    "logit": (special.logit, special.expit),
    "probit": (special.ndtri, special.ndtr),
    "cloglog": (lambda p: np.log(-np.log1p(-p)), lambda eta: -np.expm1(-np.exp(eta))),
    "inverse": (lambda x: 1 / x, lambda eta: 1 / eta),
    "sqrt": (np.sqrt, np.square),
}
_TERMS = {"x": ["x"], "z": ["z"], "g": ["g[T.b]", "g[T.c]"], "g:z": ["g[T.b]:z", "g[T.c]:z"], "I(z^2)": ["I(z ** 2)"]}
_FORMULAS = ["x", "x", "z", "g", "g", "x + g", "x + z", "z + I(z^2)", "g + z + g:z", "z + offset(log(x))"]


def evaluated(text: str) -> Callable[[Values], Any]:
    """One of this package's own expressions, which Python reads as thetahat should."""
    code = compile(text.replace("^", "**"), text, "eval")
    return lambda values: eval(code, dict(_FUNCTIONS), values)


def with_terms(columns: Values) -> Values:
    """The columns, and the columns of each term under the name of its coefficient."""
    terms = {f"g[T.{level}]": (columns["g"] == level).astype(float) for level in "bc"}
    terms |= {f"{name}:z": column * columns["z"] for name, column in terms.items()}
    return columns | terms | {"I(z ** 2)": columns["z"] ** 2, "Intercept": 1.0}


@dataclass(frozen=True)
class Unknown:
    name: str  # as in `Fit.params`
    truth: float
    low: float = -inf
    high: float = inf
    scale: float = 1.0  # of a move that matters, for one without bounds


@dataclass
class Argument:
    text: str
    value: Callable[[Values], Any]
    unknowns: list[Unknown]
    feature: str
    statements: list[str] = field(default_factory=list)
    # What may change without changing the model: the "y unit", "y origin", "x unit" and "x origin".
    free_of: frozenset[str] = frozenset({"x unit", "x origin"})
    corner: str = ""  # a condition that marks the curves that the docs say are left aside


_ALL = frozenset({"y unit", "y origin", "x unit", "x origin"})


def plain(name: str, slot: Slot, truth: float) -> Argument:
    return Argument(name, lambda v: v[name], [Unknown(name, truth, slot.low, slot.high)], "plain", free_of=_ALL)


def known(truth: float) -> Argument:
    return Argument(f"{truth:.3g}", lambda _: float(f"{truth:.3g}"), [], "constant")


def bounded(name: str, slot: Slot, truth: float, rng: np.random.Generator) -> Argument:
    """The bounds often leave out the truth."""
    width = abs(truth) * 0.5 if slot.low == 0 else 2.0
    low = max(slot.low, round(truth + width * rng.uniform(-2, 0.5), 2))
    high = min(slot.high, round(low + width * rng.uniform(0.5, 3) + 0.01, 2))
    low, high = ((low, high), (low, slot.high), (slot.low, high))[rng.choice([0, 0, 1, 2])]
    if not low < high:
        return plain(name, slot, truth)
    return Argument(
        name, lambda v: v[name], [Unknown(name, truth, low, high)], "bounds", [f"{name} in ({low}, {high})"]
    )


def formula(name: str, slot: Slot, truth: float, effect: float, rng: np.random.Generator) -> Argument:
    default = "logit" if slot.high == 1 else "log" if slot.low == 0 else "identity"
    others = {"logit": ["probit", "cloglog", "log", "identity"], "log": ["identity", "inverse", "sqrt"]}
    link = str(rng.choice(others.get(default, ["log", "inverse"]))) if rng.random() < 0.2 and truth > 0 else default
    forward, inverse = _LINKS[link]
    text = str(rng.choice(_FORMULAS if link == default else _FORMULAS[:6]))
    scale = 1.0 if link in ("log", "logit", "probit", "cloglog") or slot.low == -inf else abs(forward(truth)) / 2
    columns = [column for term in text.split(" + ") for column in _TERMS.get(term, [])]
    unknowns = [Unknown(f"{name}[Intercept]", forward(truth), scale=scale)]
    for column in columns:
        size = scale / (4 if column in ("x", "I(z ** 2)") else 1.5)
        unknowns.append(Unknown(f"{name}[{column}]", effect * size * rng.normal(), scale=size))

    def value(v: Values) -> Any:
        eta = sum(v[f"{name}[{column}]"] * v[column] for column in ("Intercept", *columns))
        return inverse(eta + np.log(v["x"]) if "offset" in text else eta)

    free_of = _ALL if link == default else _ALL - {"y origin", *["y unit"] * (default == "identity")}
    if "offset" in text:
        free_of = frozenset({"x unit"})
    statement = f"{name if link == default else f'{link}({name})'} ~ {text}"
    feature = "formula" if link == default else "link"
    return Argument(name, value, unknowns, feature, [statement], free_of, f"crosses_pole({name})" * (link == "inverse"))


@dataclass(frozen=True)
class Curve:
    """It is about 1 in size once `heights`, in which it is linear, are multiplied by the argument's typical value."""

    text: str
    heights: dict[str, float]
    shapes: dict[str, float]
    free_of: str = "y unit, x unit"
    corner: str = ""


_ANY = ", ".join(sorted(_ALL))
CURVES = {
    "decay": Curve("top*exp(-k*x)", {"top": 2}, {"k": 0.4}, "y unit, x unit, x origin"),
    "decay to a level": Curve("base + top*exp(-k*x)", {"base": 0.5, "top": 2}, {"k": 0.8}, _ANY),
    "two decays": Curve("top*exp(-k*x) + base*exp(-r*x)", {"top": 3, "base": 1}, {"k": 2.5, "r": 0.2}),
    "saturation": Curve("top*x/(k + x)", {"top": 2}, {"k": 1}, corner="crosses_pole(k + x)"),
    "power": Curve("top*x^k", {"top": 1}, {"k": 0.6}),
    "growth": Curve("top/(1 + exp((mid - x)/k))", {"top": 2}, {"mid": 2.5, "k": 0.6}, "y unit, x unit, x origin"),
    "gompertz": Curve("top*exp(-lag*exp(-k*x))", {"top": 2}, {"lag": 3, "k": 0.9}),
    "dose": Curve("base + (top - base)/(1 + (x/ec)^hill)", {"base": 0.3, "top": 2}, {"ec": 2, "hill": 3}),
    "bump": Curve("base + top*exp(-((x - mid)/k)^2)", {"base": 0.5, "top": 2}, {"mid": 2.5, "k": 0.8}, _ANY),
    "wave": Curve(
        "base + top*sin(w*x + phase)", {"base": 1.5, "top": 1}, {"w": 2.5, "phase": 1}, _ANY, "too_fast(w*x)"
    ),
    "change point": Curve("where(x < cp, base, top)", {"base": 0.7, "top": 1.5}, {"cp": 2.5}, _ANY),
    "broken stick": Curve("base + top*where(x > cp, x - cp, 0)", {"base": 0.7, "top": 0.6}, {"cp": 2.2}, _ANY),
    "line": Curve("base + top*x", {"base": 0.7, "top": 0.2}, {}, _ANY),
    "ridge": Curve("base*exp(k + r*x)", {"base": 1}, {"k": 0.2, "r": 0.2}),
}


def curve(name: str, truth: float, effect: float, rng: np.random.Generator) -> Argument:
    chosen = CURVES[str(rng.choice(list(CURVES)))]
    heights = {key: truth * size * rng.uniform(0.7, 1.3) for key, size in chosen.heights.items()}
    if "base" in heights and "top" in heights:
        level = heights["base"] if "(top - base)" in chosen.text or "base, top" in chosen.text else 0
        heights["top"] = level + effect * (heights["top"] - level)
    unknowns = [Unknown(key, value, scale=abs(truth)) for key, value in heights.items()]
    unknowns += [Unknown(key, size * rng.uniform(0.6, 1.4), scale=size) for key, size in chosen.shapes.items()]
    free_of = frozenset(chosen.free_of.split(", "))
    inline = rng.random() < 0.5
    text, statements = (chosen.text, []) if inline else (name, [f"{name} = {chosen.text}"])
    return Argument(text, evaluated(chosen.text), unknowns, "curve", statements, free_of, chosen.corner)


_REWRITINGS = [
    "u^3 - 3*u",
    "u*sin(u)",
    "u^2",
    "exp(u)",
    "1/u",
    "u^3",
    "abs(u)",
    "u + v",
    "u*v",
    "u^2 - 1",
    "u/(1 + u^2)",
]


def rewritten(name: str, truth: float, rng: np.random.Generator) -> Argument:
    """A definition in terms of other parameters, which may fold, be bounded, or leave a ridge."""
    text = str(rng.choice(_REWRITINGS))
    value, grid = evaluated(text), np.linspace(-9, 9, 1000)
    at = grid[np.abs(value({"u": grid, "v": 1.0}) - truth).argmin()]
    ends = (-round(rng.uniform(0.5, 4), 1), round(rng.uniform(1, 9), 1)) if rng.random() < 0.3 else (-inf, inf)
    unknowns = [Unknown("u", at, *ends, scale=2), *[Unknown("v", 1.0)] * ("v" in text)]
    statements = [f"{name} = {text}", *[f"u in {ends}"] * (ends[0] > -inf)]
    return Argument(name, value, unknowns, "definition", statements)
