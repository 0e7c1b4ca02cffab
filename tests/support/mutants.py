"""Specs with a fault planted in one branch, for the compiler to build while `verify` reads the right one.

The branches are found in the spec's text, so nothing here leans on verify's own account of them.
"""

import ast
from dataclasses import dataclass
from pathlib import Path

import sympy
from sympy import Eq, Piecewise

from srngen import Network, Recurrence, surrogate


def signs(v, *_):
    return [v > 0, v < 0, Eq(v, 0, evaluate=False)]


def order(a, b):
    return signs(a - b)


def everywhere(*_):
    return [True]


# For each function, the conditions of its sides. A third side is a tie.
SIDES = {
    **dict.fromkeys(["Abs", "sign", "relu", "Heaviside"], signs),
    **dict.fromkeys(["Max", "Min"], order),
    **dict.fromkeys(["surrogate", "stop_gradient", "tanh", "sigmoid", "exp", "softplus"], everywhere),
    "Mod": lambda a, b: [(a >= 0) & (a < b), (a < 0) | (a >= b)],
    "Piecewise": lambda first, _: [first[1], ~first[1]],
}


@dataclass(frozen=True)
class Fault:
    """An error of 0.01 on one side of one call: in its slope by an argument, or, with none, in its value."""

    path: Path
    function: str
    line: int
    column: int
    side: int
    argument: int | None

    def __str__(self):
        what = "value" if self.argument is None else f"slope{self.argument}"
        return f"{self.path.stem}:{self.line}:{self.column}-{self.function}-side{self.side}-{what}"

    @property
    def at_a_tie(self):
        return self.side == 2

    def plant(self, monkeypatch, backend="numpy"):
        mutant = self._mutant()

        def network(spec, sizes, name, *options):
            return Network(mutant if name == backend else spec, sizes, name, *options)

        monkeypatch.setattr("srngen.verify.verification.Network", network)

    def _mutant(self):
        tree = ast.parse(self.path.read_text("utf-8"))
        [call] = (x for x in _calls(tree) if (x.lineno, x.col_offset) == (self.line, self.column))
        call.func, call.args = ast.Name("faulty", ast.Load()), [call.func, *call.args]
        namespace = {"faulty": self._faulty}
        exec(compile(ast.fix_missing_locations(tree), self.path, "exec"), namespace)
        return next(value for value in namespace.values() if isinstance(value, Recurrence))

    def _faulty(self, function, *arguments, **keywords):
        given = [*arguments, *keywords.values()]
        condition = SIDES[self.function](*given)[self.side]
        if self.argument is None:
            error = Piecewise((0.01, condition), (0, True))
        else:
            operand = given[self.argument][0] if function is Piecewise else given[self.argument]
            error = surrogate(0, like=Piecewise((operand / 100, condition), (0, True)))
        return function(*arguments, **keywords) + error


def _calls(tree):
    return [x for x in ast.walk(tree) if isinstance(x, ast.Call) and getattr(x.func, "id", "") in SIDES]


def faults_in(path):
    faults = []
    for call in _calls(ast.parse(path.read_text("utf-8"))):
        name, given = call.func.id, [*call.args, *(keyword.value for keyword in call.keywords)]
        varying = [n for n, x in enumerate(given) if any(isinstance(y, ast.Name) for y in ast.walk(x))]
        # Only a stand-in has a slope.
        varying = varying[-1:] if name == "surrogate" else varying
        symbols = sympy.symbols("a b", real=True)
        count = 2 if name == "Piecewise" else len(SIDES[name](*symbols))
        faults += [
            Fault(path, name, call.lineno, call.col_offset, side, argument)
            for side in range(count)
            for argument in (*varying, None)
        ]
    return faults
