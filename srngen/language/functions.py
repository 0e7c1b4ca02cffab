"""Element-wise functions that SymPy lacks."""

from typing import Any

import sympy

from srngen.language.tensors import Elementwise, Tensor, as_expression, shape_of
from srngen.scalars import Sigmoid, Softplus, Surrogate


def as_tensor(expr: sympy.Expr) -> Tensor:
    return Elementwise.make(shape_of(expr), operands=(expr,), notation="{}")


def sigmoid(v: Any) -> Tensor:
    """The logistic function, `1 / (1 + exp(-v))`."""
    return as_tensor(Sigmoid(as_expression(v)))


def softplus(v: Any) -> Tensor:
    """`log(1 + exp(v))`."""
    return as_tensor(Softplus(as_expression(v)))


def relu(v: Any) -> Tensor:
    """`Max(v, 0)`, with slope 0 at 0."""
    return as_tensor(sympy.Max(0, as_expression(v), evaluate=False))


def surrogate(value: Any, like: Any) -> Tensor:
    """The value of `value`, with the derivative of `like`."""
    return as_tensor(Surrogate(as_expression(value), as_expression(like)))


def stop_gradient(v: Any) -> Tensor:
    """The value of `v`, with derivative zero."""
    return surrogate(v, like=0)
