"""Evaluates written equations as a reader would: symbol by symbol, at one step after another."""

import math
import operator
import re
from functools import cache
from itertools import product

import numpy as np

from srngen.backends.printer import Text
from srngen.export.maths.notation import Mark, Plain
from srngen.export.maths.outline import Outline
from srngen.export.maths.writer import Writer


class OutOfRange(Exception):
    """An index that was given or computed has no meaning on paper."""


def place(index, length):
    if index not in range(-length, length):
        raise OutOfRange
    return int(index) % length


class Python(Plain):
    """Plain text, with just enough changed for `eval`."""

    def number(self, value):
        return repr(value)

    def symbol(self, symbol, subscripts=(), steps=()):
        when = ", ".join(f"int({step})" for step in steps) or None
        return self.subscripted(Text(f"value({symbol.name!r}, {symbol.mark}, {when})"), subscripts)

    def subscripted(self, text, subscripts):
        places = [
            f"place({each}, len({text.code}.swapaxes(0, {axis})))"
            if "value(" in each
            else each
            if ":" in each
            else f"int({each})"
            for axis, each in enumerate(subscripts)
        ]
        return super().subscripted(text, places)

    def reduction(self, operation, ranges, body, conditions=()):
        met = " and ".join(each.code for each in conditions) or True
        functions = ", ".join(f"lambda {', '.join(ranges)}: {code}" for code in (body.code, met))
        return Text(f"over({operation!r}, {list(ranges.values())}, {functions})")

    def comparison(self, operator, sides, exprs):
        if operator == "==":
            # One value may be written in two ways, which round differently.
            return self.function("isclose", [*sides, Text("1e-13, 0")])
        return super().comparison(operator, sides, exprs)

    def same_place(self, index, position, length):
        return Text(f"place({index.code}, {length}) == {position.code}")

    def gradient(self, scalar, variable, subscripts, worked_out):
        return worked_out

    def function(self, name, arguments):
        return super().function(f"functions.{name}", arguments)

    def equation(self, left, right, condition):
        return re.findall(r"int\((\w+)\)", left.code.partition(")[")[2]), right.code


class Functions:
    def __getattr__(self, name):
        renamed = {"pow": "power"}.get(name, name)
        return np.vectorize(getattr(math, name)) if name.startswith("erf") else getattr(np, renamed)

    def max(self, *values):
        return np.maximum(*values) if values[1:] else np.max(*values)

    def min(self, *values):
        return np.minimum(*values) if values[1:] else np.min(*values)

    def logsumexp(self, v, axis=None):
        return np.logaddexp.reduce(v, axis=axis)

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
            self.lines.setdefault(key, []).append((line, *writer.terms(line)))

    def _value(self, name, mark, step):
        for line, letters, code in sorted(self.lines.get((name, mark), []), key=lambda x: not x[0].condition):
            t = None if step is None else step - line.symbol.step
            if line.condition and not (
                {"<": operator.lt, "=": operator.eq}[line.condition[0]](t, line.condition[1])
                and (mark != Mark.COTANGENT or t >= 0)
            ):
                continue
            shape = tuple(size for size in line.node.shape if size != 1)
            if mark == Mark.COTANGENT and t is not None and t >= self.steps and not line.condition:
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
        def over(operation, sizes, body, met):
            indices = product(*(range(size or self.steps) for size in sizes))
            reduce = getattr(np, operation, Functions().logsumexp)
            return reduce([body(*index) for index in indices if met(*index)], axis=0)

        def value(name, mark, step, stop=None):
            if stop is None:
                return self.value(name, mark, step)
            return np.array([self.value(name, mark, each) for each in range(step, stop)])

        known = {"Mark": Mark, "functions": Functions(), "over": over, "place": place, "value": value, "t": t}
        return eval(code, vars(math) | {"E": math.e} | known)
