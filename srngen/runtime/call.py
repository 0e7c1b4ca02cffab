"""A call's arrays, checked against the spec and made ready for the kernels."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from srngen.backends.base import Array, Arrays
from srngen.errors import InputError
from srngen.ir.nodes import Shape, State
from srngen.language import limits
from srngen.language.recurrence import Recurrence
from srngen.language.sizes import is_count
from srngen.runtime.arrays import as_array, module_of, move

_NO_SYMBOLS: frozenset[str] = frozenset()


@dataclass(slots=True)
class Call:
    """Contiguous arrays of the backend's kind. All but `lengths` and `resets` have the network's dtype."""

    params: Arrays
    # Inputs and Statics; those named in `symbols` hold one-hot symbols.
    inputs: Arrays
    symbols: frozenset[str]
    state: Arrays | None
    steps: int
    batch: int
    lengths: Array | None = None
    resets: Array | None = None


class Signature:
    """What a network's calls must look like. An array that is right already costs a few comparisons."""

    def __init__(
        self, spec: Recurrence, shapes: Mapping[str, Shape], states: list[State], dtype: np.dtype
    ) -> None:
        self.dtype, self.states = dtype, states
        self.params = {name: shapes[name] for name in spec.params}
        self.outputs = {var.name: shapes[var.name] for var in spec.outputs}
        # Each Input and Static, with its number of leading axes.
        self.inputs = {
            name: (shapes[name], 2 if name in spec.inputs else 1) for name in spec.inputs | spec.statics
        }

    def check(
        self,
        xp: ModuleType,
        params: Any,
        inputs: Any,
        state: Any = None,
        lengths: Any = None,
        resets: Any = None,
        steps: Any = None,
        batch: Any = None,
    ) -> Call:
        inputs = {} if inputs is None else inputs
        if type(inputs) is not dict or inputs.keys() != self.inputs.keys():
            check_names("inputs", inputs, self.inputs)
        if not (steps is None or is_count(steps, 0)) or not (batch is None or is_count(batch, 0)):
            raise InputError(
                f"steps and batch must be whole numbers; steps is {steps!r} and batch {batch!r}."
            )
        given: Arrays = {}
        symbols, stated = _NO_SYMBOLS, (steps, batch)
        for name, (shape, leading) in self.inputs.items():
            array = inputs[name]
            if type(array) is not xp.ndarray or array.dtype is not self.dtype:
                array = as_array(array, f"inputs[{name!r}]")
                if array.dtype.kind in "iu" and array.ndim == leading and len(shape) == 1:
                    symbols, shape = symbols | {name}, ()
            found = array.shape
            if len(found) >= leading:
                batch = found[leading - 1] if batch is None else batch
                steps = found[0] if steps is None and leading == 2 else steps
            if found != (expected := (steps, batch, *shape)[2 - leading :]):
                raise _misshapen(f"inputs[{name!r}]", found, expected, leading, _reasons(*stated, given))
            given[name] = array
        if steps is None:
            raise InputError("This spec has no Input, so each call needs steps=T.")
        if batch is None:
            batch = self._batch_of(state, lengths, resets)

        call = Call(
            self.arrays(xp, "params", params, self.params), given, symbols, None, int(steps), int(batch)
        )
        if state is not None:
            call.state = self.arrays(xp, "state", state, self.state_shapes(call.batch))
        if lengths is not None:
            call.lengths = move(_lengths(lengths, call), xp, np.int64)
        if resets is not None:
            call.resets = move(_resets(resets, call), xp, bool)
        for name, array in given.items():
            if name in symbols:
                array = _symbols(name, array, self.inputs[name][0][0], call)
            if type(array) is not xp.ndarray or array.dtype is not self.dtype or not array.flags.c_contiguous:
                given[name] = move(array, xp, self.dtype)
        return call

    def state_shapes(self, batch: int) -> dict[str, Shape]:
        return {state.name: state.array_shape(batch) for state in self.states}

    def arrays(self, xp: ModuleType, label: str, given: Any, shapes: Mapping[str, Shape]) -> Arrays:
        if type(given) is not dict or given.keys() != shapes.keys():
            check_names(label, given, shapes)
        checked, kind, dtype = {}, xp.ndarray, self.dtype
        for name, shape in shapes.items():
            array = given[name]
            if type(array) is not kind or array.dtype is not dtype or not array.flags.c_contiguous:
                array = move(as_array(array, f"{label}[{name!r}]"), xp, dtype)
            if array.shape != shape:
                raise _misshapen(f"{label}[{name!r}]", array.shape, shape)
            checked[name] = array
        return checked

    def cotangents(self, xp: ModuleType, label: str, given: Any, shapes: Mapping[str, Shape]) -> Arrays:
        """Like `arrays`, but what is left out counts as zero."""
        if given is not None and (type(given) is not dict or not given.keys() <= shapes.keys()):
            check_names(label, given, shapes, optional=True)
        filled = dict(given or {})
        for name, shape in shapes.items():
            if filled.get(name) is None:
                filled[name] = xp.zeros(shape, self.dtype)
        return self.arrays(xp, label, filled, shapes)

    def _batch_of(self, state: Any, lengths: Any, resets: Any) -> int:
        held = state if isinstance(state, Mapping) else {}
        axes = [(held.get(each.name), int(each.stacked)) for each in self.states] + [
            (lengths, 0),
            (resets, 1),
        ]
        shapes = [(as_array(value, "An argument").shape, axis) for value, axis in axes if value is not None]
        return next((shape[axis] for shape, axis in shapes if len(shape) > axis), 1)


def check_names(label: str, given: Any, expected: Collection[str], optional: bool = False) -> None:
    names = ", ".join(map(repr, expected)) or "nothing"
    if not isinstance(given, Mapping):
        raise InputError(f"{label} must be a dict of arrays by name ({names}), not {type(given).__name__}.")
    problems = [f"has the unknown name {name!r}" for name in given if name not in expected]
    problems += [f"is missing {name!r}" for name in expected if name not in given and not optional]
    if problems:
        raise InputError(f"{label} {' and '.join(problems)}; it takes {names}.")


def _misshapen(
    label: str, found: Shape, expected: tuple[Any, ...], leading: int = 0, why: str = ""
) -> InputError:
    if not leading:
        return InputError(f"{label} has shape {found}; it needs {expected}.")
    axes = ", ".join(map(str, [*"TB"[2 - leading :], *expected[leading:]]))
    known = "" if None in expected or len(found) != len(expected) else f" = {expected}{why}"
    return InputError(f"{label} has shape {found}; it needs ({axes}){known}.")


def _reasons(steps: int | None, batch: int | None, earlier: Arrays) -> str:
    """What settled T and B before the array that disagrees."""
    reasons = [f"{name} is {size}" for name, size in [("steps", steps), ("batch", batch)] if size is not None]
    reasons += [f"inputs[{name!r}] has shape {array.shape}" for name, array in earlier.items()]
    return f", as {' and '.join(reasons)}" if reasons else ""


def _lengths(value: Any, call: Call) -> Array:
    lengths = as_array(value, "lengths")
    if lengths.shape != (call.batch,):
        raise _misshapen("lengths", lengths.shape, (call.batch,))
    if lengths.dtype.kind not in "iu" and lengths.size:
        raise InputError(f"lengths must be integers, not {lengths.dtype}.")
    if (wrong := (lengths < 0) | (lengths > call.steps)).any():
        row = int(wrong.argmax())
        raise InputError(f"lengths[{row}] is {int(lengths[row])}; each must be from 0 to T = {call.steps}.")
    return lengths


def _resets(value: Any, call: Call) -> Array:
    resets = as_array(value, "resets")
    if resets.shape != (call.steps, call.batch):
        raise _misshapen("resets", resets.shape, (call.steps, call.batch), leading=2)
    return resets


def _symbols(name: str, symbols: Array, count: int, call: Call) -> Array:
    """Symbols that are safe to look up: those in the padding are replaced."""
    if count > limits.SYMBOLS:
        raise InputError(f"{name} has {count:,} symbols; the limit is {limits.SYMBOLS:,}.")
    xp = module_of(symbols)
    if call.lengths is not None and symbols.ndim == 2:
        symbols = xp.where(xp.arange(call.steps)[:, None] < move(call.lengths, xp), symbols, 0)
    if (wrong := (symbols < 0) | (symbols >= count)).any():
        index = tuple(map(int, np.unravel_index(int(wrong.argmax()), symbols.shape)))
        raise InputError(
            f"inputs[{name!r}] has the symbol {int(symbols[index])} at {index}; it takes 0 to {count - 1}."
        )
    return symbols
