"""One spec at fixed sizes, forward and backward, on flat lists of tensors and below autograd."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from itertools import compress
from typing import Any, NamedTuple

import sympy
import torch
from torch import Tensor

from srngen.backends.base import Backend
from srngen.bridge import kernels
from srngen.bridge.folding import Folding
from srngen.bridge.task import Keyed, checked
from srngen.compiled import Compiled, Tape
from srngen.errors import InputError
from srngen.ir.program import Program
from srngen.language.recurrence import Recurrence
from srngen.lowering.equations import lower
from srngen.runtime.call import Call
from srngen.torch.choice import device_of
from srngen.torch.devices import Device
from srngen.torch.streaming import Repeat

# Every Cell of this process by its key, which is how an operator names one.
CELLS: dict[str, "Cell"] = {}


class Arguments(NamedTuple):
    """A call, in the types that an operator takes."""

    key: str
    # The parameters, the inputs and, unless the call starts afresh, the state, each in the Cell's order.
    tensors: Sequence[Tensor]
    lengths: Tensor | None
    resets: Tensor | None
    steps: int | None
    batch: int | None
    dtype: torch.dtype

    @property
    def device(self) -> torch.device:
        return self.tensors[0].device if self.tensors else torch.device("cpu")


class Cell:
    def __init__(self, key: str, spec: Recurrence, sizes: Mapping[str, int], limit: float | None) -> None:
        self.key = key
        self.networks = {
            torch.float32: Compiled(spec, sizes, dtype="float32", memory_limit=limit),
            torch.float64: Compiled(spec, sizes, dtype="float64", memory_limit=limit),
        }
        self.interface = interface = self.networks[torch.float32].interface
        self.params, self.inputs = tuple(interface.params), tuple(interface.inputs)
        self.outputs, self.states = tuple(interface.outputs), tuple(each.name for each in interface.states)
        self.frozen = frozenset(name for name, param in spec.params.items() if not param.trainable)
        # The positions of the tensors that hold indices, whose type says nothing of a call's precision.
        self.indices = tuple(
            i for i, name in enumerate(self.params + self.inputs) if name in interface.indices
        )
        # The way round the runtime for a call that is like the last one in inference.
        self.repeat: Repeat | None = None
        self._last: tuple[Any, ...] = ()

    @staticmethod
    def of(spec: Recurrence, sizes: Mapping[str, int], limit: float | None) -> "Cell":
        """Layers that compute the same share a Cell, and so share kernels and torch.compile's graphs."""
        lowered = lower(spec, sizes)
        params = [(name, param.shape, param.trainable) for name, param in spec.params.items()]
        inputs = [[(name, x.shape) for name, x in group.items()] for group in (spec.inputs, spec.statics)]
        text = repr((params, inputs, dict(sizes), limit, _listing(lowered.step), _listing(lowered.initial)))
        digest = hashlib.sha256(text.encode())
        for array in lowered.constants.values():
            digest.update(array.tobytes())
        key = f"{spec.name}-{digest.hexdigest()[:16]}"
        return CELLS.get(key) or CELLS.setdefault(key, Cell(key, spec, sizes, limit))

    def forward(self, arguments: Arguments, wanted: Sequence[bool] | None) -> list[Tensor]:
        """The outputs and the final state. Then, given which tensors want gradients, the tape's handle."""
        device, net = device_of(arguments.device), self.networks[arguments.dtype]
        with device.activate():
            given, tape = self._given(device, arguments), None
            if wanted is not None and any(wanted):
                call = _checked(net, device, given)
                outputs, state, tape = net.forward(device.backend, call, self._wrt(wanted))
            else:
                outputs, state = net.infer(device.backend, *given)
                self._expect(net, device.backend, arguments, given)
            results = [device.tensor(outputs[name]) for name in self.outputs]
            results += [device.tensor(state[name]) for name in self.states]
        if wanted is not None:
            results.append(_handle(arguments.device, tape))
        return results

    def backward(
        self,
        arguments: Arguments,
        wanted: Sequence[bool],
        handle: Tensor,
        cotangents: Sequence[Tensor | None],
    ) -> list[Tensor]:
        """The wanted gradients, given a cotangent or None for each output and each part of the state."""
        device, net = device_of(arguments.device), self.networks[arguments.dtype]
        # There is none if a hook has copied the handle, or the graph was traced under no_grad.
        tape = getattr(handle.untyped_storage(), "tape", None)
        with device.activate():
            call = _checked(net, device, self._given(device, arguments))
            given = (None if each is None else device.array(each) for each in cotangents)
            d_outputs = dict(zip(self.outputs, given, strict=False))
            d_final = dict(zip(self.states, given, strict=True))
            d_params, d_inputs, d_state = net.backward(
                device.backend, call, self._wrt(wanted), tape, d_outputs, d_final
            )
            found = [*map(d_params.get, self.params), *map(d_inputs.get, self.inputs)]
            found += map(d_state.get, self.states)
            return [device.tensor(array) for array, wants in zip(found, wanted, strict=False) if wants]

    def differentiable(self, needed: Sequence[bool]) -> list[bool]:
        """Of the tensors that autograd asks about, those that are not frozen parameters."""
        if not self.frozen:
            return list(needed)
        return [needs and name not in self.frozen for name, needs in zip(self.names, needed, strict=False)]

    @property
    def names(self) -> tuple[str, ...]:
        return self.params + self.inputs + self.states

    def result_shapes(self, arguments: Arguments) -> list[tuple[Any, ...]]:
        """What `forward` would give, for sizes that may be symbolic."""
        interface, steps = self.interface, arguments.steps
        leading = [count for _, count in interface.inputs.values()]
        batch_axes = [count - 1 for count in leading] + [int(each.stacked) for each in interface.states]
        batched: list[Any] = list(zip(arguments.tensors[len(self.params) :], batch_axes, strict=False))
        batched += [(arguments.lengths, 0), (arguments.resets, 1)]
        sizes = [x.shape[axis] for x, axis in batched if x is not None and x.ndim > axis]
        batch = arguments.batch if arguments.batch is not None else sizes[0] if sizes else 1
        if 2 in leading:
            steps = batched[leading.index(2)][0].shape[0]
        if steps is None:
            raise InputError("This spec has no Input, so each call needs steps=T.")
        outputs = [(steps, batch, *shape) for shape in interface.outputs.values()]
        return outputs + [state.array_shape(batch) for state in interface.states]

    def _given(self, device: Device, arguments: Arguments) -> tuple[Any, ...]:
        """The arguments of a direct call."""
        _, tensors, lengths, resets, steps, batch, _ = arguments
        arrays = map(device.array, tensors)  # Each zip takes its share.
        params = dict(zip(self.params, arrays, strict=False))
        inputs = dict(zip(self.inputs, arrays, strict=False))
        state = dict(zip(self.states, arrays, strict=False)) or None
        lengths = None if lengths is None else device.array(lengths)
        resets = None if resets is None else device.array(resets)
        return (params, inputs, state, lengths, resets, steps, batch)

    def _expect(self, net: Compiled, backend: Backend, arguments: Arguments, given: tuple[Any, ...]) -> None:
        """Prepare for more calls like this one, when it is the second of its kind in a row."""
        _, tensors, lengths, resets, steps, batch, dtype = arguments
        if lengths is resets is steps is batch is None and len(tensors) == len(self.names):
            kind = (backend, tensors[len(self.params)].shape, dtype)
            if kind == self._last[1:] and self._last[0] and backend.takes_foreign_memory:
                repeat = Repeat(
                    net, backend, call := net.interface.check(backend, *given, convert=False), dtype
                )
                self.repeat = repeat if repeat.is_small and not call.symbols else None
            self._last = (kind != self._last[1:], *kind)

    def _wrt(self, wanted: Sequence[bool]) -> frozenset[str]:
        return frozenset(compress(self.params + self.inputs, wanted))


def _checked(net: Compiled, device: Device, given: tuple[Any, ...]) -> Call:
    """Autograd raises if a parameter changes before the backward pass."""
    call = net.interface.check(device.backend, *given)
    call.keeps_params = True
    return call


def forward_pass(folding: Folding, tensors: Keyed) -> tuple[Keyed, Tensor]:
    """As `Cell.forward`, for any network that is derived from a Cell's."""
    task, place = folding.task, next(iter(tensors.values())).device
    with (device := device_of(place)).activate():
        call = checked(task.net, device.backend, _each(device.array, tensors), task.steps, task.batch)
        results, tape = kernels.forward(task, device.backend, call)
        return _each(device.tensor, results), _handle(place, tape, folding.layout)


def backward_pass(folding: Folding, tensors: Keyed, handle: Tensor, cotangents: Keyed) -> Keyed:
    task, storage = folding.task, handle.untyped_storage()
    layout = getattr(storage, "layout", ())
    fits = layout == folding.layout or (layout is None and not folding.original.mapped)
    with (device := device_of(handle.device)).activate():
        call = checked(task.net, device.backend, _each(device.array, tensors), task.steps, task.batch)
        tape = storage.tape if fits else None  # type: ignore[attr-defined]
        return _each(
            device.tensor, kernels.backward(task, device.backend, call, tape, _each(device.array, cotangents))
        )


def _each(convert: Callable[[Any], Any], arrays: Keyed) -> Keyed:
    return {key: convert(x) for key, x in arrays.items()}


def _handle(device: torch.device, tape: Tape | None, layout: Any = None) -> Tensor:
    """An empty tensor that keeps a tape alive.

    A tape may be several arrays, of sizes that follow the free memory, and an operator's results cannot.
    Saved for the backward pass, the handle is released as the tape itself would be: after that pass, or at
    once under activation checkpointing.
    """
    handle = torch.empty(0, dtype=torch.uint8, device=device)
    vars(handle.untyped_storage()).update(tape=tape, layout=layout)
    return handle


def _listing(program: Program) -> list[Any]:
    """All that a Program computes, in values whose text is the same in every process."""
    number = {node: position for position, node in enumerate(program.nodes)}
    lines: list[Any] = []
    for node in program.nodes:
        values = [getattr(node, field.name) for field in fields(node) if field.name != "operands"]
        exact = [sympy.srepr(value) if isinstance(value, sympy.Basic) else value for value in values]
        lines.append((type(node).__name__, exact, [number[operand] for operand in node.operands]))
    lines += [(result, number[node]) for result, node in program.results.items()]
    return lines + [(number[delay], number[feed]) for delay, feed in program.feeds.items()]
