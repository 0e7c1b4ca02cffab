"""The arrays that a Program reads and writes, in an order that depends only on the spec's declarations."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from srngen.ir.nodes import SEQUENCE, STEP, Shape, Source, State, Variability
from srngen.ir.program import TAPE, Program


@dataclass(frozen=True)
class Argument:
    """One contiguous array."""

    name: str
    shape: Shape
    variability: Variability
    # A state that holds several steps has them along a first axis of this length.
    depth: int | None = None

    @property
    def size(self) -> int:
        """The elements of one step of one sequence."""
        return math.prod(self.shape) * (self.depth or 1)

    def dimensions(self, steps: Any, batch: Any) -> tuple[Any, ...]:
        """The whole array's shape. T and B may be numbers, or the names that generated code gives them."""
        leading = (steps, batch)[STEP - self.variability :]
        return (*leading, *self.shape) if self.depth is None else (self.depth, *leading, *self.shape)


@dataclass(frozen=True)
class Collection:
    """Arrays that are passed together: a dict in Python, and a struct in C."""

    name: str
    # Collections of one kind share their arrays' names and shapes: "params", "inputs", "outputs" or "state".
    # The tape is a kind of its own, which has no arguments because each backend lays it out as it likes.
    kind: str
    arguments: tuple[Argument, ...] = ()


@dataclass(frozen=True)
class Signature:
    """A kernel is `run(*reads, T, B) -> writes`. It need not use every array that it may read."""

    reads: tuple[Collection, ...]
    writes: tuple[Collection, ...]

    @property
    def reads_tape(self) -> bool:
        return any(each.kind == TAPE for each in self.reads)

    @property
    def writes_tape(self) -> bool:
        return any(each.kind == TAPE for each in self.writes)

    def state(self, written: bool) -> Collection:
        """The collection that the delays start from, or the one that they end in."""
        return next(each for each in (self.writes if written else self.reads) if each.kind == "state")


def forward_signature(program: Program, declared: Iterable[Source], tape: bool) -> Signature:
    given = _given(program, declared)
    reads = (given["params"], given["inputs"], _state("state", program.states))
    writes = (_results(program, "outputs", "outputs"), _state("new_state", program.states))
    return Signature(reads, writes + (Collection(TAPE, TAPE),) * tape)


def adjoint_signature(adjoint: Program, forward: Signature, tapes_params: bool = True) -> Signature:
    (params, inputs, state), (outputs, _, tape) = forward.reads, forward.writes
    cotangents = (Collection(f"d_{x.name}", x.kind, x.arguments) for x in (outputs, state))
    gradients = (_results(adjoint, f"d_{kind}", kind) for kind in ("params", "inputs"))
    return Signature(
        (tape, *[params] * (not tapes_params), inputs, *cotangents),
        (*gradients, Collection("new_d_state", state.kind, state.arguments)),
    )


def _given(program: Program, declared: Iterable[Source]) -> dict[str, Collection]:
    """What the spec declares, and then what srngen adds to it, such as the flags of lengths and resets."""
    added = sorted((x for x in program.nodes if isinstance(x, Source)), key=lambda x: x.name)
    sources = dict.fromkeys([*declared, *added])
    return {
        kind: Collection(
            kind,
            kind,
            tuple(Argument(x.name, x.shape, x.variability) for x in sources if x.collection == kind),
        )
        for kind in ("params", "inputs")
    }


def _results(program: Program, name: str, kind: str) -> Collection:
    results = [(result, node) for result, node in program.results.items() if result.collection == name]
    return Collection(name, kind, tuple(Argument(x.name, node.shape, x.variability) for x, node in results))


def _state(name: str, states: Iterable[State]) -> Collection:
    arguments = (Argument(x.name, x.shape, SEQUENCE, x.depth if x.stacked else None) for x in states)
    return Collection(name, "state", tuple(arguments))
