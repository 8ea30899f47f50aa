"""Each family's counterpart in SciPy, and how to draw parameters for it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import stats


def size(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


class ZeroInflated:
    def __init__(self, counts, zero):
        self.counts, self.zero = counts, zero

    def logpmf(self, y):
        with np.errstate(divide="ignore"):
            return np.log(self.zero * (y == 0) + (1 - self.zero) * self.counts.pmf(y))

    def cdf(self, y):
        return self.zero * (y >= 0) + (1 - self.zero) * self.counts.cdf(y)

    def sf(self, y):
        return self.zero * (y < 0) + (1 - self.zero) * self.counts.sf(y)

    def ppf(self, q):
        return self.counts.ppf(np.maximum((q - self.zero) / (1 - self.zero), 1e-300))

    def mean(self):
        return (1 - self.zero) * self.counts.mean()

    def rvs(self, size, random_state):
        return self.counts.rvs(size, random_state=random_state) * (random_state.random(size) > self.zero)


@dataclass
class Counterpart:
    call: str
    frozen: Callable  # from the parameters, in the order of the call
    draw: Callable  # (rng, unit) -> parameters
    fit: Callable | None = None  # SciPy's own fit: data -> frozen distribution

    @property
    def names(self):
        return [name for name in self.call.partition("(")[2].rstrip(")").split(", ") if not name.isdigit()]

    def loglik(self, frozen, y):
        with np.errstate(all="ignore"):
            return float((frozen.logpmf if hasattr(frozen, "logpmf") else frozen.logpdf)(y).sum())


def fitted(distribution, **held):
    return lambda y: distribution(*distribution.fit(y, **held))


def location_scale(call, distribution):
    return Counterpart(call, distribution, lambda r, u: (u * r.normal(0, 5), u * size(r, 0.3, 3)), fitted(distribution))


def shape_scale(call, distribution, low=0.3, high=30):
    return Counterpart(
        call,
        lambda shape, scale: distribution(shape, scale=scale),
        lambda r, u: (size(r, low, high), u * size(r, 0.3, 3)),
        fitted(distribution, floc=0),
    )


def negative_binomial(mean, size):
    return stats.nbinom(size, size / (size + mean))


COUNTERPARTS = [
    Counterpart("Bernoulli(p)", stats.bernoulli, lambda r, u: (r.uniform(0.02, 0.98),)),
    Counterpart("Binomial(12, p)", lambda p: stats.binom(12, p), lambda r, u: (r.uniform(0.02, 0.98),)),
    Counterpart("Poisson(rate)", stats.poisson, lambda r, u: (size(r, 0.2, 1e4),)),
    Counterpart("NegativeBinomial(mean, size)", negative_binomial, lambda r, u: (size(r, 1, 500), size(r, 0.3, 50))),
    Counterpart("Geometric(p)", lambda p: stats.geom(p, loc=-1), lambda r, u: (r.uniform(0.01, 0.9),)),
    Counterpart(
        "BetaBinomial(12, a, b)",
        lambda a, b: stats.betabinom(12, a, b),
        lambda r, u: (size(r, 0.5, 20), size(r, 0.5, 20)),
    ),
    Counterpart(
        "ZeroInflatedPoisson(rate, zero)",
        lambda rate, zero: ZeroInflated(stats.poisson(rate), zero),
        lambda r, u: (size(r, 1, 30), r.uniform(0.02, 0.6)),
    ),
    Counterpart(
        "ZeroInflatedNegativeBinomial(mean, size, zero)",
        lambda mean, size, zero: ZeroInflated(negative_binomial(mean, size), zero),
        lambda r, u: (size(r, 2, 50), size(r, 0.7, 20), r.uniform(0.02, 0.6)),
    ),
    location_scale("Normal(mu, sigma)", stats.norm),
    location_scale("Cauchy(mu, sigma)", stats.cauchy),
    location_scale("Laplace(mu, b)", stats.laplace),
    location_scale("Logistic(mu, s)", stats.logistic),
    location_scale("Gumbel(mu, sigma)", stats.gumbel_r),
    shape_scale("Gamma(shape, scale)", stats.gamma, 0.1, 1000),
    shape_scale("Weibull(shape, scale)", stats.weibull_min),
    shape_scale("LogLogistic(shape, scale)", stats.fisk, 0.6),
    shape_scale("Pareto(alpha, xmin)", stats.pareto),
    Counterpart(
        "LogNormal(mu, sigma)",
        lambda mu, sigma: stats.lognorm(sigma, scale=np.exp(mu)),
        lambda r, u: (np.log(u) + r.normal(), size(r, 0.05, 3)),
        fitted(stats.lognorm, floc=0),
    ),
    Counterpart(
        "StudentT(df, mu, sigma)",
        stats.t,
        lambda r, u: (size(r, 1.2, 50), u * r.normal(0, 5), u * size(r, 0.3, 3)),
        fitted(stats.t),
    ),
    Counterpart(
        "Uniform(low, high)",
        lambda low, high: stats.uniform(low, high - low),
        lambda r, u: tuple(u * np.sort(r.normal(0, 5, 2))),
        fitted(stats.uniform),
    ),
    Counterpart(
        "Exponential(rate)",
        lambda rate: stats.expon(scale=1 / rate),
        lambda r, u: (size(r, 0.3, 3) / u,),
        fitted(stats.expon, floc=0),
    ),
    Counterpart(
        "Beta(a, b)",
        stats.beta,
        lambda r, u: (size(r, 0.3, 300), size(r, 0.5, 300)),
        fitted(stats.beta, floc=0, fscale=1),
    ),
    Counterpart(
        "InverseGaussian(mean, shape)",
        lambda mean, shape: stats.invgauss(mean / shape, scale=shape),
        lambda r, u: (u * size(r, 0.3, 3), u * size(r, 0.3, 30)),
        fitted(stats.invgauss, floc=0),
    ),
    Counterpart(
        "Rayleigh(sigma)",
        lambda sigma: stats.rayleigh(scale=sigma),
        lambda r, u: (u * size(r, 0.3, 3),),
        fitted(stats.rayleigh, floc=0),
    ),
    Counterpart(
        "GEV(mu, sigma, xi)",
        lambda mu, sigma, xi: stats.genextreme(-xi, mu, sigma),
        lambda r, u: (u * r.normal(0, 5), u * size(r, 0.3, 3), r.uniform(-0.4, 0.7)),
        fitted(stats.genextreme),
    ),
    Counterpart(
        "GPD(sigma, xi)",
        lambda sigma, xi: stats.genpareto(xi, scale=sigma),
        lambda r, u: (u * size(r, 0.3, 3), r.uniform(-0.4, 0.9)),
        fitted(stats.genpareto, floc=0),
    ),
    Counterpart(
        "VonMises(mu, kappa)",
        lambda mu, kappa: stats.vonmises(kappa, mu),
        lambda r, u: (r.uniform(-np.pi, np.pi), size(r, 0.3, 1000)),
        fitted(stats.vonmises, fscale=1),
    ),
]
BY_NAME = {counterpart.call.partition("(")[0]: counterpart for counterpart in COUNTERPARTS}
