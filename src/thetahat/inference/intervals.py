"""Which method an interval or a p-value gets, and the result."""

import contextlib
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from thetahat.arrays import Floats, Mask
from thetahat.certify import Solution
from thetahat.errors import ConvergenceError
from thetahat.graph import in_order, total
from thetahat.inference.estimands import Target, parameter
from thetahat.inference.exact import Pivots
from thetahat.inference.irregular import calibration, on_support, without_extremes
from thetahat.inference.jeffreys import Penalised
from thetahat.inference.profile import Profile
from thetahat.inference.rstar import InapplicableError, ModifiedRoot, Tangent, cells_needed
from thetahat.inference.steps import Stairs
from thetahat.inference.surface import Allowance, Spot, Surface
from thetahat.inference.wald import Quadratic
from thetahat.objective import Objective, Rows
from thetahat.objective.prepare import objective_over
from thetahat.objective.summing import WIDE, has_many_levels
from thetahat.solve.accidents import has_unbounded_wall
from thetahat.solve.newton import Curvature, Function, maximise, restricted
from thetahat.solve.peak import space_of
from thetahat.symbolic.unknowns import RESPONSE, unknowns_of

LARGE = 5000  # observations, below which Wald's interval is never the default
PATIENCE = 10.0  # nominal seconds that a summary may spend on profiles
_PASSES = 40  # over the rows, for a typical profile
_MOST_CELLS = 2_500_000  # of the arrays that r* keeps, unless it is asked for by name


class Interval(NamedTuple):
    low: float
    high: float
    method: str
    p_value: float = math.nan  # two-sided, against zero

    def reconciled(self, level: float) -> "Interval":
        """With its p-value under 1 - level exactly if it leaves out zero.

        Both are read off one curve, but each to a tolerance, which could part them when an end is next to zero.
        """
        if math.isnan(self.p_value):
            return self
        if self.low <= 0 <= self.high:  # 1 - 0.95 is a little over 0.05, and either may be compared with
            return self._replace(p_value=max(self.p_value, min(1.0, (1 - level) * (1 + 1e-9))))
        return self._replace(p_value=min(self.p_value, (1 - level) * (1 - 1e-9)))


NO_INTERVAL = Interval(math.nan, math.nan, "none")


@dataclass(frozen=True, eq=False)
class Intervals:
    solution: Solution
    objective: Objective | None  # None: the rows are gone
    nobs: float
    pivots: Pivots | None
    firth: bool

    @cached_property
    def at_end(self) -> Mask:
        layout = self.solution.layout
        exact: Mask = np.array([name in self.solution.exact for name in layout.coordinates], dtype=bool)
        return layout.bounded & layout.free & exact

    @cached_property
    def _estimate_roots(self) -> Floats:
        return self.solution.natural_root(self.solution.root)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: k for k, name in enumerate(self.solution.layout.names)}

    def value(self, target: Target) -> float:
        if target.name is not None:
            return float(self.solution.estimates[self._positions[target.name]])
        return target.limit(self.solution.point, self.at_end)

    def _root(self, target: Target) -> Floats:
        """The target's slopes times the covariance's root."""
        if target.name is not None:
            return np.asarray(self._estimate_roots[self._positions[target.name]])
        if (target.coordinates & ~self.solution.regular).any():
            return np.full(1, np.nan)
        return np.where(target.coordinates, target(self.solution.point, 1).gradient, 0) @ self.solution.root

    def error(self, target: Target) -> float:
        """By the delta method."""
        return float(np.hypot.reduce(self._root(target), initial=0))

    def interval(self, target: Target, level: float, method: str | None, tested: bool = False) -> Interval:
        """`method` is "rstar", "profile", "wald" or None. `tested` asks for the p-value too."""
        return self._interval(target, level, method, tested).reconciled(level)

    def _interval(self, target: Target, level: float, method: str | None, tested: bool) -> Interval:
        if target.name is not None and self._collapses:
            share = self.value(target)
            if (share, level, method) not in self._of_shares:
                against_rest = self._against_the_rest(share)
                layout = against_rest.solution.layout
                found = against_rest.interval(parameter(layout, layout.names[1]), level, method)
                self._of_shares[share, level, method] = found
            return self._of_shares[share, level, method]
        value, error = self.value(target), self.error(target)
        if method is None:
            if self.pivots is not None and (ends := self.pivots.interval(target, error, level)):
                p_value = self.pivots.p_value(value, error) if tested else math.nan
                return Interval(*ends, str(self.pivots.method(target)), p_value)
            if self.wald_suffices(target):
                method = "wald"
        if method == "wald" or self.has_corners:
            if not error >= 0:
                return NO_INTERVAL
            half, ratio = -error * float(ndtri((1 - level) / 2)), abs(value) / error if tested and error else math.nan
            return Interval(value - half, value + half, "wald", 2 * float(ndtr(-ratio)))
        if math.isinf(self.solution.loglik):
            return NO_INTERVAL
        if not target.coordinates.any():
            return Interval(value, value, "profile")
        chances = self.solution.layout.unknowns.probabilities if value > 1 - 1e-6 else ()
        if len(chances) > 2 and target.graph in chances:  # it has all but rounded to 1, and the rest have the digits
            rest = total(chance for chance in chances if chance is not target.graph)
            low, high, used, _ = self.interval(replace(target, graph=rest, name=None), level, method)
            return Interval(1 - high, 1 - low, used)
        saturated = len(target.variables) == 1 and not target.is_linear and error <= 1e-6 * abs(value)
        if saturated and (interval := self._by_image(target, level, method)):
            return interval
        profile = Profile(self.surface, target.straightened)
        if method != "profile":
            with contextlib.suppress(InapplicableError, ConvergenceError):
                return self._by_rstar(target, profile, level, tested, insist=method == "rstar")
        try:
            return self._by_profile(target, profile, level, tested)
        except ConvergenceError:
            if (interval := self._by_image(target, level, method)) is None:
                raise
            return interval

    def _by_image(self, target: Target, level: float, method: str | None) -> Interval | None:
        """The values of a function of b, over b's interval.

        It serves where a pull cannot: on a corner, as abs(b) has at 0, or where a probability has rounded to 1.
        """
        if target.name is not None or (parts := target.composed()) is None:
            return None
        low, high, used, _ = self.interval(parts[0], level, method)
        ends = parts[1].image(low, high) if math.isfinite(high - low) else None
        return None if ends is None else Interval(*ends, used)

    def is_prompt(self) -> bool:
        """Whether the default intervals of all the estimates take seconds at most."""
        return self.objective is None or self.affords(len(self.costly()))

    def within_patience(self) -> contextlib.AbstractContextManager[None]:
        """For one of a summary's intervals, which raises TooSlowError if it takes far more passes than was reckoned."""
        if self.objective is None or not self._costly_count:
            return contextlib.nullcontext()
        share = 2 * PATIENCE / self._costly_count / self._profile_seconds
        return self._allowance.of(_PASSES * max(share, 10) * (10 if self.objective.likelihood.kinks else 1))

    @cached_property
    def _costly_count(self) -> int:
        return len(self.costly())

    @cached_property
    def _allowance(self) -> Allowance:
        return Allowance()

    def affords(self, profiles: int) -> bool:
        return self._profile_seconds * profiles <= PATIENCE

    def costly(self) -> list[str]:
        """The estimates whose default intervals may follow a profile."""
        if self.objective is None or self.pivots is not None or self.has_corners or self._collapses:
            return []
        if np.count_nonzero(self.solution.hessian) > WIDE**2:  # the check of Wald's would take longer than the fit
            return self.solution.layout.names
        return [name for name, close in zip(self.solution.layout.names, self._agreeing, strict=True) if not close]

    @property
    def _collapses(self) -> bool:
        """Whether the estimates are the plain probabilities of more than two levels."""
        layout = self.solution.layout
        plain = not (layout.linear or layout.unknowns.model.priors)
        return self.objective is not None and plain and len(layout.unknowns.probabilities) > 2

    @cached_property
    def _of_shares(self) -> dict[tuple[float, float, str | None], Interval]:
        """Those found so far. Many levels have the same count, and so the same interval."""
        return {}

    def _against_the_rest(self, share: float) -> "Intervals":
        """How the other levels divide the rest says nothing of one level's probability, so they can be merged."""
        layout = self.solution.layout
        layout = replace(layout, unknowns=unknowns_of(layout.unknowns.model), labels=(0, 1))
        rows = Rows(2, {RESPONSE: np.arange(2)}, {}, self.nobs * np.array([1 - share, share]))
        objective, point = objective_over(layout, rows), np.array([math.log(share / (1 - share))])
        value, _, hessian = objective(point, 2)
        solution = Solution(layout, point, value, value, hessian, layout.free, self.solution.certificate)
        return Intervals(solution, objective, self.nobs, None, firth=False)

    @cached_property
    def has_corners(self) -> bool:
        """A prior with kinks or walls, such as the lasso's, selects coefficients, and a profile means nothing."""
        return self.objective is not None and self.objective.corners is not None

    @cached_property
    def _profile_seconds(self) -> float:
        """For one estimate. It is reckoned from sizes, never timed, so that results do not depend on the machine."""
        objective, layout = self.objective, self.solution.layout
        assert objective is not None
        many = has_many_levels(layout)  # their Hessian's graph would take seconds to build, and its length is known
        steps = in_order(objective.expansion.outputs(0 if many else 2))
        length = len(steps) + many * len(layout.predictors) ** 2 // 2
        operations = length * (30 if any(step.op == "sum" for step in steps) else 1)
        terms = sum(len(layout.encodings[predictor.parameter.name].formula.terms) for _, predictor in layout.linear)
        stored = min(layout.size, 4 * terms + len(layout.plain))
        nanoseconds = (
            2e5 + 2e3 * length + objective.whole_size * (operations / 4 + stored**2 / 32) + layout.size**3 / 25
        )
        if not objective.in_memory:  # each pass has to reach the rows, and a profile from an edge takes many more
            nanoseconds += (3e7 + 10 * objective.whole_size * stored) * (10 if layout.unknowns.edges else 1)
        nanoseconds += 5 * self._cells if self._cells <= _MOST_CELLS else 0
        nanoseconds += self.firth * objective.whole_size * layout.size**3 / 10
        # A climb along a wall at which the likelihood can be unbounded crawls.
        crawls = has_unbounded_wall(objective) and bool(objective.model.covariates) and on_support(self.solution).any()
        return _PASSES * 1e-9 * nanoseconds * (100 if crawls else 10 if objective.likelihood.kinks else 1)

    @cached_property
    def _agreement(self) -> float:
        """In standard errors. At the looser figure, a 95% interval misses 2.2% to 2.8% of the time on a side."""
        return 0.01 if self._profile_seconds * self.solution.layout.size <= PATIENCE / 4 else 0.05

    @cached_property
    def _quadratic(self) -> Quadratic | None:
        if self.objective is None or self.nobs < LARGE or self.objective.likelihood.kinks:
            return None
        if self.has_corners or len(self.solution.hessian) < self.solution.layout.size:  # only part of it is kept
            return None
        return Quadratic(self.solution, self.objective) if self.solution.regular.any() else None

    @cached_property
    def _agreeing(self) -> Mask:
        """For each estimate, whether its Wald interval is as good as any."""
        layout = self.solution.layout
        if self._quadratic is None:
            return np.zeros(len(layout.names), dtype=bool)
        coefficients = {name for block, _ in layout.linear for name in layout.coordinates[block]}
        bends = [0.0 if name in coefficients else self._bend(parameter(layout, name)) for name in layout.names]
        return self._quadratic.discrepancies(self._estimate_roots, np.array(bends)) <= self._agreement

    def _bend(self, target: Target) -> float:
        root, error = self._root(target), self.error(target)
        if not 0 < error < math.inf:
            return math.nan
        direction = self.solution.root @ (root / error)
        return float(direction @ target(self.solution.point).hessian @ direction / error)

    def wald_suffices(self, target: Target) -> bool:
        if self.objective is None:
            return True
        if target.name is not None:
            return bool(self._agreeing[self._positions[target.name]])
        if self._quadratic is None or math.isnan(bend := self._bend(target)):
            return False
        return bool(self._quadratic.discrepancies(self._root(target)[None], bend)[0] <= self._agreement)

    @cached_property
    def surface(self) -> Surface:
        objective, solution = self.objective, self.solution
        assert objective is not None
        if self.firth:
            return self._climbed(objective, Penalised(objective), solution.layout.free)
        smooth = bool((solution.regular | self.at_end | ~solution.layout.free).all())
        with np.errstate(all="ignore"):
            peak = Spot(solution.point, objective(solution.point, 2), smooth)
        return Surface(
            objective,
            objective,
            peak,
            space_of(objective),
            solution.regular,
            self.at_end,
            solution.root,
            self._allowance,
        )

    def _climbed(self, objective: Objective, function: Function, free: Mask) -> Surface:
        """For a function whose peak is near the fit's, and regular in the `free` coordinates."""
        space = space_of(objective, free)
        ascent = maximise(function, self.solution.point, space)
        curvature = Curvature(restricted(ascent.hessian, free))
        if ascent.outcome != "converged":
            raise ConvergenceError('The likelihood for the intervals has no peak. Try method="bootstrap".')
        root = np.zeros((len(free), int(free.sum())))
        root[free] = curvature.root_of_inverse()
        peak = Spot(ascent.point, function(ascent.point, 2))
        return Surface(objective, function, peak, space, free, np.zeros_like(free), root, self._allowance)

    @cached_property
    def _cells(self) -> float:
        """What r* needs in memory; infinite where its theory does not hold."""
        objective, solution = self.objective, self.solution
        assert objective is not None
        held = solution.layout.free & ~solution.regular
        if self.firth or objective.model.priors or (held & ~(on_support(solution) & self.at_end)).any():
            return math.inf
        return cells_needed(objective)

    @cached_property
    def _tangent(self) -> Tangent:
        surface = self.surface
        if surface.at_end.any():
            inner = without_extremes(surface.objective)
            if inner.rows.total_weight <= surface.regular.sum():
                raise InapplicableError
            surface = self._climbed(inner, inner, surface.regular)
        return Tangent(surface)

    def _by_rstar(self, target: Target, profile: Profile, level: float, tested: bool, insist: bool) -> Interval:
        affordable = self._cells < math.inf if insist else self._cells <= _MOST_CELLS
        if not affordable or (target.coordinates & ~self.solution.regular).any():
            raise InapplicableError
        if self._tangent.surface is not profile.surface:
            profile = Profile(self._tangent.surface, profile.target)
        modified = ModifiedRoot(self._tangent, profile)
        root = -float(ndtri((1 - level) / 2))
        low, high = modified.value_at(-root), modified.value_at(root)
        if not low < high or modified.profile.wraps:
            raise InapplicableError
        p_value = math.nan
        if tested:
            with contextlib.suppress(ConvergenceError):
                p_value = 2 * float(ndtr(-modified.highest_root(target.straightened_zero, root)))
        return Interval(target.from_straightened(low), target.from_straightened(high), "rstar", p_value)

    @cached_property
    def _only_stairs(self) -> Stairs:
        return Stairs(self.surface, self.surface.stepped)

    def _stairs_for(self, target: Target) -> Stairs | None:
        """With one change point, every profile goes stair by stair. With several, only their own do."""
        surface = self.surface
        if surface.stepped.sum() == 1 and (surface.flat == surface.stepped).all():
            return self._only_stairs
        own = target.coordinates & surface.stepped
        return Stairs(surface, own) if own.any() else None

    def _by_profile(self, target: Target, profile: Profile, level: float, tested: bool) -> Interval:
        reference = calibration(self.solution, profile, self.nobs)
        root = reference.root(level)
        stairs = self._stairs_for(target)
        if stairs is not None:
            ends = stairs.interval(profile.target, root)
        else:
            ends = profile.value_at(-root), profile.value_at(root)
        low, high = map(target.from_straightened, ends)
        if profile.wraps:
            low, high = -math.inf, math.inf
        penalised = self.firth or self.solution.layout.unknowns.model.priors
        interval = Interval(low, high, "penalised profile" if penalised else "profile")
        if tested:
            with contextlib.suppress(ConvergenceError):
                zero = target.straightened_zero
                at_zero = (
                    stairs.highest_root(profile.target, zero, root) if stairs else profile.highest_root(zero, root)
                )
                return interval._replace(p_value=reference.p_value(at_zero))
        return interval
