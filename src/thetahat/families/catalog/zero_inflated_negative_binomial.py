"""P(y) = zero·[y = 0] + (1 - zero)·NegativeBinomial(y; mean, size)."""

from thetahat.families.catalog import negative_binomial
from thetahat.families.mixture import zero_inflated

FAMILY = zero_inflated("ZeroInflatedNegativeBinomial", negative_binomial.FAMILY)
