"""f(y) = exp(-z) / (s (1 + exp(-z))²), with z = (y - mu)/s."""

from sympy import S, log

from thetahat.families.family import REALS, Family, Tails, q, y
from thetahat.families.links import LOGIT
from thetahat.families.ranges import POSITIVE, REAL
from thetahat.families.shapes import location_scale
from thetahat.special import softplus

mu, s = REAL.symbol("mu"), POSITIVE.symbol("s")
z = (y - mu) / s

FAMILY = Family(
    name="Logistic",
    about="a bell curve with exponential tails",
    parameters={mu: REAL, s: POSITIVE},
    support=REALS,
    logdensity=-softplus(z) - softplus(-z) - log(s),
    tails=Tails(logcdf=-softplus(-z), logsf=-softplus(z)),
    mean=mu,
    quantile=mu + s * LOGIT.apply(q),
    guess=lambda sample: [[sample.mean, 0.55 * sample.sd]],
    regression="mu",
    proofs=location_scale(mu, s),
    point_mass={mu: y, s: S.Zero},
)
