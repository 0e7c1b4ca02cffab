"""The two passes of a folded call, on a backend's arrays."""

from srngen.backends.base import Backend
from srngen.bridge.task import DECLARED, OUTPUTS, STATE, Keyed, Task, keyed, named
from srngen.compiled import Tape
from srngen.runtime.call import Call


def forward(task: Task, backend: Backend, call: Call) -> tuple[Keyed, Tape | None]:
    """The results, and a tape if any gradient is wanted."""
    if task.wanted:
        outputs, state, tape = task.net.forward(backend, call, task.wrt)
    else:
        (outputs, state), tape = task.net.runner(backend, call, training=False).infer(call), None
    return keyed(OUTPUTS, outputs) | keyed(STATE, state), tape


def backward(task: Task, backend: Backend, call: Call, tape: Tape | None, cotangents: Keyed) -> Keyed:
    given = named(OUTPUTS, cotangents), named(STATE, cotangents)
    d_params, d_inputs, d_state = task.net.backward(backend, call, task.wrt, tape, *given)
    found = keyed(DECLARED, d_params | d_inputs) | keyed(STATE, d_state)
    return {key: found[key] for key, _ in task.wanted}
