"""The message of `check_finite`, in the form of a SpecError's."""

import math

import sympy

from srngen.errors import Location, SpecError
from srngen.finite.causes import Element
from srngen.finite.origins import Origin
from srngen.finite.probe import Array
from srngen.finite.trail import Lead, Trail, Visit
from srngen.ir.nodes import Map, Source
from srngen.language.recurrence import Recurrence


def report(trail: Trail, lead: Lead) -> str:
    """Follow a result back, and say where it began, where an infinity turned NaN, and what it reaches."""
    spec, (visit, earlier) = trail.replay.net.spec, trail.follow(lead)
    when, reached = f"at step {visit.lead.step} of sequence {trail.sequence}", _result(spec, lead.result)
    if not visit.elements:
        why = "NumPy finds that step finite, so the rounding or the order of its operations decides."
        name = visit.lead.result.name
        return _message(
            f"{_result(spec, visit.lead.result)} is not finite {when}.", _line_of(spec, name), why
        )

    # Each element, from where it began, with the sub-expression that it is in.
    chain = [(x, _origin(each, x)) for each in reversed([*earlier, visit]) for x in reversed(each.elements)]
    first, known = chain[0][0], next((origin for _, origin in chain if origin), None)
    value, notes = "NaN" if math.isnan(first.value) else str(first.value), []
    if isinstance(first.node, Source):
        array = visit.probe.arguments[first.node]
        headline = f"{_argument(trail, visit, array)} is {value}, and is used {when}."
        notes += [f"It enters {known.text}."] if known else []
        where = known.where if known else _line_of(spec, array.name)
    else:
        text, where = known or Origin(visit.lead.result.name, _line_of(spec, visit.lead.result.name))
        headline = f"{text} is {value} {when}."
        notes += _circumstances(visit)
    turned = next((origin for x, origin in chain if origin and math.isnan(x.value)), None)
    if turned and not math.isnan(first.value) and turned != known:
        notes.append(f"It becomes NaN in {turned.text}, at {turned.where}.")
    return _message(headline, where, *notes, f"It reaches {reached}.")


def overflowed_sum(spec: Recurrence, name: str, step: int) -> str:
    headline = f"The gradient of {name} overflows at step {step}, in its sum over the steps and sequences."
    return _message(headline, _line_of(spec, name), "Each step of each sequence adds a finite amount.")


def _origin(visit: Visit, element: Element) -> Origin | None:
    origin = visit.probe.origin(element.node)
    if origin is None or element.node in visit.probe.forward:
        return origin
    return origin._replace(text=f"the gradient through {origin.text}")


def _circumstances(visit: Visit) -> list[str]:
    node, place, _ = visit.elements[-1]
    if not isinstance(node, Map) or not node.operands:
        return []
    if node.expr.has(sympy.nan):
        return ["An index is out of range, or is not a whole number."] * (node in visit.probe.forward)
    operands = " and ".join(f"{visit.values.of[x][place]:.6g}" for x in node.operands)
    return [f"{f'Element {list(place)}' if place else 'It'} is computed from {operands}."]


def _argument(trail: Trail, visit: Visit, array: Array) -> str:
    """An element of what the caller gave, as the caller would index it."""
    (collection, name), place, interface = array, visit.elements[-1].place, trail.replay.net.interface
    if name in interface.constants:
        return f"Element {list(place)} of a constant"
    if collection in ("state", "d_state"):
        place = (*place[: trail.states[name].stacked], trail.sequence, *place[1:])
    elif collection != "params":
        timed = collection == "d_outputs" or name in interface.timed
        place = (*[visit.lead.step] * timed, trail.sequence, *place)
    return f"{_as_given(trail.replay.net.spec, collection, name)}{list(place) or ''}"


def _result(spec: Recurrence, result: Array) -> str:
    collection = result.collection.removeprefix("d_")
    return (
        f"{'the gradient of ' * (collection != result.collection)}{_as_given(spec, collection, result.name)}"
    )


def _as_given(spec: Recurrence, collection: str, name: str) -> str:
    """A Param that is per_sequence is among the kernels' inputs, and the caller's params."""
    return f"{'params' if name in spec.params else collection}[{name!r}]"


def _line_of(spec: Recurrence, name: str) -> Location:
    return (spec.equations.get(name) or spec.declarations.get(name) or spec).where


def _message(headline: str, where: Location, *notes: str) -> str:
    return str(SpecError(headline, where, " ".join(notes)))
