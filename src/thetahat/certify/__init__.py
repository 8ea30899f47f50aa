"""Saying what kind of maximum was found, or why there is none."""

from thetahat.certify.solution import Certificate, Solution
from thetahat.certify.verdict import solve

__all__ = ["Certificate", "Solution", "solve"]
