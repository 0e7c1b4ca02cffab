"""The derivatives of a call, and its vmap.

Write F(x) for a call, J for its Jacobian and G(x, u) = Jᵀu for its backward pass. Forward mode derives a
network F'(x, v) = (F(x), Jv). Every derivative of F or of G is then a forward or a backward pass of F', which
a framework can transform in its turn, by these same rules.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from srngen.bridge.task import DECLARED, Key, Keyed, Task, named


class Passes(NamedTuple):
    """F and G as operations of a framework. A tangent or a cotangent that is left out is zero."""

    # (task, arrays) -> (results, tape)
    forward: Callable[[Task, Keyed], tuple[Keyed, Any]]
    # (task, arrays, tape, cotangents) -> gradients
    backward: Callable[[Task, Keyed, Any, Keyed], Keyed]


def tangent(passes: Passes, task: Task, arrays: Keyed, tangents: Keyed) -> Keyed:
    """Jv: the tangents of the results."""
    derived, both, dot = _with_tangents(task, arrays, tangents)
    results, _ = passes.forward(derived, both)
    return {key: results[dot(key)] for key in task.results}


def curvature(
    passes: Passes, task: Task, arrays: Keyed, cotangents: Keyed, tangents: Keyed, d_cotangents: Keyed
) -> tuple[Keyed, Keyed]:
    """Jv, and the tangent of G(x, u) along (v, w), which is the gradient of w·F(x) + u·Jv by x.

    A Hessian is symmetric, so with no w these are also G's gradients by u and by x, for the cotangent v.
    """
    derived, both, dot = _with_tangents(task, arrays, tangents)
    results, tape = passes.forward(derived, both)
    weights = d_cotangents | {dot(key): x for key, x in cotangents.items()}
    gradients = passes.backward(derived, both, tape, weights) if task.wanted else {}
    return {key: results[dot(key)] for key in task.results}, gradients


def vmap(
    moveaxis: Callable[..., Any], task: Task, size: int, arrays: Iterable[Any], axes: Iterable[int | None]
) -> tuple[Task, list[Any]]:
    """A pass under one more vmap, with its operands. Every result has the new axis first."""
    wanted = tuple((key, (size, *front)) for key, front in task.wanted)
    operands = [
        x[None] if axis is None else moveaxis(x, axis, 0) for x, axis in zip(arrays, axes, strict=True)
    ]
    return replace(task, mapped=(size, *task.mapped), wanted=wanted), operands


def _with_tangents(task: Task, arrays: Keyed, tangents: Keyed) -> tuple[Task, Keyed, Callable[[Key], Key]]:
    """The call of F', its arrays, and what it calls each tangent."""
    tangents = task.differentiable(tangents)
    net, direction = task.net.with_tangents(named(DECLARED, tangents))

    def dot(key: Key) -> Key:
        return Key(key.collection, direction.of(key.name))

    return replace(task, net=net), arrays | {dot(key): x for key, x in tangents.items()}, dot
