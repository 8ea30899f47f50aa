"""The log-likelihood, its score and its information, summed over rows."""

from thetahat.objective.layout import Layout
from thetahat.objective.objective import Objective
from thetahat.objective.rows import Rows, Sums
from thetahat.objective.scheme import Scheme

__all__ = ["Layout", "Objective", "Rows", "Scheme", "Sums"]
