"""How often 95% intervals miss the truth, on each side, in small samples.

python benchmarks/interval_coverage.py [--replicates N] [CASE ...]
"""

import argparse
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

import thetahat

X = np.linspace(-1, 1, 10)


@dataclass(frozen=True)
class Case:
    title: str
    model: str
    draw: Callable[[np.random.Generator], Any]
    asked: str | float  # an expression, or the probability of a quantile
    truth: float
    options: dict[str, Any] = field(default_factory=dict)


def censored_lives(rng: np.random.Generator) -> dict[str, Any]:
    """The limits have half the hazard of the lives, so a third of the rows are censored on average."""
    lives, limits = rng.weibull(2, 30), math.sqrt(2) * rng.weibull(2, 30)
    return {"y": np.minimum(lives, limits), "running": limits < lives}


CASES = {
    "gamma": Case("Gamma shape, N = 10", "y ~ Gamma(shape, rate)", lambda rng: rng.gamma(2, size=10), "shape", 2),
    "weibull": Case("Weibull shape, N = 10", "y ~ Weibull(shape, scale)", lambda rng: rng.weibull(2, 10), "shape", 2),
    "slope": Case("Normal slope, N = 10", "y ~ x", lambda rng: {"x": X, "y": X + rng.normal(size=10)}, "mu[x]", 1),
    "gamma-slope": Case(
        "Gamma slope, N = 10",
        "y ~ Gamma(shape, mean); mean ~ x",
        lambda rng: {"x": X, "y": np.exp(X) * rng.gamma(2, size=10)},
        "mean[x]",
        1,
    ),
    "b10": Case(
        "Weibull B10, N = 30, a third censored",
        "y ~ Weibull(shape, scale)",
        censored_lives,
        0.1,
        math.sqrt(-math.log(0.9)),
        {"right_censored": "running"},
    ),
}
METHODS = {"default": None, "profile": "profile", "wald": "wald"}


def misses(case: Case, replicates: int) -> Counter[tuple[str, str]]:
    """Counts by method and side. No replicate is left out: an error stops the study."""
    rng, counts = np.random.default_rng(1), Counter[tuple[str, str]]()
    for _ in range(replicates):
        fit = thetahat.fit(case.model, case.draw(rng), **case.options)
        ask = partial(fit.estimate if isinstance(case.asked, str) else fit.quantile, case.asked)
        for label, method in METHODS.items():
            found = ask(method=method)
            counts[label, "above"] += not found.low <= case.truth
            counts[label, "below"] += not found.high >= case.truth
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}; by default all")
    parser.add_argument("--replicates", type=int, default=5000)
    arguments = parser.parse_args()
    count = arguments.replicates
    print(f"% of {count:,} intervals wholly above / wholly below the truth.")
    print(f"The Monte Carlo standard error of a rate of 2.5% is {100 * math.sqrt(0.025 * 0.975 / count):.2f}.\n")
    print(f"| Case | {' | '.join(METHODS)} |\n|---|{'---|' * len(METHODS)}")
    for name in arguments.cases or CASES:
        counts = misses(CASES[name], count)
        cells = (" / ".join(f"{100 * counts[m, side] / count:.1f}" for side in ("above", "below")) for m in METHODS)
        print(f"| {CASES[name].title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
