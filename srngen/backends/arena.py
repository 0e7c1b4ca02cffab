"""Buffers end to end in one flat array. One list gives both their places and the size to allocate."""

import math
from collections.abc import Iterable
from typing import Generic, Protocol, TypeVar

from srngen.backends.affine import Affine
from srngen.schedule.footprint import Footprint


class Region(Protocol):
    @property
    def size(self) -> int:
        """The distance between its rows."""

    @property
    def footprint(self) -> Footprint: ...


R = TypeVar("R", bound=Region)


class Arena(Generic[R]):
    """The buffers are ordered so that each is as aligned as its rows are, up to `alignment` elements."""

    def __init__(self, buffers: Iterable[R], alignment: int, steps: Affine, batch: Affine) -> None:
        self.steps, self.batch = steps, batch
        self.starts: dict[R, Affine] = {}
        self.footprint = Footprint()
        for buffer in sorted(dict.fromkeys(buffers), key=lambda each: -math.gcd(each.size, alignment)):
            self.starts[buffer] = self.size
            self.footprint = Footprint.total([self.footprint, buffer.footprint])

    @property
    def size(self) -> Affine:
        """The number of elements, in an expression that C and Python read alike."""
        constant, per_sequence, per_row = self.footprint
        return constant + self.batch * per_sequence + self.steps * self.batch * per_row
