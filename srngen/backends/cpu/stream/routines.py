"""A stream's three functions, `load`, `reset` and `run`, and the memory that they share."""

from collections.abc import Mapping
from itertools import accumulate

import numpy as np

from srngen.backends.cpu.buffers import HostBuffer, Place, Scope, t
from srngen.backends.cpu.operations import Operation, Operations
from srngen.backends.cpu.products import WeightBlock
from srngen.backends.cpu.stream.buffers import MODEL, STACK, Block, StreamBuffers
from srngen.backends.cpu.stream.writers import Destinations, StreamLoop, StreamProduct
from srngen.backends.cpu.target import Target
from srngen.backends.names import Names, comment
from srngen.backends.printer import CPrinter
from srngen.ir.nodes import CONSTANT, STEP, Node, Source
from srngen.schedule.module import EntryPoint, Module
from srngen.schedule.products import Product

# Memory is laid out for the widest vectors, so the same structs serve whichever the compiler has.
# Tiles of one row need no registers but for their sums, so strips are as wide as if there were many more.
# The runtime's tiles take their bounds from its `widest_panel`.
LAYOUT = Target("any", vector_bytes=64, registers=96)
# Beside its arrays, the stack holds the frames of the runtime's functions, and a few vectors for each value.
_FRAMES, _SPILLS = 8192, 4
# The most bytes of arrays on the stack of `load`.
_LOAD_LOCALS = 4096


class Routine:
    """An entry point's statements, by when they run: in `load`, once a call, and at each step."""

    def __init__(self, entry: EntryPoint, names: Names, dtype: np.dtype) -> None:
        self.entry, self.printer, lanes = entry, CPrinter(dtype), LAYOUT.lanes(dtype)
        self.operations = Operations(entry)
        self.buffers = StreamBuffers(entry, self.operations.overwritten(lanes), names, lanes)
        self.products = {
            x.node: StreamProduct(x, self.buffers, LAYOUT)
            for x in self.operations.all
            if isinstance(x, Product)
        }
        self.weights = {writer.packed: writer for writer in self.products.values() if writer.packed.size}
        self.destinations: Destinations = {}
        self.start, self.step = self._phase("start", packs=STACK), self._phase("steps")
        self.setup = self._write_setup()
        self.statics = self._arguments("inputs", stepwise=False)
        self.inputs, self.outputs = (self._arguments(x, stepwise=True) for x in ("inputs", "outputs"))

    def nodes(self, *phases: str) -> list[Node]:
        return [
            x for section, _ in self.operations.sections if section.phase in phases for x in section.nodes
        ]

    def at(self, place: Place) -> list[HostBuffer]:
        """The buffers there that a call uses."""
        return [x for x in dict.fromkeys(self.start.buffers + self.step.buffers) if x.place == place]

    def _arguments(self, collection: str, stepwise: bool) -> list[HostBuffer]:
        assigned = ((x, x.assigned) for x in self.at(Place.CALLER) if x.assigned)
        return [x for x, y in assigned if (y.collection, y.variability == STEP) == (collection, stepwise)]

    def _write_setup(self) -> Scope:
        """A value that is computed elementwise and only ever packed goes straight into its packed form."""
        blocks: dict[HostBuffer, list[tuple[StreamProduct, WeightBlock]]] = {}
        for writer in self.weights.values():
            for block in writer.blocks:
                blocks.setdefault(self.buffers.of(block.node), []).append((writer, block))
        self.destinations = {
            x: each
            for x, each in blocks.items()
            if x.place == MODEL
            and x.assigned
            and x.assigned.owner
            and all(writer.covers(block, x) for writer, block in each)
        }
        # With all of them written so, any buffer that the code still names is needed after all.
        needed = self._phase("setup").buffers + self.start.buffers + self.step.buffers
        self.destinations = {x: each for x, each in self.destinations.items() if x not in needed}
        return self._phase("setup", packs=MODEL)

    def _phase(self, phase: str, packs: Place | None = None) -> Scope:
        operations = [x for section, each in self.operations.sections if section.phase == phase for x in each]
        weights = [writer for packed, writer in self.weights.items() if packed.place == packs]
        in_place = [block for each in self.destinations.values() for _, block in each]

        def write() -> dict[str, list[str]]:
            computed = [line for operation in operations for line in self._lines(operation)]
            return {"body": computed + [line for writer in weights for line in writer.packing(in_place)]}

        return self.buffers.scope(write)

    def _lines(self, operation: Operation) -> list[str]:
        annotations = self.entry.annotations
        if isinstance(operation, Product):
            node = operation.node
            return [f"// {comment(annotations.names[node])}", *self.products[node].statements()]
        return StreamLoop(operation, self.buffers, self.printer, annotations, self.destinations).lines(
            [], t + 1
        )


class Stream:
    """The module's entry point `run` is the network's step, and `reset` gives the first row of its delays."""

    def __init__(self, module: Module, dtype: np.dtype) -> None:
        self.module, self.dtype, self.lanes = module, dtype, LAYOUT.lanes(dtype)
        run, reset = module.entry_points["run"], module.entry_points["reset"]
        names = Names(reset.annotations.names | run.annotations.names, suffix="_")
        self.run, self.reset = Routine(run, names, dtype), Routine(reset, names, dtype)
        self.delays = {x: self.run.buffers.of(x) for x in run.program.feeds}
        self.state = Block(self.delays.values(), self.lanes)
        # The histories that move through their room, so that the state has a position for each.
        self.sliding = [x for x in self.state.buffers if x.extra > 1]
        self.model = Block(self.run.at(MODEL) + self.reset.at(MODEL), self.lanes)
        setup = Block(self.run.setup.buffers + self.reset.setup.buffers + self.model.buffers, self.lanes)
        self.params = [x for x in setup.buffers if x.assigned and x.assigned.is_callers]
        # What `load` computes only on the way lies on its stack if it is small, and else at the model's end.
        temporaries = [x for x in setup.buffers if x not in self.params and x.name not in self.model.starts]
        temporaries.sort(key=lambda x: x.size)
        on_stack = sum(x <= _LOAD_LOCALS for x in accumulate(x.size * dtype.itemsize for x in temporaries))
        self.load_locals, self.scratch = temporaries[:on_stack], Block(temporaries[on_stack:], self.lanes)

    @property
    def first_rows(self) -> list[tuple[HostBuffer, HostBuffer]]:
        """Each output of `reset`, with the buffer that it starts."""
        delays = list(self.delays.values())
        return [(x, delays[int(x.assigned.key)]) for x in self.reset.outputs if x.assigned]

    @property
    def load_stack(self) -> int:
        return self._stack(self.load_locals, self.run, self.reset)

    @property
    def stack(self) -> int:
        """A bound in bytes, for `run` and for `reset`."""
        return max(self._stack(x.at(STACK) + x.inputs + x.statics, x) for x in (self.run, self.reset))

    @property
    def model_nodes(self) -> dict[str, Node]:
        """For each buffer of the model, the value that it holds, or holds packed."""
        nodes: dict[str, Node] = {}
        for routine in self.reset, self.run:
            weights = [x for x in routine.entry.program.nodes if isinstance(x, Source)]
            nodes |= {routine.buffers.of(x).name: x for x in weights if x.variability == CONSTANT}
            nodes |= {x.name: x.assigned.owner for x in routine.at(MODEL) if x.assigned and x.assigned.owner}
            nodes |= {x.name: writer.product.right for x, writer in routine.weights.items()}
        return {x.name: nodes[x.name] for x in self.model.buffers}

    def packed(self, values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The model's buffers, each with its padding, from the values of `model_nodes`."""
        writers = {x.name: writer for x, writer in (self.reset.weights | self.run.weights).items()}
        arrays = {x: writers[x].packed_values(values[x]) if x in writers else values[x] for x in values}
        ends = [*self.model.starts.values(), self.model.size][1:]
        return {
            name: np.pad(arrays[name].ravel(), (0, end - start - arrays[name].size))
            for (name, start), end in zip(self.model.starts.items(), ends, strict=True)
        }

    def _stack(self, arrays: list[HostBuffer], *routines: Routine) -> int:
        vectors = len(arrays) + _SPILLS * sum(len(x.entry.program.nodes) for x in routines)
        size = Block(arrays, self.lanes).size * self.dtype.itemsize + vectors * LAYOUT.vector_bytes
        return -(-(size + _FRAMES) // 1024) * 1024
