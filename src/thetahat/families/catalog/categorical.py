"""P(y) = pi[y], for any labels. The probabilities sum to one; a formula gives them through the softmax."""

from sympy import log

from thetahat.families.family import COUNTS, Family, Proof
from thetahat.families.links import LOGIT
from thetahat.families.ranges import SIMPLEX

probability = SIMPLEX.symbol("pi")

FAMILY = Family(
    name="Categorical",
    about="one of several labels",
    parameters={probability: SIMPLEX},
    support=COUNTS,  # the levels' positions
    logdensity=log(probability),
    regression="pi",
    proofs=(Proof("the log-likelihood is concave in the log-odds against the first level", ((LOGIT, probability),)),),
)
