"""A call together with its tangents, as one call of a derived network."""

from dataclasses import replace

from srngen.backends.base import Arrays, Backend
from srngen.compiled import Compiled
from srngen.runtime.call import Call


def push_forward(
    net: Compiled, backend: Backend, call: Call, tangents: Arrays, d_state: Arrays
) -> tuple[Arrays, Arrays, Arrays, Arrays]:
    """The outputs, the final state, and their tangents. `d_state` adds to the tangent of a learned start."""
    derived, direction = net.with_tangents(tangents)
    seeds = {direction.of(name): array for name, array in tangents.items()}
    both = replace(call, params=call.params | seeds, inputs=call.inputs | seeds)
    runner = derived.runner(backend, both, training=False)
    if call.state is not None:
        both.state = call.state | {direction.of(x): backend.xp.zeros_like(y) for x, y in call.state.items()}
    elif d_state:
        both.state = runner.initial.state(runner.initial.values(both)[0])
    for name, array in d_state.items():
        assert both.state is not None
        both.state[direction.of(name)] += array
    outputs, state = runner.infer(both)
    names = net.interface.outputs, net.interface.depths
    return (
        {name: outputs[name] for name in names[0]},
        {name: state[name] for name in names[1]},
        {name: outputs[direction.of(name)] for name in names[0]},
        {name: state[direction.of(name)] for name in names[1]},
    )
