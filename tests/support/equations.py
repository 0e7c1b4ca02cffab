"""Evaluates written equations as a reader would: symbol by symbol, at one step after another."""

import math
import re
from functools import cache
from itertools import product

import numpy as np

from srngen.backends.printer import Text
from srngen.export.maths.notation import Mark, Plain
from srngen.export.maths.outline import Outline
from srngen.export.maths.writer import Writer


class Python(Plain):
    """Plain text, with just enough changed for `eval`."""

    def number(self, value):
        return repr(value)

    def symbol(self, symbol, subscripts=()):
        step = None if symbol.step is None else f"t + {symbol.step}"
        return self.subscripted(Text(f"value({symbol.name!r}, {symbol.mark}, {step})"), subscripts)

    def reduction(self, operation, ranges, body):
        return Text(f"over({operation!r}, {list(ranges.values())}, lambda {', '.join(ranges)}: {body.code})")

    def function(self, name, arguments):
        return super().function(f"functions.{name}", arguments)

    def equation(self, left, right, condition):
        return re.findall(r"\w+", left.code.partition(")")[2]), right.code


class Functions:
    def __getattr__(self, name):
        renamed = {"min": "minimum", "pow": "power"}.get(name, name)
        return np.vectorize(getattr(math, name)) if name.startswith("erf") else getattr(np, renamed)

    def max(self, *values):
        return np.maximum(*values) if values[1:] else np.max(*values)

    def sigmoid(self, v):
        return 1 / (1 + np.exp(-v))

    def softplus(self, v):
        return np.logaddexp(0, v)

    def surrogate(self, value, like=None):
        return value

    stop_gradient = surrogate

    def reshape(self, v, *shape):
        return np.reshape(v, shape)

    def concat(self, *parts, axis=0):
        return np.concatenate(list(map(np.atleast_1d, parts)), axis)


class Reader:
    """`given` has the arrays that no equation defines, by name and mark, without axes of size 1."""

    def __init__(self, outline: Outline, given, steps):
        self.given, self.steps, self.lines = given, steps, {}
        self.value = cache(self._value)
        writer = Writer(outline, Python(outline.names))
        for line in [*outline.forward, *outline.gradients, *outline.online]:
            key = line.symbol.name, line.symbol.mark
            self.lines.setdefault(key, []).append((line, *writer.write(line)))

    def _value(self, name, mark, step):
        for line, letters, code in sorted(self.lines.get((name, mark), []), key=lambda x: not x[0].condition):
            t = None if step is None else step - line.symbol.step
            if line.condition and not (
                eval(line.condition.replace("=", "=="), {"t": t}) and (mark != Mark.COTANGENT or t >= 0)
            ):
                continue
            shape = tuple(size for size in line.node.shape if size != 1)
            if mark == Mark.COTANGENT and t is not None and t >= self.steps:
                return np.zeros(shape)
            if not letters:
                return np.broadcast_to(self._evaluate(code, t=t), shape)
            elements = self._evaluate(f"lambda {', '.join(letters)}: {code}", t=t)
            return np.reshape([elements(*index) for index in np.ndindex(shape)], shape)
        array = self.given[name, mark]
        if step is None:
            return array
        return array[step] if step < self.steps else array[-1] * (mark != Mark.GIVEN)

    def _evaluate(self, code, t):
        def over(operation, sizes, body):
            indices = product(*(range(size or self.steps) for size in sizes))
            return getattr(np, operation)([body(*index) for index in indices], axis=0)

        known = {"Mark": Mark, "functions": Functions(), "over": over, "value": self.value, "t": t}
        return eval(code, vars(math) | {"E": math.e} | known)
