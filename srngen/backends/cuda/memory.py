"""The layout of an entry point's buffers in global memory. The schedule has said which holds each value."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from srngen.backends import arena
from srngen.backends.affine import Affine, variable, variables
from srngen.backends.names import Names
from srngen.ir.axes import Walk
from srngen.ir.nodes import Delay, Gather, Node, Shape, Tap, Variability, resized, row_major
from srngen.ir.program import TAPE
from srngen.schedule.buffers import WORK, Buffer
from srngen.schedule.footprint import Footprint
from srngen.schedule.module import EntryPoint
from srngen.schedule.resident import windowed_delays

# The numbers of steps and of sequences, by the names that both the kernels and their launcher give them.
T, B = variables("T B")


@dataclass(frozen=True, eq=False, kw_only=True)
class DeviceBuffer(Buffer):
    """A Buffer as the kernels know it: one of the schedule's, or one that the backend adds for itself."""

    # The pointer to it, and the words that the names of its copies on the chip start with.
    name: str
    hint: str
    # Whether the caller may leave it out, for zeros. The kernel then gets a null pointer.
    is_optional: bool = False
    # If it holds the partial sums of a sum over all rows, it has one row for each of so many splits.
    splits: int = 0
    # If it holds sums in fixed point, a bound on the number of terms in each.
    terms: Affine | None = None

    @property
    def footprint(self) -> Footprint:
        return Footprint(self.size * self.splits) if self.splits else super().footprint


class Pick(NamedTuple):
    """The axis along which each element's index picks its place: one within a row, or a history's steps."""

    stride: int | Affine
    # For an axis within a row, its length.
    length: int = 0


@dataclass(frozen=True)
class Ref:
    """A value's elements: `offset + sum(index * strides)` in a row of a buffer, `shift` steps on."""

    buffer: DeviceBuffer
    strides: Shape
    offset: int = 0
    shift: int | Affine = 0
    # A look-up adds `symbol * symbol_stride`.
    symbol: "Ref | None" = None
    symbol_stride: int = 0
    # If each shard of a loop has a place of its own in the row, the distance from one to the next.
    shard_stride: int = 0
    pick: Pick | None = None
    # Whether even a loop kernel uses it where it is in global memory, and keeps no copy on the chip.
    direct: bool = False

    @cached_property
    def walk(self) -> Walk:
        """A row that is looked up may be any, and a history's steps are no axis of a row."""
        pick = self.pick
        picked = (pick.length, pick.stride) if pick and isinstance(pick.stride, int) else None
        return Walk(self.buffer, self.buffer.size, () if self.symbol else self.strides, self.offset, picked)

    def indexed(self, shape: Shape, axis: int) -> "Ref":
        """The same table, with one of its axes left to an index."""
        pick = Pick(self.strides[axis], shape[axis])
        return replace(self, strides=resized(self.strides, axis, 0), pick=pick)

    def picked(self, index: str) -> Affine:
        """How far on the element is that an index picks."""
        return variable(f"int({index})") * self.pick.stride if self.pick else Affine()


class Arena(arena.Arena[DeviceBuffer]):
    def __init__(self, buffers: Iterable[DeviceBuffer]) -> None:
        super().__init__(buffers, 32, T, B)

    def pointer(self, buffer: DeviceBuffer) -> Affine:
        start = self.starts[buffer]
        return variable(buffer.collection) + pinned(start.constant) + (start - start.constant)


def pinned(offset: int) -> Affine:
    """A constant that keeps its place in a sum. Added last, it leads the assembler to a slower schedule."""
    return variable(str(offset)) if offset else Affine()


def scratch(
    names: Names, key: object, hint: str, size: int, variability: Variability, **more: int
) -> DeviceBuffer:
    """A buffer for a value that only the backend knows of, such as a partial sum."""
    return DeviceBuffer(size, variability, name=names.get(key, hint), hint=hint, **more)  # type: ignore[arg-type]


class Memory:
    """Names the buffers of an entry point's BufferAssignment, and makes Refs into them."""

    def __init__(self, entry: EntryPoint, names: Names) -> None:
        self._assignment, self._names = entry.buffers, names
        self._windowed = windowed_delays(entry.program)
        self._optional = entry.signature.state(written=False).name
        # The tape is named apart, so that every entry point calls its buffers the same.
        self._tape_names = Names({}, suffix="_kept")
        self._named: dict[Buffer, DeviceBuffer] = {}
        self.tape = Arena(map(self._buffer, entry.buffers.tape.values()))

    def ref(self, node: Node) -> Ref:
        found, (buffer, shift) = self._assignment.access(node), self._assignment.rows(node)
        symbol = self.ref(found.symbol) if found.symbol else None
        ref = Ref(self._buffer(buffer), found.strides, found.offset, shift, symbol, found.symbol_stride)
        return replace(ref, direct=True) if found.base in self._windowed else ref

    def table(self, node: Gather) -> Ref:
        """Where the elements of a Gather or a Tap come from."""
        table = node.operands[0]
        return (
            self.window(table) if isinstance(node, Tap) else self.ref(table).indexed(table.shape, node.axis)
        )

    def window(self, node: Node) -> Ref:
        """The rows of a history from a node's own on, along a new first axis that is left to an index."""
        ref = self.ref(node)
        return replace(ref, strides=(0, *ref.strides), pick=Pick(B * ref.buffer.size), direct=True)

    def state(self, delay: Delay, written: bool) -> Ref:
        """The rows of the caller's state that a delay starts from, or those that it ends in."""
        buffer, shift = self._assignment.state(delay, written)
        return Ref(self._buffer(buffer), row_major(delay.shape), shift=shift)

    def _buffer(self, buffer: Buffer) -> DeviceBuffer:
        if buffer not in self._named:
            hint, name = self._name(buffer)
            optional = buffer.collection == self._optional
            self._named[buffer] = DeviceBuffer(**vars(buffer), name=name, hint=hint, is_optional=optional)
        return self._named[buffer]

    def _name(self, buffer: Buffer) -> tuple[str, str]:
        """The words that say what a buffer holds, and the identifier for it."""
        names, collection = self._names, buffer.collection
        if collection == TAPE:
            return buffer.key, self._tape_names.get(buffer, buffer.key)
        if collection == WORK:
            assert buffer.owner is not None
            return names.hint(buffer.owner), names(buffer.owner, "history" if buffer.extra else "buffer")
        hint = buffer.key if collection in ("params", "inputs") else f"{collection} {buffer.key}"
        return hint, names.get(buffer, hint)
