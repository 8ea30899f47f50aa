"""Combinations of exp and log that would overflow or cancel if computed as written."""

import math

import sympy
from sympy import Expr

from thetahat.graph import Node, call, exp, maximum, polynomial, where
from thetahat.special.base import Special, apply


class log1p(Special):
    @staticmethod
    def textbook(x: Expr) -> Expr:
        return sympy.log(1 + x)

    @staticmethod
    def stable(x: Node) -> Node:
        return call("log1p", x)

    @staticmethod
    def slope(x: Expr) -> Expr:
        return 1 / (1 + x)


class expm1(Special):
    @staticmethod
    def textbook(x: Expr) -> Expr:
        return sympy.exp(x) - 1

    @staticmethod
    def stable(x: Node) -> Node:
        return call("expm1", x)

    @staticmethod
    def slope(x: Expr) -> Expr:
        return sympy.exp(x)


class softplus(Special):
    @staticmethod
    def textbook(x: Expr) -> Expr:
        return sympy.log(1 + sympy.exp(x))

    @staticmethod
    def stable(x: Node) -> Node:
        return maximum(x, 0) + call("log1p", exp(-abs(x)))

    @staticmethod
    def slope(x: Expr) -> Expr:
        return logistic(x)


class logistic(Special):
    is_positive = True

    @staticmethod
    def textbook(x: Expr) -> Expr:
        return 1 / (1 + sympy.exp(-x))

    @staticmethod
    def stable(x: Node) -> Node:
        small = exp(-abs(x))
        return where(x >= 0, 1, small) / (1 + small)

    @staticmethod
    def slope(x: Expr) -> Expr:
        return logistic(x) * logistic(-x)

    @staticmethod
    def log_of(x: Node) -> Node:
        return -apply(softplus, -x)

    @staticmethod
    def complement(x: Node) -> Node:
        return apply(logistic, -x)


class logaddexp(Special):
    @staticmethod
    def textbook(a: Expr, b: Expr) -> Expr:
        return sympy.log(sympy.exp(a) + sympy.exp(b))

    @staticmethod
    def stable(a: Node, b: Node) -> Node:
        larger, smaller = where(a > b, a, b), where(a > b, b, a)
        return where(smaller > -math.inf, larger + apply(softplus, smaller - larger), larger)


class log1mexp(Special):
    """log(1 - exp(x)) for x < 0: from the log of a probability to the log of its complement."""

    @staticmethod
    def textbook(x: Expr) -> Expr:
        return sympy.log(1 - sympy.exp(x))

    @staticmethod
    def stable(x: Node) -> Node:
        return where(x > -math.log(2), call("log", -call("expm1", x)), call("log1p", -exp(x)))

    @staticmethod
    def slope(x: Expr) -> Expr:
        return sympy.exp(x) / expm1(x)


class log_gompertz(Special):
    @staticmethod
    def textbook(x: Expr) -> Expr:
        return sympy.log(1 - sympy.exp(-sympy.exp(x)))

    @staticmethod
    def stable(x: Node) -> Node:
        hazard = exp(x)
        series = x + polynomial(hazard, [0, -1 / 2, 1 / 24, 0, -1 / 2880, 0, 1 / 181440])
        return where(x < -4, series, where(x > 7, 0, apply(log1mexp, -hazard)))


class gompertz(Special):
    """The inverse of the complementary log-log link."""

    is_positive = True

    @staticmethod
    def textbook(x: Expr) -> Expr:
        return 1 - sympy.exp(-sympy.exp(x))

    @staticmethod
    def stable(x: Node) -> Node:
        return -call("expm1", -exp(x))

    @staticmethod
    def slope(x: Expr) -> Expr:
        return sympy.exp(x - sympy.exp(x))

    @staticmethod
    def log_of(x: Node) -> Node:
        return apply(log_gompertz, x)

    @staticmethod
    def complement(x: Node) -> Node:
        return exp(-exp(x))


class exp_remainder(Special):
    """What is left of exp(x) after its tangent at 0."""

    @staticmethod
    def textbook(x: Expr) -> Expr:
        return sympy.exp(x) - 1 - x

    @staticmethod
    def stable(x: Node) -> Node:
        series = x * x * polynomial(x, [1 / math.factorial(k) for k in range(2, 11)])
        return where(abs(x) < 0.1, series, call("expm1", x) - x)

    @staticmethod
    def slope(x: Expr) -> Expr:
        return expm1(x)


class log1p_ratio(Special):
    @staticmethod
    def textbook(x: Expr) -> Expr:
        return sympy.log(1 + x) / x

    @staticmethod
    def stable(x: Node) -> Node:
        series = polynomial(x, [(-1) ** k / (k + 1) for k in range(14)])
        return where(abs(x) < 0.05, series, apply(log1p, x) / x)


class expm1_ratio(Special):
    @staticmethod
    def textbook(x: Expr) -> Expr:
        return (sympy.exp(x) - 1) / x

    @staticmethod
    def stable(x: Node) -> Node:
        series = polynomial(x, [1 / math.factorial(k + 1) for k in range(11)])
        return where(abs(x) < 0.1, series, apply(expm1, x) / x)
