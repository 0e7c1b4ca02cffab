"""Running the tangent Programs of RTRL, in which a sequence becomes one for each colour."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from srngen.backends.base import Arrays, Backend
from srngen.runtime.call import Call, Signature
from srngen.runtime.runner import Runner
from srngen.runtime.sensitivities import Sensitivity


class Tangents:
    def __init__(
        self,
        backend: Backend,
        signature: Signature,
        sensitivities: list[Sensitivity],
        runner: Callable[..., Runner],
        batch: int,
    ) -> None:
        """`runner` is `Network.runner`."""
        self.backend, self.signature, self.runner = backend, signature, runner
        self.timed = {name for name, (_, leading) in signature.inputs.items() if leading == 2}
        self.tables = {each: each.tables(backend.xp) for each in sensitivities}
        self.seeds: Arrays = {}
        # Those with the same number of colours run as one Program.
        self.groups: dict[int, list[Sensitivity]] = defaultdict(list)
        for each in sensitivities:
            self.groups[each.colours].append(each)
            self.seeds |= each.seeds(backend.xp, batch, signature.dtype)
        self.depths = {
            x.direction.of(state.name): state.depth for x in sensitivities for state in x.pattern.states
        }

    def carry(self, call: Call, tangents: Arrays) -> Arrays:
        """The tangents after a call's steps. Where none are given, they start as those of its state."""
        carried: Arrays = {}
        for colours, group in self.groups.items():
            runner = self.runner(self.backend, call, None, tuple(each.direction for each in group))
            own = [state for state in runner.initial.states if state.name in self.depths]
            state = None
            if call.state is not None:
                state = {
                    x.name: call.state[x.name].repeat(colours, int(x.stacked)) for x in self.signature.states
                }
                state |= tangents or {
                    x.name: self.backend.xp.zeros(x.array_shape(colours * call.batch), runner.dtype)
                    for x in own
                }
            # Each colour has its own copy of the inputs, so they are made a few steps at a time.
            step_bytes = colours * sum(call.inputs[name][:1].nbytes for name in self.timed)
            length = max(1, self.backend.span_bytes // 2 // max(step_bytes, 1))
            for start in range(0, max(call.steps, 1), length):
                part = self.during(call, start, min(start + length, call.steps))
                _, state = runner.infer(self._repeated(part, state, colours))
            assert state is not None
            carried |= {each.name: state[each.name] for each in own}
        return carried

    def gradients(self, tangents: Arrays, d_state: Arrays) -> Arrays:
        """Of the weights, given the cotangent of the state whose tangents these are."""
        xp = self.backend.xp
        return {x.weight.name: x.gradient(xp, tables, tangents, d_state) for x, tables in self.tables.items()}

    def during(self, call: Call, start: int, stop: int) -> Call:
        if (start, stop) == (0, call.steps):
            return call
        return replace(
            call,
            steps=stop - start,
            inputs={name: x[start:stop] if name in self.timed else x for name, x in call.inputs.items()},
            lengths=None if call.lengths is None else (call.lengths - start).clip(0, stop - start),
            resets=None if call.resets is None else call.resets[start:stop],
        )

    def _repeated(self, call: Call, state: Arrays | None, colours: int) -> Call:
        inputs = {name: array.repeat(colours, int(name in self.timed)) for name, array in call.inputs.items()}
        repeated = Call(
            call.params, inputs | self.seeds, call.symbols, state, call.steps, call.batch * colours
        )
        repeated.lengths = None if call.lengths is None else call.lengths.repeat(colours)
        repeated.resets = None if call.resets is None else call.resets.repeat(colours, 1)
        return repeated
