"""P(y) = zero·[y = 0] + (1 - zero)·Poisson(y; rate)."""

from thetahat.families.catalog import poisson
from thetahat.families.mixture import zero_inflated

FAMILY = zero_inflated("ZeroInflatedPoisson", poisson.FAMILY)
