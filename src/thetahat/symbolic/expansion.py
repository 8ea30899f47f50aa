"""A row's value with its derivatives by the predictors: what a kernel computes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from thetahat.graph import ZERO, Node
from thetahat.symbolic.calculus import Derivative


@dataclass(frozen=True, eq=False)
class Expansion:
    """Each order is derived when it is first needed, since the Hessian grows with the square of the variables."""

    value: Node
    variables: tuple[Node, ...]

    @cached_property
    def gradient(self) -> tuple[Node, ...]:
        return tuple(Derivative(variable)(self.value) for variable in self.variables)

    @cached_property
    def _entries(self) -> dict[tuple[int, int], Node]:
        entries: dict[tuple[int, int], Node] = {}
        for k, by in enumerate(map(Derivative, self.variables)):
            entries |= {(j, k): by(slope) for j, slope in enumerate(self.gradient[k:], k)}
        return {pair: entries[pair] for pair in sorted(entries) if entries[pair] is not ZERO}

    @cached_property
    def pairs(self) -> tuple[tuple[int, int], ...]:
        """(j, k) with j ≥ k, of the Hessian's entries that are not always zero."""
        return tuple(self._entries)

    @cached_property
    def hessian(self) -> tuple[Node, ...]:
        return tuple(self._entries.values())

    def outputs(self, order: int) -> tuple[Node, ...]:
        return (self.value, *(self.gradient if order > 0 else ()), *(self.hessian if order > 1 else ()))


_expansion = lru_cache(maxsize=256)(Expansion)


def expansion_of(value: Node, variables: Sequence[Node]) -> Expansion:
    return _expansion(value, tuple(variables))
