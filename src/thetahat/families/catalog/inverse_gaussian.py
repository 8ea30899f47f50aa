"""f(y) = √(shape / (2π y³)) exp(-shape (y - mean)² / (2 mean² y)), for y > 0."""

from sympy import log, oo, pi

from thetahat.families.family import POSITIVES, Family, Proof, y
from thetahat.families.links import INVERSE
from thetahat.families.ranges import POSITIVE
from thetahat.families.sample import Sample

mean, shape = POSITIVE.symbol("mean"), POSITIVE.symbol("shape")


def guess(sample: Sample) -> list[list[float]]:
    return [[sample.mean, sample.mean**3 / sample.sd**2]]


FAMILY = Family(
    name="InverseGaussian",
    about="first-passage times of a drifting random walk",
    parameters={mean: POSITIVE, shape: POSITIVE},
    support=POSITIVES,
    logdensity=(log(shape) - log(2 * pi) - 3 * log(y)) / 2 - shape * (y / mean - 1) ** 2 / (2 * y),
    mean=mean,
    sample=lambda generator, mean, shape: generator.wald(mean, shape),
    guess=guess,
    regression="mean",
    proofs=(
        Proof(
            "for every shape the log-likelihood has the same peak in 1/mean, and there it is concave in the shape",
            ((INVERSE, mean),),
            (shape,),
        ),
    ),
    point_mass={mean: y, shape: oo},
)
