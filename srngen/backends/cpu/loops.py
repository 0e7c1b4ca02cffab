"""Loop nests, as lines of C."""

from dataclasses import dataclass, field

from srngen.backends.statements import indented


@dataclass
class Loop:
    header: str
    # Statements just outside it.
    before: list[str] = field(default_factory=list)
    after: list[str] = field(default_factory=list)


def nest(loops: list[Loop], body: list[str]) -> list[str]:
    for loop in reversed(loops):
        body = [*loop.before, f"{loop.header} {{", *indented(body), "}", *loop.after]
    return body


def counting(variable: str, stop: str | int, step: str = "") -> Loop:
    advance = f"{variable} += {step}" if step else f"{variable}++"
    return Loop(f"for (long {variable} = 0; {variable} < {stop}; {advance})")
