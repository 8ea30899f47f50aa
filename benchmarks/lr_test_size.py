"""How often a 5% `lr_test` rejects a true null in small samples, beside the plain chi-squared test.

python benchmarks/lr_test_size.py [--replicates N] [CASE ...]
"""

import argparse
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import stats

import thetahat

Draw = Callable[[np.random.Generator], dict[str, Any]]
X = np.linspace(0, 4, 10)


@dataclass(frozen=True)
class Case:
    title: str
    small: str
    large: str
    draw: Draw
    options: dict[str, Any] = field(default_factory=dict)


def groups(family: str, size: int, draw: Draw, note: str = "", **options: Any) -> Case:
    """Four groups of `size` that do not differ."""
    labels = np.repeat(list("abcd"), size)
    title = f"{family}, four groups of {size}{note}"
    return Case(title, "y ~ 1", "y ~ g", lambda rng: {"g": labels, **draw(rng)}, {"family": family, **options})


def censored_lives(rng: np.random.Generator) -> dict[str, Any]:
    """The limits have a third of the hazard of the lives, so a quarter of the rows are censored on average."""
    lives, limits = rng.weibull(2, 20), math.sqrt(3) * rng.weibull(2, 20)
    return {"y": np.minimum(lives, limits), "running": limits < lives}


def inspected_lives(rng: np.random.Generator) -> dict[str, Any]:
    before = np.floor(10 * rng.weibull(2, 20)) / 10
    return {"y": before, "after": before + 0.1}


CASES = {
    "normal": groups("Normal", 3, lambda rng: {"y": rng.normal(size=12)}),
    "gamma": groups("Gamma", 3, lambda rng: {"y": rng.gamma(2, size=12)}),
    "weibull": groups("Weibull", 3, lambda rng: {"y": rng.weibull(2, 12)}),
    "lognormal": groups("LogNormal", 3, lambda rng: {"y": rng.lognormal(size=12)}),
    "beta": groups("Beta", 3, lambda rng: {"y": rng.beta(2, 4, 12)}),
    "poisson": groups("Poisson", 3, lambda rng: {"y": rng.poisson(3, 12)}),
    "bernoulli": groups("Bernoulli", 10, lambda rng: {"y": rng.integers(2, size=40)}),
    "censored": groups("Weibull", 5, censored_lives, ", a quarter censored", right_censored="running"),
    "intervals": groups("Weibull", 5, inspected_lives, ", interval data", upper="after"),
    "curve": Case(
        "A decay, against one with a baseline and a drift, N = 10",
        "y ~ Normal(a*exp(-k*x), sigma)",
        "y ~ Normal(a*exp(-k*x) + b + c*x, sigma)",
        lambda rng: {"x": X, "y": 10 * np.exp(-X) + 0.2 * rng.normal(size=10)},
    ),
    "exponential": Case(
        "Exponential in Gamma, N = 8",
        "y ~ Exponential(rate)",
        "y ~ Gamma(shape, rate)",
        lambda rng: {"y": rng.exponential(size=8)},
    ),
}


def study(case: Case, replicates: int) -> tuple[Counter[str], Counter[str]]:
    """Rejections by test, and uses by method. A sample with no maximum has no test; any other error stops the study."""
    rng, rejected, methods = np.random.default_rng(1), Counter[str](), Counter[str]()
    for _ in range(replicates):
        data = case.draw(rng)
        try:
            small, large = (thetahat.fit(model, data, **case.options) for model in (case.small, case.large))
        except thetahat.NoMaximumError:
            continue
        test = thetahat.lr_test(small, large)
        rejected["lr_test"] += test.p_value < 0.05
        rejected["chi-squared"] += stats.chi2.sf(test.statistic, test.df) < 0.05
        methods[test.method] += 1
    return rejected, methods


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}; by default all")
    parser.add_argument("--replicates", type=int, default=2000)
    arguments = parser.parse_args()
    error = 100 * math.sqrt(0.05 * 0.95 / arguments.replicates)
    print(f"% of true nulls rejected at 5%. The Monte Carlo standard error of a rate of 5% is {error:.2f}.\n")
    print("| Case | Samples | lr_test | Plain chi-squared | Methods |\n|---|---|---|---|---|")
    for name in arguments.cases or CASES:
        rejected, methods = study(CASES[name], arguments.replicates)
        rates = " | ".join(f"{100 * rejected[test] / methods.total():.1f}" for test in ("lr_test", "chi-squared"))
        used = ", ".join(f"{method} {count:,}" for method, count in methods.most_common())
        print(f"| {CASES[name].title} | {methods.total():,} | {rates} | {used} |", flush=True)


if __name__ == "__main__":
    main()
