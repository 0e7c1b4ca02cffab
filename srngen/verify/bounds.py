"""The interval in which to draw each value that becomes an index, found by trying the equations."""

import math
from collections.abc import Mapping

import numpy as np
import sympy

from srngen.language.declarations import Read
from srngen.language.index_sources import Lookup, index_sources
from srngen.language.tensors import Tensor
from srngen.verify.arithmetic import Arithmetic, Operation
from srngen.verify.elementwise import operands_of
from srngen.verify.indices import index_errors
from srngen.verify.interpreter import interpret
from srngen.verify.layout import Layout
from srngen.verify.trial import Arrays, Trial

Interval = tuple[float, float]

# The precision of the bounds of a value that is rounded before it is used.
_FINEST = 1 / 16


class IndexAudit(Arithmetic):
    """Adds up how far the indices are from valid ones, and computes nothing that they do not need."""

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout, self.error = layout, 0.0
        needed, waiting = set(), [x.operands[1] for x in layout.parts if isinstance(x, Lookup)]
        while waiting:
            if (part := waiting.pop()) not in needed:
                needed.add(part)
                waiting += operands_of(part)
                if isinstance(part, Read) and part.declaration.name in layout.spec.equations:
                    waiting += [layout.spec.equations[part.declaration.name].value, part.declaration.initial]
        self.needless = {x for x in layout.parts if isinstance(x, Tensor) and x not in needed}

    def follow(self, expr: sympy.Basic, operation: Operation, operands: list[np.ndarray]) -> np.ndarray:
        if isinstance(expr, Lookup):
            self.error += index_errors(expr, operands[1], self.layout).max()
        return np.zeros(self.layout.shape(expr)) if expr in self.needless else operation(operands)


class IndexBounds:
    """Each source starts at one number at which the indices are valid, and widens while they stay so."""

    def __init__(self, layout: Layout, weights: Arrays, ranges: Mapping[str, Interval], steps: int) -> None:
        self.layout, self.weights, self.ranges, self.steps = layout, weights, ranges, steps
        self.whole = index_sources(layout.spec)
        self.intervals = {name: ranges[name] for name in self.whole if name in ranges}
        self.free = [name for name in self.whole if name not in layout.spec.vars and name not in ranges]
        if self.free:
            self.audit = IndexAudit(layout)
            self.intervals |= self._widened(self._start())

    def suits(self, name: str, array: np.ndarray) -> bool:
        low, high = self.intervals[name]
        return low <= array.min() and array.max() <= high and not (self.whole[name] and (array % 1).any())

    def draw(self, name: str, shape: tuple[int, ...], rng: np.random.Generator, least: float) -> np.ndarray:
        """From `least` up, if the interval allows. Its two ends, where faults gather, come up often."""
        low, high = self.intervals[name]
        low = low if name in self.ranges else min(max(low, least), high)
        if not self.whole[name]:
            return rng.uniform(low, high, shape)
        low, high = math.ceil(low), max(math.floor(high), math.ceil(low))
        ends, any_ = rng.choice([low, high], shape), rng.integers(low, high + 1, shape)
        return np.where(rng.random(shape) < 0.25, ends, any_).astype(float)

    def _error(self, point: Mapping[str, float]) -> float:
        """In one sequence, where every element of each source has the one value."""
        layout, spec = self.layout, self.layout.spec
        point = {name: high for name, (_, high) in self.ranges.items()} | dict(point)
        params = self.weights | {x: np.full(layout.shapes[x], point[x]) for x in point if x in spec.params}
        leading = dict.fromkeys(spec.inputs, (self.steps, 1)) | dict.fromkeys(spec.statics, (1,))
        inputs = {x: np.full((*axes, *layout.shapes[x]), point.get(x, 0.5)) for x, axes in leading.items()}
        self.audit.error = 0
        with np.errstate(all="ignore"):
            interpret(Trial(layout, self.steps, 1, params, inputs, {}), self.audit)
        return self.audit.error

    def _start(self) -> dict[str, float]:
        point = dict.fromkeys(self.free, 0.0)
        for name in self.free * 2:
            if not (error := self._error(point)):
                break
            # The error is summed over the steps, unless the index is the same at all of them.
            moves = [0, 1, *(sign * math.ceil(error / n) for n in (self.steps, 1) for sign in (1, -1))]
            point = min((point | {name: point[name] + move} for move in moves), key=self._error)
        return point

    def _widened(self, start: dict[str, float]) -> dict[str, Interval]:
        """By ever smaller strides, each source in turn, so that two which add up share the room."""
        # A spec may guard an index that is out of range, and so never be free of error.
        allowed, ends = self._error(start), {1: dict(start), -1: dict(start)}
        rows = max((self.layout.rows(x) for x in self.layout.parts if isinstance(x, Lookup)), default=1)
        for sign, own in ends.items():
            stride = 2.0 ** rows.bit_length()
            while stride >= _FINEST:
                for name in (name for name in self.free if stride >= 1 or not self.whole[name]):
                    moved = {name: own[name] + sign * stride}
                    corners = [own, ends[-sign]] if len(self.free) > 1 else [own]
                    if all(self._error(corner | moved) <= allowed for corner in corners):
                        own.update(moved)
                stride /= 2
        return {name: (ends[-1][name], ends[1][name]) for name in self.free}
