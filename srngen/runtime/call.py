"""A call's arrays, checked against the spec and made ready for the kernels."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from srngen.backends.base import Array, Arrays, Backend
from srngen.errors import InputError
from srngen.ir.nodes import STEP, Shape
from srngen.ir.program import Lowered
from srngen.language import limits
from srngen.language.index_sources import index_sources
from srngen.language.recurrence import Recurrence
from srngen.language.sizes import is_count
from srngen.runtime.arrays import as_array, counting, module_of, move
from srngen.runtime.memory import TINY, require

_NO_NAMES: frozenset[str] = frozenset()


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
    # Whether the caller may change its arrays before the backward pass, and the inputs that are not its own.
    borrowed: bool = False
    converted: frozenset[str] = _NO_NAMES
    # Whether the backward pass is sure to get the same params, as a framework's is. They then need no copy.
    keeps_params: bool = False
    # The bytes of `memory_limit` that the caller has taken.
    reserved: int = 0
    # Where the results go, by collection, if the call runs whole. It does if the tape is among them.
    into: dict[str, Any] | None = None


class Interface:
    """What a network's calls must look like. An array that is right already costs a few comparisons."""

    def __init__(self, spec: Recurrence, lowered: Lowered, dtype: np.dtype, inner_batch: Shape = ()) -> None:
        """`inner_batch` has the axes that each input, state and output has in front of the spec's own."""
        self.dtype, self.states, self.inner_batch = dtype, (states := lowered.step.states), inner_batch
        self.constants = lowered.constants
        self._moved_constants: dict[Backend, Arrays] = {}
        self.params = {x.name: x.shape for x in lowered.declared if x.collection == "params"}
        self.frozen = frozenset(name for name, param in spec.params.items() if not param.trainable)
        self.trainable = [name for name in self.params if name not in self.frozen]
        self.depths = {state.name: state.depth for state in states}
        self.state_shapes = lru_cache(maxsize=64)(self._state_shapes)
        self.outputs = {result.name: node.shape for result, node in lowered.step.results.items()}
        self.output_shapes = lru_cache(maxsize=64)(self._output_shapes)
        # Each Input and Static, with its number of leading axes.
        self.inputs = {
            x.name: (x.shape, int(x.variability)) for x in lowered.declared if x.collection == "inputs"
        }
        self.timed = frozenset(name for name, (_, leading) in self.inputs.items() if leading == STEP)
        # The arrays that hold indices.
        self.indices = {name for name, whole in index_sources(spec).items() if whole} - {
            *self.trainable,
            *spec.vars,
        }
        # What may come as symbols. For a vector of indices, of one element or of a complex scalar's parts,
        # integers are values that lack an axis.
        direct = index_sources(spec, through_sums=False)
        shapes = {name: self.inputs[name][0][len(inner_batch) :] for name in spec.inputs | spec.statics}
        self.one_hot = {
            name
            for name, shape in shapes.items()
            if len(shape) == 1 and shape != (1,) and not (direct.get(name) or spec.declarations[name].pairs)
        }

    def check(
        self,
        backend: Backend,
        params: Any,
        inputs: Any,
        state: Any = None,
        lengths: Any = None,
        resets: Any = None,
        steps: Any = None,
        batch: Any = None,
        *,
        convert: bool = True,
    ) -> Call:
        """Without `convert`, the inputs and resets stay as they came, to be converted in segments."""
        xp, inputs = backend.xp, {} if inputs is None else inputs
        if type(inputs) is not dict or inputs.keys() != self.inputs.keys():
            check_names("inputs", inputs, self.inputs)
        if not (steps is None or is_count(steps, 0)) or not (batch is None or is_count(batch, 0)):
            raise InputError(
                f"steps and batch must be whole numbers; steps is {steps!r} and batch {batch!r}."
            )
        given: Arrays = {}
        symbols, stated = _NO_NAMES, (steps, batch)
        for name, (shape, leading) in self.inputs.items():
            array = inputs[name]
            if type(array) is not xp.ndarray or array.dtype is not self.dtype:
                array = unmasked(array, f"inputs[{name!r}]")
                if (
                    name in self.one_hot
                    and array.dtype.kind in "iu"
                    and array.ndim == leading + len(shape) - 1
                ):
                    symbols, shape = symbols | {name}, shape[:-1]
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
            self.arrays(backend, "params", params, self.params), given, symbols, None, int(steps), int(batch)
        )
        if self.constants:
            call.params = call.params | self._constants_on(backend)
        if state is not None:
            call.state = self.arrays(backend, "state", state, self.state_shapes(call.batch))
        if lengths is not None:
            call.lengths = move(_lengths(lengths, call, self.inner_batch), xp, np.int64)
        if resets is not None:
            call.resets = _resets(resets, call, self.inner_batch)
        return self.convert(backend, call) if convert else call

    def convert(self, backend: Backend, call: Call, start: int = 0) -> Call:
        """Check and convert the inputs and resets, in place. Messages count the steps from `start`."""
        xp, given = backend.xp, call.inputs
        if call.resets is not None:
            call.resets = move(_flags(call.resets, call, start), xp, bool)
        for name, array in given.items():
            if name in call.symbols:
                array = _symbols(name, array, self.inputs[name][0][-1], call, start, name in self.timed)
            if type(array) is not xp.ndarray or array.dtype is not self.dtype or not array.flags.c_contiguous:
                given[name] = moved = self._converted(backend, array, f"inputs[{name!r}]")
                if moved is not array and moved.base is None:
                    call.converted |= {name}
        return call

    def during(self, call: Call, start: int, stop: int, state: Arrays | None) -> Call:
        """Some steps of a call, from this state."""
        inputs = {name: x[start:stop] if name in self.timed else x for name, x in call.inputs.items()}
        steps = min(stop, call.steps) - start
        segment = Call(call.params, inputs, call.symbols, state, steps, call.batch, reserved=call.reserved)
        segment.lengths = None if call.lengths is None else (call.lengths - start).clip(0, steps)
        segment.resets = None if call.resets is None else call.resets[start:stop]
        return segment

    def _constants_on(self, backend: Backend) -> Arrays:
        if backend not in self._moved_constants:
            moved = {name: self._converted(backend, x, "A constant") for name, x in self.constants.items()}
            if backend.xp is not np:
                # Later calls may run in other streams, which would not wait for the copies.
                backend.xp.cuda.Device().synchronize()
            self._moved_constants[backend] = moved
        return self._moved_constants[backend]

    def _output_shapes(self, *leading: int) -> dict[str, Shape]:
        return {name: leading + shape for name, shape in self.outputs.items()}

    def _state_shapes(self, batch: int) -> dict[str, Shape]:
        return {state.name: state.array_shape(batch) for state in self.states}

    def arrays(self, backend: Backend, label: str, given: Any, shapes: Mapping[str, Shape]) -> Arrays:
        if type(given) is not dict or given.keys() != shapes.keys():
            check_names(label, given, shapes)
        checked, kind, dtype = {}, backend.xp.ndarray, self.dtype
        for name, shape in shapes.items():
            array = given[name]
            if type(array) is not kind or array.dtype is not dtype or not array.flags.c_contiguous:
                array = unmasked(array, f"{label}[{name!r}]")
                if array.shape == shape:
                    array = self._converted(backend, array, f"{label}[{name!r}]")
            if array.shape != shape:
                raise _misshapen(f"{label}[{name!r}]", array.shape, shape)
            checked[name] = array
        return checked

    def cotangents_of(
        self, backend: Backend, call: Call, d_outputs: Any, d_state: Any
    ) -> tuple[Arrays, Arrays]:
        outputs, state = self.output_shapes(call.steps, call.batch), self.state_shapes(call.batch)
        return (
            self.cotangents(backend, "The outputs' cotangent", d_outputs, outputs),
            self.cotangents(backend, "The state's cotangent", d_state, state),
        )

    def cotangents(self, backend: Backend, label: str, given: Any, shapes: Mapping[str, Shape]) -> Arrays:
        """Like `arrays`, but any may be None or left out, and is then left out."""
        if given is None:
            return {}
        if type(given) is not dict or not given.keys() <= shapes.keys():
            check_names(label, given, shapes, optional=True)
        present = {name: array for name, array in given.items() if array is not None}
        shapes = shapes if len(present) == len(shapes) else {name: shapes[name] for name in present}
        return self.arrays(backend, label, present, shapes)

    def _converted(self, backend: Backend, array: Array, label: str) -> Array:
        ready = type(array) is backend.xp.ndarray and array.dtype == self.dtype and array.flags.c_contiguous
        if not ready and (needed := array.size * self.dtype.itemsize) > TINY:
            require(backend, needed, None, f"A contiguous {self.dtype} copy of {label}")
        return move(array, backend.xp, self.dtype)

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


def unmasked(value: Any, label: str) -> Array:
    """An array, of which no element is marked as missing."""
    if isinstance(value, np.ndarray) and type(value) is not np.ndarray and np.ma.is_masked(value):
        raise InputError(f"{label} has masked elements, which would be read as numbers. Fill them in first.")
    return as_array(value, label)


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


def _lengths(value: Any, call: Call, inner_batch: Shape) -> Array:
    lengths = unmasked(value, "lengths")
    if lengths.shape != (expected := (call.batch, *inner_batch)):
        raise _misshapen("lengths", lengths.shape, expected)
    if lengths.dtype.kind not in "iu" and lengths.size:
        raise InputError(f"lengths must be integers, not {lengths.dtype}.")
    if (wrong := (lengths < 0) | (lengths > call.steps)).any():
        row = int(wrong.argmax())
        raise InputError(
            f"lengths[{row}] is {int(lengths.ravel()[row])}; each must be from 0 to T = {call.steps}."
        )
    return lengths


def _resets(value: Any, call: Call, inner_batch: Shape) -> Array:
    resets = unmasked(value, "resets")
    if resets.shape != (expected := (call.steps, call.batch, *inner_batch)):
        raise _misshapen("resets", resets.shape, expected, leading=2)
    return resets


def _flags(resets: Array, call: Call, start: int) -> Array:
    if resets.dtype.kind != "b":
        wrong = _live((resets != 0) & (resets != 1), call)
        if found := _first(resets, wrong, start):
            raise InputError(f"resets has {found}; it takes booleans, or 0 and 1.")
    return resets


def _symbols(name: str, symbols: Array, count: int, call: Call, start: int, timed: bool) -> Array:
    """Symbols that are safe to look up: those in the padding are replaced."""
    if count > limits.SYMBOLS:
        raise InputError(f"{name} has {count:,} symbols; the limit is {limits.SYMBOLS:,}.")
    symbols = _live(symbols, call) if timed else symbols
    if found := _first(symbols, (symbols < 0) | (symbols >= count), start):
        raise InputError(f"inputs[{name!r}] has the symbol {found}; it takes 0 to {count - 1}.")
    return symbols


def _live(array: Array, call: Call) -> Array:
    """A (T, B) array, with zero in the padding."""
    if call.lengths is None:
        return array
    xp = module_of(array)
    return array * (counting(xp, 0, call.steps, call.lengths.ndim) < move(call.lengths, xp))


def _first(array: Array, wrong: Array, start: int) -> str:
    """The first wrong element of a (T, B) or (B,) array and its place, in words, if there is one."""
    if not wrong.any():
        return ""
    index = tuple(map(int, np.unravel_index(int(wrong.argmax()), wrong.shape)))
    return f"{array[index].item()} at {(start + index[0], *index[1:]) if index[1:] else index}"
