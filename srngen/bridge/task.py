"""A call as a framework's transforms see it: arrays by key, with an axis in front for each vmap."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from srngen.backends.base import Backend
from srngen.backends.numpy import NumpyBackend
from srngen.compiled import Compiled
from srngen.ir.nodes import Shape
from srngen.runtime.call import Call


class Key(NamedTuple):
    collection: str
    name: str


# Params, Inputs and Statics are one collection here, since an ensemble passes some Params as Statics.
DECLARED, STATE, OUTPUTS, MASKS = "declared", "state", "outputs", "masks"
LENGTHS, RESETS = Key(MASKS, "lengths"), Key(MASKS, "resets")
# Arrays of any framework or backend.
Keyed = dict[Key, Any]

_HOST = NumpyBackend()


@dataclass(frozen=True)
class Task:
    """All that there is to know of a call besides its arrays."""

    net: Compiled
    steps: int
    batch: int
    # The size of each vmap, outermost first. Results have these axes in front of their own. So does each
    # argument, but with size 1 along those that it is not mapped over.
    mapped: Shape = ()
    # The arguments whose gradients are wanted, each with its gradient's sizes along those axes. Where one is
    # 1, the gradient is summed. A forward pass records its tape for these.
    wanted: tuple[tuple[Key, Shape], ...] = ()

    @staticmethod
    def of(net: Compiled, blanks: Keyed, steps: Any, batch: Any) -> "Task":
        """Check a call with no vmap by its shapes, given a `blank` for each array."""
        call = checked(net, _HOST, blanks, steps, batch, convert=False)
        return Task(net, call.steps, call.batch)

    @property
    def results(self) -> dict[Key, Shape]:
        interface = self.net.interface
        shapes = keyed(OUTPUTS, interface.output_shapes(self.steps, self.batch))
        shapes |= keyed(STATE, interface.state_shapes(self.batch))
        return {key: self.mapped + shape for key, shape in shapes.items()}

    @property
    def wrt(self) -> frozenset[str]:
        return frozenset(key.name for key, _ in self.wanted if key.collection == DECLARED)

    def gradients(self, arrays: Keyed) -> dict[Key, Shape]:
        return {key: front + tuple(arrays[key].shape[len(front) :]) for key, front in self.wanted}

    def differentiable(self, arrays: Keyed) -> Keyed:
        """Without the masks and the frozen Params."""
        fixed = {LENGTHS, RESETS, *(Key(DECLARED, name) for name in self.net.interface.frozen)}
        return {key: x for key, x in arrays.items() if key not in fixed}

    def wanting(self, arrays: Keyed) -> "Task":
        """The same call, for gradients that are shaped as these arrays are."""
        fronts = {key: tuple(x.shape[: len(self.mapped)]) for key, x in self.differentiable(arrays).items()}
        return replace(self, wanted=tuple(sorted(fronts.items())))


def keyed(collection: str, named: Mapping[str, Any]) -> Keyed:
    return {Key(collection, name): value for name, value in named.items()}


def named(collection: str, arrays: Keyed) -> dict[str, Any]:
    return {key.name: value for key, value in arrays.items() if key.collection == collection}


def blank(shape: Shape, dtype: Any) -> np.ndarray:
    """What stands for an array whose values are not known. Only lengths, which are integers, are read."""
    return np.empty(shape, dtype) if np.dtype(dtype).kind == "f" else np.zeros(shape, dtype)


def checked(
    net: Compiled, backend: Backend, arrays: Keyed, steps: Any, batch: Any, convert: bool = True
) -> Call:
    """Where a state is given without its tangents, those are zero."""
    interface, declared = net.interface, named(DECLARED, arrays)
    params = {name: declared.pop(name) for name in interface.params}
    if (state := named(STATE, arrays)) and net.form.tangents:
        shapes = interface.state_shapes(batch)
        state |= {name: backend.xp.zeros(shapes[name], net.dtype) for name in shapes.keys() - state.keys()}
    masks = arrays.get(LENGTHS), arrays.get(RESETS)
    call = interface.check(backend, params, declared, state or None, *masks, steps, batch, convert=convert)
    call.keeps_params = True
    return call
