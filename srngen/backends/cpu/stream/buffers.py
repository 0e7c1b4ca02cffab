"""Where a stream's buffers lie. Each has a single row, but for the history of a delay."""

from collections.abc import Collection, Iterable

from srngen.backends.affine import Affine
from srngen.backends.cpu.buffers import Buffers, HostBuffer, Index, Place, TapeLayout, pitch_of, whole_vectors
from srngen.backends.names import Names
from srngen.ir.nodes import CONSTANT, STEP, Contract, Delay, Node
from srngen.schedule.buffers import Buffer
from srngen.schedule.module import EntryPoint
from srngen.schedule.products import product_of

# What depends on the weights alone, what is carried from step to step, and the rest of a step's values.
MODEL, STATE, STACK = Place.SHARED, Place.CHUNK, Place.THREAD


class StreamBuffers(Buffers):
    def __init__(self, entry: EntryPoint, overwritten: Collection[Delay], names: Names, lanes: int) -> None:
        super().__init__(entry, overwritten, TapeLayout(entry, lanes), names, lanes)
        # The buffers on the stack whose last vector has been written whole.
        self.filled: set[HostBuffer] = set()

    def start(self, node: Node, step: Index = 0, sequence: Index = 0) -> Affine:
        buffer = self.of(node)
        row = self.assignment.rows(node).shift if buffer.extra else 0
        return self.use(buffer) + row * buffer.size + self.assignment.access(node).offset

    def _place(self, buffer: Buffer) -> HostBuffer:
        owner = buffer.owner
        if owner is None:
            # `reset` and `run` share the model's copy of a weight.
            key = buffer.key if buffer.variability == CONSTANT else buffer
            name = self.names.get(key, f"{buffer.collection} {buffer.key}")
            place = MODEL if buffer.variability == CONSTANT else Place.CALLER
            return HostBuffer(name, place, CONSTANT, buffer.size, 0, buffer)
        if not isinstance(owner, Delay):
            place = MODEL if buffer.variability == CONSTANT else STACK
            return HostBuffer(self.names(owner, "buffer"), place, CONSTANT, self._room(owner), 0, buffer)
        feed, extra = self.plan.program.feeds[owner], 0 if owner in self.overwritten else buffer.extra
        name = self.names.get(buffer, f"{self.names.hint(feed)} {'history' if extra else 'carried'}")
        is_tight = extra > 1 and not isinstance(feed, Contract)
        size = pitch_of(feed.size, STEP, self.lanes) if is_tight else self._room(feed)
        return HostBuffer(name, STATE, CONSTANT, size, extra, buffer)

    def _room(self, node: Node) -> int:
        """A product may write whole vectors, from the start of its last row on."""
        last = (product := product_of(node)).size(product.n) if isinstance(node, Contract) else 0
        return whole_vectors(node.size - last + whole_vectors(last, self.lanes), self.lanes)


class Block:
    """Buffers end to end, each from a vector's boundary on. One that is given twice is placed once."""

    def __init__(self, buffers: Iterable[HostBuffer], lanes: int) -> None:
        self.buffers = list({x.name: x for x in buffers}.values())
        self.starts: dict[str, int] = {}
        self.size = 0
        for buffer in self.buffers:
            self.starts[buffer.name] = self.size
            # With twice the room, a history is copied back to its start only once in `extra` steps.
            self.size += whole_vectors(buffer.size * (2 * buffer.extra or 1), lanes)
