"""A random spec as it was written: in NumPy's complex numbers, and with dense matrices.

The compiler and verify both read what a Recurrence rewrites those into, so neither checks the other there.
"""

from dataclasses import replace
from unittest import mock

import numpy as np
import sympy

from srngen import Recurrence
from srngen.language.tensors import Gradient, Tensor
from srngen.verify.arithmetic import Arithmetic, numeric
from srngen.verify.elementwise import operands_of
from srngen.verify.interpreter import interpret, values
from srngen.verify.layout import Layout
from srngen.verify.trial import outcome

FUNCTIONS = {
    sympy.re: np.real,
    sympy.im: np.imag,
    sympy.conjugate: np.conjugate,
    sympy.Abs: np.abs,
}


class Complex(Arithmetic):
    def __init__(self):
        super().__init__(complex)

    def value(self, array):
        return array.real

    def follow(self, expr, operation, operands):
        if expr is sympy.I:
            return self.constant(1j)
        return (
            self.constant(FUNCTIONS[expr.func](*operands)) if expr.func in FUNCTIONS else operation(operands)
        )

    def apply(self, function, *operands):
        """A real function keeps its domain."""
        if function not in (sympy.Add, sympy.Mul, sympy.Pow, sympy.exp) or not any(
            x.imag.any() for x in operands
        ):
            operands = [x.real for x in operands]
        return self.constant(numeric(function, len(operands))(*operands))


@np.errstate(all="ignore")
def assert_rewritten_faithfully(example):
    """The values are compared. The gradients are those of the rewritten equations, and so follow."""
    if example.spec.written is example.spec.equations:
        return
    with mock.patch.object(Recurrence, "_rewrite"):
        spec = replace(example).spec
    layout, trial = Layout(spec, spec.sizes()), next(example.trials())
    inside = [x for part in layout.parts if isinstance(part, Gradient) for x in layout.inside(part).computed]
    if any(x is sympy.I or (isinstance(x, Tensor) and not x.is_real) for y in inside for x in operands_of(y)):
        # verify's inner gradient is of real numbers.
        return

    def joined(arrays):
        return {
            n: x if spec.declarations[n].is_real else x[..., 0] + 1j * x[..., 1] for n, x in arrays.items()
        }

    def parted(arrays):
        return {
            n: x.real if spec.declarations[n].is_real else np.stack([x.real, x.imag], -1)
            for n, x in arrays.items()
        }

    given = {
        "params": joined(trial.params),
        "inputs": joined(trial.dense),
        "state": trial.state and joined(trial.state),
    }
    trace = interpret(replace(trial, layout=layout, **given), Complex())
    expected, found = outcome(parted(trace.outputs), parted(trace.state)), values(trial)
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_allclose(found[name], array, 1e-7, 1e-9, err_msg=name)
