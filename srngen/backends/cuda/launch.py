"""What all launches have in common: the arrays that they take, and the pointers that they make from them."""

import textwrap
from abc import ABC, abstractmethod
from collections.abc import Iterable

from srngen.backends.cuda.memory import DeviceBuffer
from srngen.backends.names import comment, quoted
from srngen.ir.program import TAPE
from srngen.schedule.buffers import WORK


class Launch(ABC):
    """One of the network's own kernels, or a call to cuBLAS."""

    # The template that renders it.
    kind: str

    def __init__(self, name: str) -> None:
        self.name = name

    @abstractmethod
    def accesses(self) -> Iterable[tuple[DeviceBuffer, bool]]:
        """The buffers in global memory that it uses, each with whether it writes to it."""

    @property
    def headers(self) -> set[str]:
        """The headers of the runtime that its code calls into, by the names of their templates."""
        return {"fixed_point" for buffer in self.buffers if buffer.terms}

    @property
    def buffers(self) -> dict[DeviceBuffer, str]:
        """Each buffer, with the type of a pointer to it."""
        written = {buffer for buffer, writes in self.accesses() if writes}
        return {buffer: "real*" if buffer in written else "const real*" for buffer, _ in self.accesses()}

    @property
    def summary(self) -> list[str]:
        """The lines of a comment that says which values it writes to global memory."""
        written = {comment(buffer.hint): None for buffer, writes in self.accesses() if writes}
        return [comment(line) for line in textwrap.wrap(f"It writes {', '.join(written)}.", 110)]

    @property
    def arrays(self) -> list[tuple[str, str]]:
        """The arrays that it takes, each as a parameter in CUDA and as an argument in Python."""
        buffers = self.buffers
        callers = [(f"{kind} {x.name}", array_of(x)) for x, kind in buffers.items() if x.is_callers]
        arenas = [arena for arena in (TAPE, WORK) if any(buffer.collection == arena for buffer in buffers)]
        return callers + [(f"real* {arena}", arena) for arena in arenas]


def array_of(buffer: DeviceBuffer) -> str:
    """The array that holds a buffer, in the generated Python."""
    if buffer.is_optional:
        return f"{buffer.collection}.get({quoted(buffer.key)}, 0)"
    return f"{buffer.collection}[{quoted(buffer.key)}]" if buffer.is_callers else buffer.collection
