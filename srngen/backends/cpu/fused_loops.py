"""The statements of a FusedLoop: its loads, stores and sums, in the loop nest that they need."""

import math
from collections.abc import Mapping

from srngen.backends.affine import Affine, affine, variable
from srngen.backends.cpu.buffers import nb, t
from srngen.backends.cpu.loop_nests import UNROLLED, LoopNest, Table, count_trailing, table_of
from srngen.backends.cpu.loops import Loop, counting, nested
from srngen.backends.statements import indented
from srngen.ir.nodes import (
    Delay,
    Gather,
    Node,
    Reduce,
    Scatter,
)
from srngen.schedule.stages import Sum

# A sum of rows of at most this many vectors is kept in registers.
_IN_REGISTERS = 8

# The most nodes of a step that is short enough to be held up by its own stores.
_SHORT_STEP = 100

_NEUTRAL = {"sum": "0", "max": "-REAL_INFINITY"}


class FusedLoopWriter(LoopNest):
    # The variable of each delay that stays in registers, and of its feed.
    _registers: Mapping[Node, str] = {}

    def lines(self, rows: list[Loop], ahead: Affine) -> list[str]:
        """`rows` are the outer loops, over steps and sequences, and `ahead` is a step that comes soon."""
        count = f"const int n = lanes_at(i, {self.sizes[-1]});"
        if (axis := self._transposed_axis()) is not None:
            (source,), (copy,) = self.loaded, self.fused.stored
            del self.axes[axis]
            ends = [
                f"{self._element(x, skipped=axis)}, {self.strides[x][i]}"
                for x, i in ((copy, axis), (source, -1))
            ]
            body = [
                count,
                f"copy_transposed({', '.join(ends)}, {self.sizes[axis]}, {self._count(source)}, n);",
            ]
        else:
            body = self._body([count, *self._prefetches(ahead)])
        lines = [f"const long {name} = {self.buffers.symbol(x)};" for x, name in self.symbols.items()]
        if self._counts_lanes:
            lines.append("const int occupied = min_of(LANES, batch - (b0 + b) * LANES);")
        lines += self._tile_prefetches(ahead) + nested(self.axes, body)
        # What is loaded ahead of the loops needs a scope of its own.
        return nested(rows, lines) if rows or not self.axes[0].before else ["{", *indented(lines), "}"]

    @property
    def carried(self) -> dict[Delay, Node]:
        """The delays, with their feeds, that are few enough to stay in registers from step to step."""
        feeds = self.buffers.plan.program.feeds
        if (
            len(self.sizes) > 1
            or self.sizes[0] > UNROLLED * self.buffers.lanes
            or len(self.fused.nodes) > _SHORT_STEP
        ):
            return {}
        delays = (x for x in self.loaded if isinstance(x, Delay) and x.length == 1)
        return {x: feeds[x] for x in delays if feeds[x] in self.fused.nodes and not isinstance(feeds[x], Sum)}

    def steps_in_registers(self, loop: Loop, first: Affine, ahead: Affine) -> list[str]:
        """One sequence's loop, if this is all that a step does. A store would delay the next step's load."""
        self.axes[0] = lanes = self._along_lanes(unrolled=True)
        lines, vectors = ["const long b = 0;"], -(-self.sizes[0] // self.buffers.lanes)
        for delay, feed in self.carried.items():
            name = self.names(delay, "register")
            value = self._loaded(delay, first, f"lanes_at(i, {self.sizes[0]})")
            lines += [f"vec {name}[{vectors}];", f"{lanes.header} {name}[i / LANES] = {value};"]
            self._registers = {**self._registers, **dict.fromkeys((delay, feed), f"{name}[i / LANES]")}
        return lines + self.lines([loop], ahead)

    def _body(self, opening: list[str]) -> list[str]:
        """The compiler cannot tell that no store changes what all the lanes read, so that is loaded first."""
        hoisted = [x for x in self.loaded if not self.strides[x][-1] and self.sizes[-1] > self.buffers.lanes]
        self.axes[-1].before += self.loads(hoisted)
        return [*opening, *self.statements(hoisted)]

    def looked_up_rows(self, symbol: Node, count: Affine) -> list[str]:
        """The loop over a table, in only the rows that `count` symbols pick."""
        self.axes[1].before.append(f"const long j0 = (long){self.buffers.use(self.buffers.of(symbol))}[r];")
        self.axes[0] = counting("r", count)
        return nested(self.axes, [f"const int n = lanes_at(i, {self.sizes[-1]});", *self.statements()])

    def position(self) -> str:
        return "counting_from(i)"

    def load(self, node: Node) -> str:
        return self._registers.get(node) or self._loaded(
            node, t, self._count(node) if self.strides[node][-1] else ""
        )

    def _loaded(self, node: Node, step: Affine, n: str) -> str:
        stride, element = self.strides[node][-1], self._element(node, step=step)
        if stride == 0:
            return f"splat(*({element}))"
        return f"load({element}, {n})" if stride == 1 else f"load_strided({element}, {stride}, {n})"

    def store(self, node: Node, value: str) -> list[str]:
        stride, element = self.strides[node][-1], self._element(node)
        if stride > 1:
            return [f"store_strided({element}, {stride}, {value}, {self._count(node)});"]
        kept = [f"{self._registers[node]} = {value};"] if node in self._registers else []
        return [f"store({element}, {value}, {self._count(node)});", *kept]

    def gather(self, node: Gather, index: str) -> str:
        return self._indexed(node, index, "load", "gather")

    def _indexed(self, node: Node, index: str, whole: str, by_lane: str, *value: str) -> str:
        """A call that takes a `whole` vector if all lanes have one index, and otherwise goes lane by lane."""
        table, places = table_of(node), node.operands[1]
        assert table is not None
        start, along, n = self._element(table), self.strides[table][-1], self._count(table.value)
        stride = self._indexed_stride(table)
        if along == 1 and places in self.loaded and self.strides[places][-1] == 0:
            row = start + variable(f"(long)lane_0({index})") * stride
            return f"{whole}({', '.join([str(row), *value])}, {n})"
        return f"{by_lane}({', '.join(map(str, [start, index, stride, along, *value]))}, {n})"

    def _indexed_stride(self, table: Table) -> Affine:
        if table.axis is None:
            return nb * self.buffers.of(table.value).size
        return affine(self.buffers.strides(table.value)[table.axis])

    def accumulate(self, node: Sum, value: str, index: str | None) -> str:
        if index is not None:
            if isinstance(node, Scatter) and not node.accumulates:
                self._fill_first(node, "0")
            return f"{self._indexed(node, index, 'add_to', 'scatter', value)};"
        strides, summed = self.strides[node], self._summed(node)
        trailing = count_trailing(summed)
        if (
            not trailing
            and self.sizes[-1] <= _IN_REGISTERS * self.buffers.lanes
            and count_trailing(summed[:-1]) == sum(summed) > 0
        ):
            assert isinstance(node, Reduce)
            return self._accumulate_vector(node, value, self.axes[-1 - sum(summed)])
        revisited = self._adds(node) or sum(summed) > trailing
        operation = node.operation if isinstance(node, Reduce) else "sum"
        if revisited and not self._adds(node):
            self._fill_first(node, _NEUTRAL[operation])
        if not trailing:
            return f"{'add_to' if operation == 'sum' else 'raise_to'}({self._element(node)}, {value}, n);"

        assert isinstance(node, Reduce)
        partial, element = self.names(node, "partial"), self._element(node, skipped=-1)
        loop, neutral = self.axes[-trailing], _NEUTRAL[node.operation]
        loop.before.append(f"vec {partial} = splat({neutral});")
        outer = len(summed) - trailing - 1
        if node.operation == "sum" and outer >= 0 and strides[outer] == 1 and self.sizes[outer] > 2:
            pending = self.names(node, "partials")
            self.axes[outer].before.append(f"vec {pending}[LANES];")
            arguments = f"{element}, {pending}, {partial}, j{outer}, {self.sizes[outer]}, {int(revisited)}"
            loop.after.append(f"queue_sum({arguments});")
        elif revisited and operation == "max":
            loop.after.append(f"raise_to({element}, splat(lane_max({partial})), 1);")
        else:
            loop.after.append(f"*({element}) {'+=' if revisited else '='} lane_{operation}({partial});")
        return _combined(node, partial, f"first_lanes({value}, {self._count(node)}, {neutral})")

    def _accumulate_vector(self, node: Reduce, value: str, loop: Loop) -> str:
        """Where the summed loops come just outside a few vectors of lanes, the sum stays in registers."""
        name, size = self.names(node, "partial"), self.sizes[-1]
        self.axes[-1].header = (lanes := self._along_lanes(unrolled=True)).header
        partial, write = f"{name}[i / LANES]", "add_to" if self._adds(node) else "store"
        loop.before.append(f"vec {name}[({size} + LANES - 1) / LANES];")
        loop.before.append(f"{lanes.header} {partial} = splat({_NEUTRAL[node.operation]});")
        loop.after.append(f"{lanes.header} {write}({self._element(node)}, {partial}, lanes_at(i, {size}));")
        return _combined(node, partial, value)

    def _adds(self, node: Node) -> bool:
        """Whether it already holds the terms of other rows or other tiles."""
        return node.accumulates or self.nest.sums_tiles(node)

    def _fill_first(self, node: Node, value: str) -> None:
        size = node.size // math.prod(self.nest.counts)
        self.axes[0].before.append(
            f"fill({self.buffers.address(node) + self._tile_offset(node)}, {value}, {size});"
        )


def _combined(node: Reduce, partial: str, value: str) -> str:
    return f"{partial} += {value};" if node.operation == "sum" else f"{partial} = op_max({partial}, {value});"
