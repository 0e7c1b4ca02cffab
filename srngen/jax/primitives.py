"""A call and its derivatives as JAX primitives.

JAX gets a gradient by transposing a tangent, so each derivative needs a primitive that is linear. With the
names of `srngen.bridge.rules`:

    forward(x)                   F(x), and its tape if gradients are wanted
    tangent(x, tape, v)          Jv, which is linear in v and transposes to `backward`
    backward(x, tape, u)         Jᵀu, which is linear in u and transposes to `tangent`
    curvature(x, u, v, w)        the tangent of `backward`, which is linear in (v, w)

`tangent` and `curvature` are lowered to the other two, on the network with tangents. In a Hessian-vector
product both ask for the same forward pass, which XLA then runs once.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from srngen.bridge import rules
from srngen.bridge.folding import summed
from srngen.bridge.task import Key, Keyed, Task
from srngen.jax import callbacks, tapes


@dataclass(frozen=True)
class _Site:
    """A primitive's one parameter: its call, and the keys of each dict among its flat operands."""

    task: Task
    groups: tuple[tuple[Key, ...], ...]
    # For `forward`: the size of its tape, which a later vmap must not change.
    words: int = 0

    def __repr__(self) -> str:
        return self.task.net.spec.name

    def split(self, operands: Sequence[Any]) -> list[Keyed]:
        flat = iter(operands)
        return [dict(zip(keys, islice(flat, len(keys)), strict=True)) for keys in self.groups]


class _Operation:
    """A primitive that takes dicts of arrays and returns one. `compute` and `types` take (site, *dicts)."""

    def __init__(self, name: str, compute: Callable[..., Keyed], types: Callable[..., Keyed]) -> None:
        self.compute, self.types = compute, types
        self.primitive = primitive = Primitive(f"srngen_{name}")
        primitive.multiple_results = True
        primitive.def_impl(jax.jit(self._flat, static_argnames="site"))
        primitive.def_abstract_eval(lambda *given, site: list(types(site, *site.split(given)).values()))
        mlir.register_lowering(primitive, mlir.lower_fun(self._flat, multiple_results=True))
        batching.primitive_batchers[primitive] = self._vmap

    def __call__(self, task: Task, *groups: Keyed, words: int = 0) -> Keyed:
        # One order for the operands lets equal calls be seen to be equal.
        site = _Site(task, tuple(tuple(sorted(group)) for group in groups), words)
        operands = [group[key] for group, keys in zip(groups, site.groups, strict=True) for key in keys]
        return dict(zip(self.types(site, *groups), self.primitive.bind(*operands, site=site), strict=True))

    def differentiated_by(self, rule: Callable[..., tuple[Keyed, Keyed]]) -> None:
        """`rule(site, operands, tangents)` gives the results and their nonzero tangents."""

        def jvp(operands: Sequence[Any], tangents: Sequence[Any], site: _Site) -> tuple[list[Any], list[Any]]:
            groups = site.split(operands)
            results, found = rule(site, groups, list(map(_nonzero, site.split(tangents))))
            types = self.types(site, *groups)
            dots = [found[key] if key in found else ad.Zero(x.to_tangent_aval()) for key, x in types.items()]
            return [results[key] for key in types], dots

        ad.primitive_jvps[self.primitive] = jvp

    def transposed_by(self, rule: Callable[..., list[Keyed]]) -> None:
        """`rule(site, cotangents, *operands)` gives each dict's cotangents. Linear operands are types."""

        def transpose(cotangents: Sequence[Any], *operands: Any, site: _Site) -> list[Any]:
            groups = site.split([x.aval if ad.is_undefined_primal(x) else x for x in operands])
            given = _nonzero(dict(zip(self.types(site, *groups), cotangents, strict=True)))
            found = rule(site, given, *groups) if given else [{} for _ in groups]
            flat = [each.get(key) for each, keys in zip(found, site.groups, strict=True) for key in keys]
            return [y if ad.is_undefined_primal(x) else None for x, y in zip(operands, flat, strict=True)]

        ad.primitive_transposes[self.primitive] = transpose

    def _flat(self, *operands: Any, site: _Site) -> list[Any]:
        results = self.compute(site, *(groups := site.split(operands)))
        return [results[key] for key in self.types(site, *groups)]

    def _vmap(
        self, operands: Sequence[Any], axes: Sequence[int | None], site: _Site
    ) -> tuple[Any, list[int]]:
        size = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)
        task, operands = rules.vmap(jnp.moveaxis, site.task, size, operands, axes)
        results = self.primitive.bind(*operands, site=replace(site, task=task))
        return results, [0] * len(results)


def _nonzero(tangents: Keyed) -> Keyed:
    return {
        key: x for key, x in tangents.items() if type(x) is not ad.Zero and jnp.result_type(x) != jax.float0
    }


def forward(task: Task, arrays: Keyed) -> tuple[Keyed, Keyed]:
    return tapes.apart(_forward(task, arrays, words=tapes.words_for(task, arrays)))


def _result_types(site: _Site, *_: Keyed) -> Keyed:
    return callbacks.result_types(site.task, site.words)


def _gradient_types(site: _Site, arrays: Keyed, *_: Keyed) -> Keyed:
    return callbacks.gradient_types(site.task, arrays)


def _computed_tangent(site: _Site, arrays: Keyed, _: Keyed, tangents: Keyed) -> Keyed:
    return rules.tangent(_PASSES, site.task, arrays, tangents)


def _computed_curvature(site: _Site, *groups: Keyed) -> Keyed:
    return rules.curvature(_PASSES, site.task, *groups)[1]


_forward = _Operation("forward", lambda site, x: callbacks.forward(site.task, x, site.words), _result_types)
_backward = _Operation(
    "backward", lambda site, *groups: callbacks.backward(site.task, *groups), _gradient_types
)
_tangent = _Operation("tangent", _computed_tangent, _result_types)
_curvature = _Operation("curvature", _computed_curvature, _gradient_types)
_PASSES = rules.Passes(forward, _backward)


@_forward.differentiated_by
def _forward_jvp(site: _Site, operands: list[Keyed], given: list[Keyed]) -> tuple[Keyed, Keyed]:
    task, arrays = site.task, operands[0]
    tangents = task.differentiable(given[0])
    if task.wanted or not tangents:
        # An inner derivative has laid claim to the tape.
        results, tape = tapes.apart(_forward(task, arrays, words=site.words))
    else:
        results, tape = forward(task.wanting(tangents), arrays)
    return results | tape, _tangent(task, arrays, tape, tangents) if tangents else {}


@_backward.differentiated_by
def _backward_jvp(site: _Site, operands: list[Keyed], given: list[Keyed]) -> tuple[Keyed, Keyed]:
    task, (arrays, tape, cotangents), (tangents, _, d_cotangents) = site.task, operands, given
    gradients = _backward(task, arrays, tape, cotangents)
    if tangents := task.differentiable(tangents):
        return gradients, _curvature(task, arrays, cotangents, tangents, d_cotangents)
    return gradients, _backward(task, arrays, tape, d_cotangents) if d_cotangents else {}


@_tangent.differentiated_by
def _tangent_jvp(site: _Site, operands: list[Keyed], given: list[Keyed]) -> tuple[Keyed, Keyed]:
    return _jvp_through(
        partial(_computed_tangent, replace(site, task=site.task.wanting({}))), operands, given
    )


@_curvature.differentiated_by
def _curvature_jvp(site: _Site, operands: list[Keyed], given: list[Keyed]) -> tuple[Keyed, Keyed]:
    return _jvp_through(partial(_computed_curvature, site), operands, given)


def _jvp_through(
    compute: Callable[..., Keyed], operands: list[Keyed], tangents: list[Keyed]
) -> tuple[Keyed, Keyed]:
    def of_moving(*moving: Keyed) -> Keyed:
        return compute(*(group | some for group, some in zip(operands, moving, strict=True)))

    moving = [{key: group[key] for key in some} for group, some in zip(operands, tangents, strict=True)]
    return jax.jvp(of_moving, moving, tangents)


@_tangent.transposed_by
def _tangent_transpose(
    site: _Site, cotangents: Keyed, arrays: Keyed, tape: Keyed, tangents: Keyed
) -> list[Keyed]:
    return [{}, {}, _backward(site.task.wanting(tangents), arrays, tape, cotangents)]


@_backward.transposed_by
def _backward_transpose(
    site: _Site, tangents: Keyed, arrays: Keyed, tape: Keyed, cotangents: Keyed
) -> list[Keyed]:
    return [{}, {}, _pushed(site.task.wanting({}), arrays, tape, tangents, cotangents)]


@_curvature.transposed_by
def _curvature_transpose(
    site: _Site, weights: Keyed, arrays: Keyed, cotangents: Keyed, tangents: Keyed, d_cotangents: Keyed
) -> list[Keyed]:
    task = site.task.wanting(tangents)
    return [
        {},
        {},
        _curvature(task, arrays, cotangents, weights, {}),
        _pushed(task, arrays, {}, weights, d_cotangents),
    ]


def _pushed(task: Task, arrays: Keyed, tape: Keyed, tangents: Keyed, like: Keyed) -> Keyed:
    """Jv, as the gradient by some cotangents."""
    found = _tangent(task, arrays, tape, tangents) if like else {}
    return {key: summed(found[key], x.shape[: len(task.mapped)]) for key, x in like.items()}
