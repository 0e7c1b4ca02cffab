"""Running the tangent Programs of RTRL, in which a sequence becomes one for each colour."""

import math
from collections import defaultdict
from functools import reduce
from operator import and_

from srngen.backends.base import Arrays, Backend
from srngen.compiled import Compiled
from srngen.derive.tangent import Direction
from srngen.online.sensitivities import Sensitivity
from srngen.runtime.call import Call


class Tangents:
    def __init__(self, net: Compiled, backend: Backend, sensitivities: list[Sensitivity], batch: int) -> None:
        self.net, self.backend, interface = net, backend, net.interface
        self.batch, self.nbytes = batch, sum(x.size for x in sensitivities) * batch * interface.dtype.itemsize
        self.timed = interface.timed
        self.tables = {each: each.tables(backend.xp) for each in sensitivities}
        self.seeds: Arrays = {}
        # Those with the same number of colours run as one Program.
        self.groups: dict[int, tuple[Direction, ...]] = defaultdict(tuple)
        for each in sensitivities:
            self.groups[each.colours] += (each.direction,)
            self.seeds |= each.seeds(backend.xp, batch, interface.dtype)
        self.depths = {
            x.direction.of(state.name): state.depth for x in sensitivities for state in x.pattern.states
        }
        # In bytes, since each colour has its own copy of the inputs and the state: what a step takes, and
        # what is taken whatever the steps.
        rows, itemsize = batch * max(self.groups, default=0), interface.dtype.itemsize
        sizes = {name: math.prod(shape) for name, (shape, _) in interface.inputs.items()}
        self.step_bytes = rows * (itemsize * sum(sizes[name] for name in self.timed) + 1)
        untimed = sum(sizes[name] for name in sizes.keys() - self.timed)
        untimed += 2 * sum(math.prod(state.array_shape(1)) for state in interface.states)
        kept = [array for arrays in (self.seeds, *self.tables.values()) for array in arrays.values()]
        self.fixed_bytes = rows * (itemsize * untimed + 8) + sum(array.nbytes for array in kept)
        self.gradient_bytes = itemsize * max((each.working(batch) for each in sensitivities), default=0)

    def carry(self, call: Call, tangents: Arrays) -> Arrays:
        """The tangents after a call's steps. Where none are given, they start as those of its state."""
        carried: Arrays = {}
        states = self.net.interface.states
        for colours, directions in self.groups.items():
            runner = self.net.runner(self.backend, call, directions=directions, training=False)
            state = None
            if call.state is not None:
                state = {x.name: call.state[x.name].repeat(colours, int(x.stacked)) for x in states}
                state |= tangents or {
                    x.name: self.backend.xp.zeros(x.array_shape(colours * call.batch), runner.dtype)
                    for x in runner.initial.states
                    if x.name in self.depths
                }
            repeated = self._repeated(call, state, colours)
            if call.reserved:
                repeated.reserved = call.reserved + sum(array.nbytes for array in carried.values())
            _, state = runner.infer(repeated)
            carried |= {name: array for name, array in state.items() if name in self.depths}
        return carried

    def gradients(self, tangents: Arrays, d_state: Arrays) -> Arrays:
        """Of the weights, given the cotangent of the state whose tangents these are."""
        xp, gradients, finite = self.backend.xp, {}, {}
        for each, tables in self.tables.items():
            gradients[each.weight.name], finite[each] = each.gradient(xp, tables, tangents, d_state)
        # Reading a flag waits for the GPU, so they are read as one.
        if not reduce(and_, finite.values(), True):
            for each, tables in self.tables.items():
                if not finite[each]:
                    del gradients[each.weight.name]
                    gradients[each.weight.name], _ = each.gradient(xp, tables, tangents, d_state, guard=True)
        return gradients

    def _repeated(self, call: Call, state: Arrays | None, colours: int) -> Call:
        inputs = {name: array.repeat(colours, int(name in self.timed)) for name, array in call.inputs.items()}
        repeated = Call(
            call.params, inputs | self.seeds, call.symbols, state, call.steps, call.batch * colours
        )
        repeated.lengths = None if call.lengths is None else call.lengths.repeat(colours)
        repeated.resets = None if call.resets is None else call.resets.repeat(colours, 1)
        return repeated
