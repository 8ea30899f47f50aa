"""A row's value with its derivatives by the predictors: what a kernel computes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from thetahat.graph import Node
from thetahat.symbolic.calculus import gradient_and_hessian


@dataclass(frozen=True, eq=False)
class Expansion:
    value: Node
    gradient: tuple[Node, ...]
    pairs: tuple[tuple[int, int], ...]  # (j, k) with j ≥ k, of the Hessian's entries that are not always zero
    hessian: tuple[Node, ...]

    def outputs(self, order: int) -> tuple[Node, ...]:
        return (self.value, *self.gradient * (order > 0), *self.hessian * (order > 1))


@lru_cache(maxsize=256)
def _expansion(value: Node, variables: tuple[Node, ...]) -> Expansion:
    gradient, hessian = gradient_and_hessian(value, variables)
    return Expansion(value, tuple(gradient), tuple(hessian), tuple(hessian.values()))


def expansion_of(value: Node, variables: Sequence[Node]) -> Expansion:
    return _expansion(value, tuple(variables))
