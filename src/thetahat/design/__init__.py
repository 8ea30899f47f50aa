"""From a formula's terms and a table to blocks of columns."""

from thetahat.design.basis import Basis
from thetahat.design.encoding import Encoding, encode
from thetahat.design.matrix import Indicators, Matrix
from thetahat.design.terms import INTERCEPT

__all__ = ["INTERCEPT", "Basis", "Encoding", "Indicators", "Matrix", "encode"]
