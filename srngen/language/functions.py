"""Element-wise functions that SymPy lacks."""

from typing import Any

import sympy

from srngen.language.expressions import as_expression, shape_of
from srngen.language.sizes import Shape
from srngen.language.tensors import Elementwise, Reshape, Tensor
from srngen.scalars import Sigmoid, Softplus, Surrogate


def named(value: sympy.Expr, function: str, *arguments: Any, options: str = "", **facts: Any) -> Tensor:
    """A value as a tensor that prints as the call which made it. A written derivation reads the `facts`."""
    notation = f"{function}({', '.join(['{}'] * len(arguments))}{options})"
    exprs = tuple(map(as_expression, arguments))
    return Elementwise.make(
        shape_of(value), operands=(value,), notation=notation, arguments=exprs, function=function, **facts
    )


def as_tensor(v: Any) -> Tensor:
    """The same value with `@`, `.T` and slices. SymPy does not look inside it."""
    return Elementwise.make(shape_of(v := as_expression(v)), operands=(v,), notation="{}")


def broadcast_to(value: sympy.Expr, shape: Shape) -> Tensor:
    if isinstance(value, Tensor) and value.shape == shape:
        return value
    return Elementwise.make(shape, operands=(value,), notation="{}")


def shaped(v: sympy.Expr, *shape: Any) -> Tensor:
    """A reshape inside one of srngen's functions, which shows as its operand."""
    return Reshape.make(shape, operands=(v,), notation="{}")


def sigmoid(v: Any) -> Tensor:
    """The logistic function, `1 / (1 + exp(-v))`."""
    return named(Sigmoid(as_expression(v)), "sigmoid", v)


def softplus(v: Any) -> Tensor:
    """`log(1 + exp(v))`."""
    return named(Softplus(as_expression(v)), "softplus", v)


def relu(v: Any) -> Tensor:
    """`Max(v, 0)`, with slope 0 at 0."""
    return named(sympy.Max(0, as_expression(v), evaluate=False), "relu", v)


def surrogate(value: Any, like: Any) -> Tensor:
    """The value of `value`, with the derivative of `like`."""
    return named(Surrogate(as_expression(value), as_expression(like)), "surrogate", value, like)


def stop_gradient(v: Any) -> Tensor:
    """The value of `v`, with derivative zero."""
    return named(Surrogate(as_expression(v), 0), "stop_gradient", v)
