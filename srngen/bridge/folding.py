"""A call under any number of vmaps, as one call of the kernels.

Along some mapped axes a Param varies, or needs gradients of its own. Those axes number the networks of an
ensemble, and all others join the batch.
"""

import math
from types import ModuleType
from typing import Any

from srngen.bridge.task import DECLARED, LENGTHS, OUTPUTS, RESETS, STATE, Key, Keyed, Task, keyed
from srngen.ir.nodes import Shape


class Folding:
    """`task` is the kernels' call, which has no mapped axes. `xp` is the framework's array namespace."""

    def __init__(self, xp: ModuleType, task: Task, arrays: Keyed) -> None:
        net, mapped, interface = task.net, task.mapped, task.net.interface
        self.xp, self.original, self.count = xp, task, len(mapped)
        params = keyed(DECLARED, interface.params)
        own = {key: tuple(arrays[key].shape[: self.count]) for key in params}
        own = {key: front for key, front in own.items() if math.prod(front) != 1}
        apart = {key: front for key, front in task.wanted if key in params and math.prod(front) != 1}
        fronts = [*own.values(), *apart.values()]
        networks = [axis for axis in range(self.count) if any(front[axis] != 1 for front in fronts)]
        self.order = (*networks, *(axis for axis in range(self.count) if axis not in networks))
        self.own, self.apart = own.keys(), own.keys() | apart.keys()

        # The sizes, along the mapped axes and the batch, to which arrays are repeated, and what they fold to.
        self.sequences = self.networks = (*mapped, task.batch)
        self.batch: Shape = (math.prod(self.sequences),)
        inner = task.batch * math.prod(mapped[axis] for axis in self.order[len(networks) :])
        # Where sequences have Params of their own already, each of them has to be a network.
        if networks and inner > 1 and not net.form.per_sequence:
            self.networks = (*(size if axis in networks else 1 for axis, size in enumerate(mapped)), 1)
            self.batch = (math.prod(self.networks), inner)
        form = net.form._replace(
            per_sequence=net.form.per_sequence.union(key.name for key in own),
            separate=frozenset(key.name for key in apart if key not in own),
            inner_batch=self.batch[1:],
        )
        self.task = Task(
            net.derived(form), task.steps, self.batch[0], (), tuple((key, ()) for key, _ in task.wanted)
        )

        # Where each array has its batch, among its own axes. Params have none.
        self.axes = {LENGTHS: 0, RESETS: 1} | keyed(OUTPUTS, dict.fromkeys(interface.outputs, 1))
        self.axes |= {Key(DECLARED, name): leading - 1 for name, (_, leading) in interface.inputs.items()}
        self.axes |= {Key(STATE, state.name): int(state.stacked) for state in interface.states}

    @property
    def layout(self) -> tuple[Any, ...]:
        """A tape serves a backward pass only if this is the same for both passes."""
        return self.task.net.form, self.original.mapped, self.order

    def fold(self, arrays: Keyed) -> Keyed:
        """Arguments or cotangents, as the kernels take them."""
        return {key: self._fold(key, x) for key, x in arrays.items()} if self.count else arrays

    def results(self, arrays: Keyed) -> Keyed:
        return {key: self._unfold(key, x) for key, x in arrays.items()} if self.count else arrays

    def gradients(self, arrays: Keyed) -> Keyed:
        found = self.results(arrays)
        return {key: summed(found[key], front) for key, front in self.original.wanted}

    def _fold(self, key: Key, array: Any) -> Any:
        front, shape = tuple(array.shape[: self.count]), tuple(array.shape[self.count :])
        if key in self.axes:
            return self._folded(array, self.axes[key], self.sequences, self.batch)
        if key in self.own:
            return self._folded(array.reshape((*front, 1, *shape)), 0, self.networks, self.batch[:1])
        return array.reshape(shape)

    def _unfold(self, key: Key, array: Any) -> Any:
        if key in self.axes:
            return self._unfolded(array, self.axes[key], self.sequences, self.batch)
        if key in self.apart:
            each = self._unfolded(array, 0, self.networks, self.batch[:1])
            return each.squeeze(self.count) if self.networks[-1] == 1 else each.sum(self.count)
        return array.reshape((1,) * self.count + tuple(array.shape))

    def _folded(self, array: Any, axis: int, sizes: Shape, batch: Shape) -> Any:
        shape = tuple(array.shape[self.count :])
        before, after = shape[:axis], shape[axis + 1 :]
        array = self.xp.broadcast_to(array, (*sizes[:-1], *before, sizes[-1], *after))
        array = self.xp.moveaxis(array, self.order, tuple(range(axis, axis + self.count)))
        return array.reshape(before + batch + after)

    def _unfolded(self, array: Any, axis: int, sizes: Shape, batch: Shape) -> Any:
        before, after = array.shape[:axis], array.shape[axis + len(batch) :]
        array = array.reshape((*before, *(sizes[each] for each in self.order), sizes[-1], *after))
        return self.xp.moveaxis(array, tuple(range(axis, axis + self.count)), self.order)


def summed(array: Any, front: Shape) -> Any:
    """An array, summed over those of its first axes along which `front` has size 1."""
    axes = tuple(axis for axis, size in enumerate(front) if size != array.shape[axis])
    return array.sum(axes).reshape((*front, *array.shape[len(front) :])) if axes else array
