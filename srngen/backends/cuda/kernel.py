"""What all kernels have in common: the arrays that they take, and the pointers that they make from them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

from srngen.backends.cuda.memory import TAPE, WORK, Buffer
from srngen.backends.names import quoted


class Kernel(ABC):
    # The template that renders it.
    kind: str

    def __init__(self, name: str) -> None:
        self.name = name

    @abstractmethod
    def accesses(self) -> Iterable[tuple[Buffer, bool]]:
        """The buffers in device memory that it uses, each with whether it writes to it."""

    @property
    def buffers(self) -> dict[Buffer, str]:
        """Each buffer, with the type of a pointer to it."""
        written = {buffer for buffer, writes in self.accesses() if writes}
        return {buffer: "real*" if buffer in written else "const real*" for buffer, _ in self.accesses()}

    @property
    def arrays(self) -> list[tuple[str, str]]:
        """The arrays that it takes, each as a parameter in CUDA and as an argument in Python."""
        buffers = self.buffers
        callers = [(f"{kind} {x.name}", array_of(x)) for x, kind in buffers.items() if x.is_callers]
        arenas = [group for group in (TAPE, WORK) if any(buffer.collection == group for buffer in buffers)]
        return callers + [(f"real* {group}", group) for group in arenas]


def array_of(buffer: Buffer) -> str:
    """The array that holds a buffer, in the generated Python."""
    if buffer.is_optional:
        return f"{buffer.collection}.get({quoted(buffer.key)}, 0)"
    return f"{buffer.collection}[{quoted(buffer.key)}]" if buffer.is_callers else buffer.collection
