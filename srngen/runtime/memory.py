"""Whether an allocation fits, and the refusal of one that does not."""

import math

from srngen.backends.base import Backend
from srngen.backends.caps import room_under_caps
from srngen.errors import TooLargeError

# Asking the system what is free would slow a small call. A tiny one does not even look for a cap.
TINY, _SMALL = 4 << 20, 64 << 20


def free_for(backend: Backend, needed: int) -> float:
    """The bytes that are free; infinite where so few as `needed` are assumed to fit."""
    if needed <= TINY or (needed <= _SMALL and 2 * needed <= room_under_caps()):
        return math.inf
    return backend.free_memory()


def require(backend: Backend, needed: int, limit: float | None, purpose: str, held: int = 0) -> None:
    """`held` is the part of `needed` that has been allocated already."""
    if limit is not None and needed > limit:
        raise TooLargeError(f"{purpose} needs {size_text(needed)}; memory_limit is {size_text(limit)}.")
    if needed - held > (free := free_for(backend, needed - held)):
        raise TooLargeError(f"{purpose} needs {size_text(needed - held)}, and {size_text(free)} is free.")


def size_text(count: float) -> str:
    if count >= 1e9:
        return f"{count / 1e9:,.1f} GB"
    return f"{count / 1e6:.1f} MB" if count >= 1e6 else f"{count:,.0f} bytes"
