"""Statements that several families share."""

from sympy import Expr

from thetahat.families.family import Proof
from thetahat.families.links import CLOGLOG, IDENTITY, LOG, LOGIT, PROBIT, Link


def location_scale(location: Expr, spread: Expr, link: Link = IDENTITY) -> tuple[Proof, ...]:
    """A log-concave density of (y - location)/spread. Its interval probabilities are log-concave too (Prékopa)."""
    why = "the density is log-concave, so the log-likelihood is concave in location/scale and 1/scale"
    return (Proof(why, ((link, location),), (spread,), censored=True),)


def concave_on(parameter: Expr, *links: Link, censored: bool = False) -> tuple[Proof, ...]:
    why = "the log-likelihood is concave on the {} scale"
    return tuple(
        Proof(why.format("natural" if link is IDENTITY else link.name), ((link, parameter),), censored=censored)
        for link in links
    )


def binary(p: Expr) -> tuple[Proof, ...]:
    """log p and log(1 - p) are both concave on each of these scales."""
    return concave_on(p, LOGIT, PROBIT, CLOGLOG, LOG, IDENTITY)
