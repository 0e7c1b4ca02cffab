"""The two passes as callbacks that XLA makes, on its own buffers."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.buffer_callback import buffer_callback

from srngen.backends.base import Backend
from srngen.bridge import kernels
from srngen.bridge.folding import Folding
from srngen.bridge.task import DECLARED, OUTPUTS, STATE, Keyed, Task, checked, named
from srngen.ir.program import TAPE
from srngen.jax import tapes
from srngen.jax.devices import on_device
from srngen.runtime.arrays import module_of, move


def result_types(task: Task, words: int) -> Keyed:
    return _types(task, task.results) | tapes.types(task, words)


def gradient_types(task: Task, arrays: Keyed) -> Keyed:
    return _types(task, task.gradients(arrays))


def forward(task: Task, arrays: Keyed, words: int) -> Keyed:
    folding = Folding(jnp, task, arrays)
    types = _types(task, folding.task.results) | tapes.types(task, words)
    results, tape = tapes.apart(_call(_forward, folding, types, folding.fold(arrays)))
    return folding.results(results) | tape


def backward(task: Task, arrays: Keyed, tape: Keyed, cotangents: Keyed) -> Keyed:
    folding = Folding(jnp, task, arrays)
    arrays = folding.fold(arrays)
    # The gradient of a shared Param may come for each network.
    shapes = folding.task.gradients(arrays)
    shapes |= {key: (folding.task.batch, *shapes[key]) for key in shapes.keys() & folding.apart - folding.own}
    # A tape that lacks one of the mapped axes is of no use.
    tape = tape if tape and tape[tapes.WORDS].shape[:-1] == task.mapped else {}
    return folding.gradients(
        _call(_backward, folding, _types(task, shapes), arrays, tape, folding.fold(cotangents))
    )


def _types(task: Task, shapes: Keyed) -> Keyed:
    return {key: jax.core.ShapedArray(shape, task.net.dtype) for key, shape in shapes.items()}


def _call(run: Callable[..., Keyed], folding: Folding, types: Keyed, *groups: Keyed) -> Keyed:
    def callback(context: Any, *buffers: Keyed) -> None:
        with on_device(context, buffers) as (destinations, *given):
            backend, _ = folding.task.net.backend_for(destinations)
            with backend.activate():
                for key, array in run(folding, backend, destinations, *given).items():
                    if array is not (destination := destinations[key]):
                        destination[...] = move(array, module_of(destination))

    return buffer_callback(callback, types)(*groups) if types else {}


def _forward(folding: Folding, backend: Backend, destinations: Keyed, arrays: Keyed) -> Keyed:
    task, tape = folding.task, tapes.apart(destinations)[1]
    call = checked(task.net, backend, arrays, task.steps, task.batch)
    if tape:
        tape[tapes.STAMPS][...] = 0
    if _writes_to(backend, destinations):
        call.into = {"outputs": named(OUTPUTS, destinations), "new_state": named(STATE, destinations)}
        if tape:
            runner, room = task.net.runner(backend, call, task.wrt), tapes.elements(tape, task.net.dtype)
            if 0 < runner.tape_size(call) <= len(room):
                call.into[TAPE] = room
                tapes.stamp(tape, (runner, folding.layout))
                return kernels.forward(task, backend, call)[0]
    return kernels.forward(task.wanting({}), backend, call)[0]


def _backward(
    folding: Folding, backend: Backend, destinations: Keyed, arrays: Keyed, tape: Keyed, cotangents: Keyed
) -> Keyed:
    task, recorded = folding.task, None
    call = checked(task.net, backend, arrays, task.steps, task.batch)
    if _writes_to(backend, destinations):
        declared, runner = named(DECLARED, destinations), task.net.runner(backend, call, task.wrt)
        call.into = {"d_params": declared, "d_inputs": declared, "new_d_state": named(STATE, destinations)}
        if tape and tapes.is_stamped(tape, (runner, folding.layout)):
            recorded = runner, runner.recording_of(call, tapes.elements(tape, task.net.dtype))
    return kernels.backward(task, backend, call, recorded, cotangents)


def _writes_to(backend: Backend, destinations: Keyed) -> bool:
    return backend.takes_foreign_memory and module_of(next(iter(destinations.values()))) is backend.xp
