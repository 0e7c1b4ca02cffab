"""Loop nests and branches, as lines of C."""

from dataclasses import dataclass, field

from srngen.backends.affine import Affine
from srngen.backends.statements import indented


@dataclass
class Loop:
    header: str
    # Statements just outside it.
    before: list[str] = field(default_factory=list)
    after: list[str] = field(default_factory=list)


def nested(loops: list[Loop], body: list[str]) -> list[str]:
    for loop in reversed(loops):
        body = [*loop.before, f"{loop.header} {{", *indented(body), "}", *loop.after]
    return body


def branches(condition: str, then: list[str], otherwise: list[str]) -> list[str]:
    return [f"if ({condition}) {{", *indented(then), "} else {", *indented(otherwise), "}"]


def counting(name: str, stop: Affine | str | int, by: str | int = 1, reverse: bool = False) -> Loop:
    if reverse:
        return Loop(f"for (long {name} = {stop} - 1; {name} >= 0; {name}--)")
    return Loop(f"for (long {name} = 0; {name} < {stop}; {_advance(name, by)})")


def members_part(name: str, stop: int, unit: str | int = 1, by: str | int = 1) -> Loop:
    """In a job: the loop over one member's part of a range."""
    first, last = part_start(stop, unit), part_start(stop, unit, "member + 1")
    return Loop(f"for (long {name} = {first}, last = {last}; {name} < last; {_advance(name, by)})")


def part_start(stop: int, unit: str | int = 1, member: str = "member") -> str:
    return f"part_of({stop}, {unit}, {member}, members)"


def _advance(name: str, by: str | int) -> str:
    return f"{name}++" if by == 1 else f"{name} += {by}"
