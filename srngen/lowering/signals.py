"""The earlier values of Inputs and Vars, as chains of delays."""

from collections.abc import Callable, Mapping
from itertools import pairwise

from srngen.errors import Location
from srngen.ir.graph import Graph, a
from srngen.ir.nodes import STEP, Delay, Node, Shape, State
from srngen.language.composite import walk
from srngen.language.declarations import Read
from srngen.language.recurrence import Recurrence
from srngen.language.tensors import Tensor, Window


def name_at(name: str, offset: int) -> str:
    """What generated code calls `name[t + offset]`."""
    return name + {1: "_new", 0: "", -1: "_prev"}.get(offset, f"_lag{-offset}")


class Signals:
    """Each signal has a chain of delays, which is cut at every lag that the spec reads.

    A window needs its rows in one history. So from a signal's newest windowed lag on, the chain is a single
    delay, and whatever is read from that range is a Tap of it.
    """

    def __init__(
        self, graph: Graph, spec: Recurrence, sizes: Mapping[str, int], shape_of: Callable[[Tensor], Shape]
    ) -> None:
        self.graph, self.spec, self.sizes = graph, spec, sizes
        # The value of each signal at this step, once it has been lowered.
        self.newest: dict[str, Node] = {}
        # For each signal, the delay that ends at each lag.
        self.delays: dict[str, dict[int, Delay]] = {}
        lags = {name: {0} for name in [*spec.inputs, *spec.vars]}
        windowed: dict[str, int] = {}
        symbolic = set()
        for var in spec.outputs:
            lags[var.name].add(spec.offset(var.name))
        for equation in spec.equations.values():
            for read in equation.reads:
                lags[read.declaration.name].add(spec.lag(read, sizes, equation.where))
                if not read.offset.is_Integer:
                    symbolic.add(read.declaration.name)
            for window in (x for x in walk(equation.value) if isinstance(x, Window)):
                name, oldest, newest = self._range(window, equation.where)
                if oldest > (first := max(newest, 1)):
                    windowed[name] = min(first, windowed.get(name, first))
        for name, cuts in lags.items():
            shape, depth = shape_of(spec.declarations[name]), max(cuts)
            if first := windowed.get(name, 0):
                cuts = {lag for lag in cuts if lag < first} | {first - 1, depth}
            self._chain(State(name, shape, depth, stacked=depth > 1 or name in symbolic), sorted(cuts))

    @property
    def feeds(self) -> dict[Delay, Node]:
        return {
            delay: self.at(name, lag - delay.length)
            for name, chain in self.delays.items()
            for lag, delay in chain.items()
        }

    def at(self, name: str, lag: int) -> Node:
        if lag == 0:
            return self.newest[name]
        if lag in self.delays[name]:
            return self.delays[name][lag]
        row = self._rows(name, lag, lag)
        return self.graph.name(self.graph.reshape(row, row.shape[1:]), self._name(name, lag))

    def window(self, window: Window, where: Location) -> Node:
        name, oldest, newest = self._range(window, where)
        first = max(newest, 1)
        parts = [self._rows(name, oldest, first)] if oldest > first else []
        for lag in range(0 if parts else oldest, newest - 1, -1):
            value = self.at(name, lag)
            parts.append(self.graph.reshape(value, (1, *value.shape)))
        return self.graph.name(self.graph.concat(parts, 0), f"{name}_window")

    def _range(self, window: Window, where: Location) -> tuple[str, int, int]:
        """The signal, and the lags of the window's first and last rows."""
        oldest, newest = window.operands
        assert isinstance(oldest, Read) and isinstance(newest, Read)
        first, last = (self.spec.lag(read, self.sizes, where) for read in (oldest, newest))
        return oldest.declaration.name, first, last

    def _rows(self, name: str, oldest: int, newest: int) -> Node:
        graph, (depth, delay) = self.graph, max(self.delays[name].items())
        count, shape = oldest - newest + 1, delay.shape
        rows = (
            graph.map(a + (depth - oldest), graph.index(count))
            if count > 1
            else graph.constant(depth - oldest, (1,))
        )
        return graph.tap(delay, graph.arrange(rows, (0, *[None] * len(shape)), (count, *shape)))

    def _chain(self, state: State, cuts: list[int]) -> None:
        chain = self.delays[state.name] = {}
        for newer, lag in pairwise(cuts):
            delay = self.graph.make(
                Delay, state.shape, STEP, (), state, state.depth - lag, lag - newer, False
            )
            chain[lag] = self.graph.name(delay, self._name(state.name, lag))

    def _name(self, name: str, lag: int) -> str:
        return name_at(name, self.spec.offset(name) - lag)
