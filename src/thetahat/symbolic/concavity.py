"""Proofs that a maximum, where it exists, is the highest."""

from collections.abc import Iterator
from functools import lru_cache

import sympy
from sympy import Dummy, Expr, Symbol

from thetahat.families import Link, Proof, y
from thetahat.families.links import IDENTITY
from thetahat.graph import Node
from thetahat.language import Model, Prior
from thetahat.special import textbook
from thetahat.symbolic.calculus import is_affine
from thetahat.symbolic.convert import to_graph
from thetahat.symbolic.likelihood import Observation
from thetahat.symbolic.unknowns import RESPONSE, unknowns_of

EXPONENTIAL_FAMILY = "this is a full exponential family, so the log-likelihood is concave in its natural parameters"
_AS_SEEN = Observation()


@lru_cache(maxsize=256)
def global_argument(model: Model, observation: Observation = _AS_SEEN) -> str | None:
    """Why any regular maximum of this model is the global one, as a clause; None if no argument is known."""
    if not observation.truncated:
        for proof in model.family.proofs:
            if (proof.censored or not observation.censored) and _applies(proof, model):
                return proof.why + ", and so is the log-prior" * bool(model.priors)
    if observation.censored:
        return None
    if not model.priors and not model.formulas and _is_full_exponential_family(model):
        return EXPONENTIAL_FAMILY
    if not observation.truncated and _is_concave_by_terms(model):
        return f"every term of the log-{'posterior' if model.priors else 'likelihood'} is concave"
    return None


def _applies(proof: Proof, model: Model) -> bool:
    arguments = model.likelihood.arguments
    unknown = {parameter.symbol: parameter for parameter in model.parameters.values()}
    if any(e.xreplace(arguments).has(*unknown) for e in proof.known):
        return False
    shared: list[Symbol] = []
    for expression in proof.shared:
        value = expression.xreplace(arguments)
        for symbol in value.free_symbols & unknown.keys():
            # A positive parameter may be a power of the unknown times a known factor, such as sigma = s*x.
            factor = value.as_independent(symbol, as_Add=False)[1].as_base_exp()
            simple = value == symbol or (expression.is_positive and factor[0] == symbol and factor[1].is_number)
            if not simple or unknown[symbol].formula or len(value.free_symbols & unknown.keys()) > 1:
                return False
            shared.append(symbol)
    linear = [(link, expression.xreplace(arguments)) for link, expression in proof.linear]
    if len(set(shared)) < len(shared) or any(expression.has(*shared) for _, expression in linear):
        return False
    if model.priors:
        # The prior is concave on the natural scale, which must then be the scale of the proof too.
        return not shared and all(map(_is_log_concave, model.priors)) and _all_affine(linear, model, natural=True)
    return _all_affine(linear, model, natural=True) or _all_affine(linear, model, natural=False)


def _all_affine(linear: list[tuple[Link, Expr]], model: Model, natural: bool) -> bool:
    """In the coefficients, and in plain parameters on their natural scale or on the solver's."""
    unknowns = unknowns_of(model)
    values = dict(unknowns.symbols)
    if natural:
        values |= {p.parameter.symbol: p.variable for p in unknowns.predictors if p.parameter.formula is None}
    if unknowns.probabilities:
        return True  # the log-odds are the predictors themselves
    return all(is_affine(_linked(link, expression, values), unknowns.variables) for link, expression in linear)


def _linked(link: Link, expression: Expr, values: dict[Symbol, Node]) -> Node:
    """The link of the expression, which it simply unwraps if that is the link's inverse of something."""
    eta = Dummy(real=True)
    inverse, graph = to_graph(link.inverse(eta), {eta: RESPONSE}), to_graph(expression, values)
    unwraps = graph.op == inverse.op and inverse.args == (RESPONSE,)
    return graph.args[0] if unwraps else to_graph(link.apply(expression), values)


def _is_log_concave(prior: Prior) -> bool:
    """A location family is concave in its location exactly when its density is log-concave."""
    family = prior.distribution.family
    location = [symbol for symbol, value in family.point_mass.items() if value == y]
    if any((IDENTITY, symbol) in proof.linear for proof in family.proofs for symbol in location):
        return True
    value = Dummy(positive=True) if family.support.low == 0 else Dummy(real=True)
    return _is_concave(sympy.expand_log(textbook(prior.distribution.logdensity).xreplace({y: value})), [value])


def _terms(expression: Expr, variables: list[Symbol]) -> Iterator[Expr]:
    """The additive terms, with products multiplied out only as far as their factors are constant."""
    for term in sympy.Add.make_args(expression):
        constant, rest = term.as_independent(*variables, as_Add=False)
        if rest.is_Add:
            yield from (constant * part for part in _terms(rest, variables))
        elif rest != 1:
            yield term


def _is_concave(expression: Expr, variables: list[Symbol]) -> bool:
    """Each term must be a concave function of one affine combination of the variables."""
    for term in _terms(expression, variables):
        constant, rest = term.as_independent(*variables, as_Add=False)
        inner = rest
        while not _is_linear(inner, variables):
            varying = [arg for arg in inner.args if arg.has(*variables)]
            if len(varying) != 1 or isinstance(inner, sympy.Piecewise):
                return False
            inner = varying[0]
        if isinstance(rest, sympy.Abs | sympy.log) and rest.args[0] == inner:
            curvature = constant if isinstance(rest, sympy.Abs) else -constant
        elif rest.has(sympy.Abs):
            return False
        else:
            point = Dummy(positive=True) if inner.is_positive else Dummy(real=True)
            curvature = constant * sympy.factor(rest.xreplace({inner: point}).diff(point, 2))
        if not curvature.is_nonpositive:
            return False
    return True


def _is_linear(expression: Expr, variables: list[Symbol]) -> bool:
    return bool(expression.is_polynomial(*variables)) and not any(expression.diff(v).has(*variables) for v in variables)


def _plain_logdensity(model: Model) -> Expr | None:
    """The textbook log-density, with the response's sign declared; None if it is beyond these rules."""
    family = model.family
    expression = model.likelihood.logdensity
    if sympy.count_ops(expression) > 150 or expression.has(sympy.Piecewise) or family.degenerate:
        return None
    low = family.support.low
    return textbook(expression).xreplace({y: _POSITIVE if low.is_nonnegative else y})


_POSITIVE = Dummy("y", positive=True)


def _is_concave_by_terms(model: Model) -> bool:
    """Derived rather than recorded: concave in the parameters as written, or in the formulas' predictors."""
    expression = _plain_logdensity(model)
    if expression is None or not _has_fixed_support(model) or not all(map(_is_log_concave, model.priors)):
        return False
    variables = []
    for parameter in model.parameters.values():
        variables.append(parameter.symbol if parameter.formula is None else Dummy(real=True))
        if parameter.formula is not None:
            expression = expression.xreplace({parameter.symbol: parameter.formula.link.inverse(variables[-1])})
    return _is_concave(sympy.expand_log(textbook(expression)), variables)


def _has_fixed_support(model: Model) -> bool:
    support = model.family.support.substituted(model.likelihood.arguments)
    return not sympy.Tuple(support.low, support.high).has(*(p.symbol for p in model.parameters.values()))


def _is_full_exponential_family(model: Model) -> bool:
    """Whether the log-density is Σ cⱼ(θ) Tⱼ(y) - A(θ), with as many statistics as parameters.

    A regular stationary point in θ is then stationary in the natural parameters c too, where the
    log-likelihood is concave. Truncation at known limits leaves the form as it is.
    """
    expression = _plain_logdensity(model)
    if expression is None or model.sources or not _has_fixed_support(model):
        return False
    parameters = [parameter.symbol for parameter in model.parameters.values()]
    statistics: dict[Expr, Expr] = {}
    for term in sympy.Add.make_args(sympy.expand(expression)):
        statistic, factor = term.as_independent(*parameters, as_Add=False)
        if factor.has(y, _POSITIVE):
            return False
        constant, statistic = statistic.as_independent(y, _POSITIVE, as_Add=False)
        if statistic != 1 and factor != 1:
            statistics[statistic] = statistics.get(statistic, 0) + constant * factor
    # Statistics whose coefficients are proportional count as one.
    coefficients = {sympy.factor_terms(c).as_independent(*parameters, as_Add=False)[1] for c in statistics.values()}
    return len(coefficients) == len(parameters)
