"""Loops and index arithmetic, as lines of C."""

from dataclasses import dataclass, field


@dataclass
class Loop:
    header: str
    # Statements just outside it.
    before: list[str] = field(default_factory=list)
    after: list[str] = field(default_factory=list)


def nest(loops: list[Loop], body: list[str]) -> list[str]:
    for loop in reversed(loops):
        body = [*loop.before, f"{loop.header} {{", *(f"    {line}" for line in body), "}", *loop.after]
    return body


def counting(variable: str, stop: str | int, step: str = "") -> Loop:
    advance = f"{variable} += {step}" if step else f"{variable}++"
    return Loop(f"for (long {variable} = 0; {variable} < {stop}; {advance})")


def plus(*terms: str | int) -> str:
    return " + ".join(str(term) for term in terms if term not in (0, "0")) or "0"


def times(term: str | int, factor: str | int) -> str:
    if "0" in (str(term), str(factor)):
        return "0"
    if factor == 1:
        return str(term)
    return f"({term}) * {factor}" if " + " in str(term) or " - " in str(term) else f"{term} * {factor}"
