"""How far a Wald interval's ends are from those of r*, judged for each estimate from a few passes over the rows."""

import numpy as np

from thetahat.arrays import Floats
from thetahat.certify import Solution
from thetahat.objective import Objective

_PROBES = 6


class Quadratic:
    """The change in the Hessian, for a move of one standard error in every independent direction at once.

    Along an estimate's own direction, it shows the third derivatives that skew that estimate's profile: a rare
    level's stand out, however many other rows there are. Along the move, it shows those that bias the estimate.
    """

    def __init__(self, solution: Solution, objective: Objective) -> None:
        root = solution.root
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (_PROBES, root.shape[1]))
        signs[1::2] = signs[::2] * np.resize([1, -1], root.shape[1])  # neighbours cannot cancel in both of a pair
        self._root, self._moves = root, signs @ root.T
        with np.errstate(all="ignore"):
            changes = (sums.hessian - solution.hessian for sums in objective.at_several(solution.point + self._moves))
            self._changes = [np.where(solution.regular & solution.regular[:, None], c, 0) for c in changes]

    def discrepancies(self, roots: Floats, bends: Floats | float) -> Floats:
        """In standard errors, at the 95% level; NaN or large where the likelihood is far from quadratic.

        Each row of `roots` is an estimate's slopes times the covariance's root. `bends` are the estimates' own
        second derivatives along their directions, over their standard errors.
        """
        with np.errstate(all="ignore"):
            directions = self._root @ (roots / np.hypot.reduce(roots, axis=1, initial=0, keepdims=True)).T
            skews = [((change @ directions) * directions).sum(axis=0) for change in self._changes]
            biases = [(change @ move) @ directions for change, move in zip(self._changes, self._moves, strict=True)]
            skew, bias = np.sqrt(np.mean(np.square(skews), axis=0)), np.abs(np.mean(biases, axis=0))
            return np.asarray(0.64 * skew + 0.5 * bias + 1.92 * np.abs(bends))  # z²/6, 1/2 and z²/2
