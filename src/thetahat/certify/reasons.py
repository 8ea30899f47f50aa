"""The sentences of a certificate."""

from thetahat.certify.diagnosis import end_value
from thetahat.certify.optimality import conditions_met, flat_top, walls_reached
from thetahat.certify.solution import Certificate
from thetahat.language.spelling import listing
from thetahat.objective import Objective
from thetahat.solve.peak import Peak
from thetahat.solve.summits import Search, agree_in_every_row
from thetahat.solve.symmetry import canonical

REGULAR = "The score is zero and the curvature negative"
RIVALRY = 1.920729410347062  # half the 95% point of χ²₁, which is the cut-off of a profile interval


def certificate_of(objective: Objective, peak: Peak, found: Search) -> Certificate:
    layout = objective.layout
    if not layout.free.any():
        if layout.names:
            return Certificate("boundary", "Only one level occurs, so its probability is 1.")
        return Certificate("global", "Every parameter is known, so there is nothing to estimate.")
    flat = " The top is flat, so other estimates do as well; these are in the middle of it." if peak.flat else ""
    flat += flat_top(objective, peak)
    standing = (
        _search_record(objective, peak, found) if found.proof is None else f"It is the highest, because {found.proof}."
    )
    if peak.ends or peak.contact == "wall" or walls_reached(objective, peak):
        return Certificate("boundary", f"{at_boundary(objective, peak)} {standing}{flat}")
    shape = "The maximum is at a kink" if peak.contact else REGULAR
    shape = conditions_met(objective, peak) or shape
    if found.proof is not None:
        return highest(shape, found.proof, flat)
    return Certificate("local", f"{shape}. {standing}{flat}")


def _search_record(objective: Objective, peak: Peak, found: Search) -> str:
    """How many starts agreed, what was left aside, and any peak that the data allow as well as this one."""
    best, *others = found.summits
    higher = [other for other in others if other.admissible and other.peak.value > peak.value + 1e-3]
    peaks = [other for other in higher if other.peak.ascent.level]
    but = " that is not left aside" if peaks else ""
    sentences = [f"{best.hits} of {found.starts} starts led here, and none to a higher peak{but}."]
    if found.starts == 1:
        sentences = ["There was one start."]
    accidents = dict.fromkeys(other.accident for other in peaks if other.accident)
    sentences += [
        f"{accident.capitalize()} fits better, as it can by chance, and is left aside." for accident in accidents
    ]
    if degenerate := objective.model.family.degenerate:
        sentences.append(f"The likelihood is unbounded in a corner that is left aside: {degenerate}.")
    elif len(peaks) < len(higher):
        sentences.append("From another start it rose higher without reaching a peak.")
    rivals = [o.peak for o in others if o.is_sound and not o.accident and o.peak.ascent.outcome == "converged"]
    rivals = [rival for rival in rivals if peak.value - rival.value < RIVALRY]
    if rivals := [rival for rival in rivals if not agree_in_every_row(objective, peak.point, rival.point)]:
        sentences.append(_rival(objective, peak, rivals[0], len(rivals) - 1))
    return " ".join(sentences)


def _rival(objective: Objective, peak: Peak, rival: Peak, more: int) -> str:
    layout, drop = objective.layout, peak.value - rival.value
    exact = {layout.coordinates[k]: end_value(objective, k, upper) for k, upper in rival.ends.items()}
    point = rival.point if exact else canonical(objective, rival.point)
    values = dict(zip(layout.names, layout.natural(point), strict=True)) | exact
    place = listing((f"{name} = {value:.4g}" for name, value in values.items()), 8)
    height = "just as high" if drop < peak.tolerance + rival.tolerance else f"lower by only {drop:.2g}"
    others = f" {more} more {'is' if more == 1 else 'are'} within {RIVALRY:.2f} too." if more else ""
    return f"A rival peak at {place} is {height}, so the data do not rule it out.{others}"


def highest(shape: str, proof: str, remark: str = "") -> Certificate:
    return Certificate("global", f"{shape}, and this is the highest point, because {proof}.{remark}")


def at_boundary(objective: Objective, peak: Peak) -> str:
    layout, places = objective.layout, walls_reached(objective, peak)
    for k, upper in peak.ends.items():
        name, value = layout.coordinates[k], end_value(objective, k, upper)
        declared = objective.model.parameters[name].range
        if value == (declared.high if upper else declared.low):
            places.append(f"{name} = {value:g}, the end of its range")
        else:
            places.append(f"{name} = {value:.6g}, the {'smallest' if upper else 'largest'} value in the data")
    if peak.contact == "wall":
        touching = listing(layout.coordinates[k] for k in peak.touching)
        places.append(f"the furthest that {touching} can go before a row becomes impossible or leaves its range")
    together = [layout.coordinates[k] for k in peak.ends if peak.free[k]]
    ratio = " They get there together, so another form of the family may say more." if together else ""
    return f"The maximum is at {', and at '.join(places)}.{ratio}"
