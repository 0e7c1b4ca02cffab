"""A call under create_graph=True, forward mode and torch.func, as two autograd.Functions.

Their derivatives and vmaps come from `srngen.bridge.rules`, and only ever apply these two again. That
matters in `jvp`, where forward mode is off: any other operation would drop an outer transform's tangents.
"""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import torch
from torch import Tensor
from torch._C import _functorch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from srngen.bridge import rules
from srngen.bridge.folding import Folding, summed
from srngen.bridge.task import DECLARED, LENGTHS, RESETS, STATE, Key, Keyed, Task, blank
from srngen.torch.cell import CELLS, Arguments, backward_pass, forward_pass
from srngen.torch.devices import PLAIN


def is_transforming() -> bool:
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_tracing() -> bool:
    return torch.compiler.is_compiling() or torch._C._is_tracing() or is_in_torch_dispatch_mode()


# Dynamo would trace the operator, which forward mode would take for a constant.
@torch._disable_dynamo
def results_of(arguments: Arguments) -> list[Tensor]:
    if any(each.key() == _functorch.TransformType.Functionalize for each in _transforms()):
        raise NotImplementedError("srngen's layers do not run under torch.func.functionalize.")
    return list(forward(*_described(arguments))[0].values())


@torch._disable_dynamo
def gradients_of(
    arguments: Arguments, wanted: Sequence[bool], handle: Tensor, cotangents: Sequence[Tensor | None]
) -> list[Tensor]:
    """As `Cell.backward`, but open to any transform."""
    task, arrays = _described(arguments)
    asked = dict(compress(arrays.items(), wanted))
    found = backward(task.wanting(asked), arrays, handle, _present(task.results, cotangents))
    return [found[key] for key in asked]


def forward(task: Task, arrays: Keyed) -> tuple[Keyed, Tensor]:
    *results, handle = _apply(_Forward, _Site(task, tuple(arrays)), None, list(arrays.values()))
    return dict(zip(task.results, results, strict=True)), handle


def backward(task: Task, arrays: Keyed, handle: Tensor, cotangents: Keyed) -> Keyed:
    site = _Site(task, tuple(arrays), tuple(cotangents))
    found = _apply(_Backward, site, handle, [*arrays.values(), *cotangents.values()])
    return dict(zip(dict(task.wanted), found, strict=True))


_PASSES = rules.Passes(forward, backward)


class _Site:
    """What a Function's flat tensors are. torch.func would take a tuple apart."""

    def __init__(self, task: Task, arrays: tuple[Key, ...], cotangents: tuple[Key, ...] = ()) -> None:
        self.task, self.arrays, self.cotangents = task, arrays, cotangents

    def of(self, task: Task) -> "_Site":
        return _Site(task, self.arrays, self.cotangents)

    def split(self, tensors: Sequence[Tensor | None]) -> tuple[Keyed, Keyed]:
        count = len(self.arrays)
        return _present(self.arrays, tensors[:count]), _present(self.cotangents, tensors[count:])

    def joined(self, arrays: Keyed, cotangents: Keyed) -> list[Tensor | None]:
        return [*map(arrays.get, self.arrays), *map(cotangents.get, self.cotangents)]

    def needed(self, ctx: Any, tensors: Sequence[Tensor]) -> tuple[Keyed, Keyed]:
        return self.split(
            [x if needs else None for x, needs in zip(tensors, ctx.needs_input_grad[2:], strict=True)]
        )


class _Forward(torch.autograd.Function):
    """(site, None, *arrays) -> (*results, the tape's handle)"""

    @staticmethod
    def forward(site: _Site, _: None, *tensors: Tensor) -> tuple[Tensor, ...]:
        arrays, _none = site.split(_readable(tensors))
        folding = Folding(torch, site.task, arrays)
        results, handle = forward_pass(folding, folding.fold(arrays))
        results = folding.results(results)
        # Autograd forbids changing a view in place that a Function has made.
        return *(results[key].detach() for key in site.task.results), handle

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        _save(ctx, inputs[0], output[-1], inputs[2:])

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        site, (handle, *tensors) = ctx.site, ctx.saved_tensors
        task = site.task.wanting(site.needed(ctx, tensors)[0])
        given = _present(task.results, cotangents[:-1])
        found = backward(task, site.split(tensors)[0], handle, given) if task.wanted and given else {}
        return None, None, *site.joined(found, {})

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        site, (_, *tensors) = ctx.site, ctx.saved_tensors
        found = rules.tangent(
            _PASSES, site.task.wanting({}), site.split(tensors)[0], site.split(tangents[2:])[0]
        )
        return *found.values(), None

    @staticmethod
    def vmap(info: Any, axes: tuple[Any, ...], site: _Site, _: None, *tensors: Tensor) -> tuple[Any, ...]:
        results = _mapped(_Forward, site, None, info.batch_size, tensors, axes[2:])
        return results, (*[0] * (len(results) - 1), None)


class _Backward(torch.autograd.Function):
    """(site, the tape's handle, *arrays, *cotangents) -> gradients"""

    @staticmethod
    def forward(site: _Site, handle: Tensor, *tensors: Tensor) -> tuple[Tensor, ...]:
        arrays, cotangents = site.split(_readable(tensors))
        folding = Folding(torch, site.task, arrays)
        found = backward_pass(folding, folding.fold(arrays), handle, folding.fold(cotangents))
        return tuple(x.detach() for x in folding.gradients(found).values())

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        _save(ctx, inputs[0], inputs[1], inputs[2:])

    @staticmethod
    def backward(ctx: Any, *weights: Tensor | None) -> tuple[Tensor | None, ...]:
        site, (_, *tensors) = ctx.site, ctx.saved_tensors
        arrays, cotangents = site.split(tensors)
        by_arrays, by_cotangents = site.needed(ctx, tensors)
        if not (tangents := _present(dict(site.task.wanted), weights)):
            return None, None, *site.joined({}, {})
        task = site.task.wanting(by_arrays)
        pushed, found = rules.curvature(_PASSES, task, arrays, cotangents, tangents, {})
        pushed = {key: summed(pushed[key], x.shape[: len(task.mapped)]) for key, x in by_cotangents.items()}
        return None, None, *site.joined(found, pushed)

    @staticmethod
    def jvp(ctx: Any, *given: Tensor | None) -> tuple[Tensor, ...]:
        site, (handle, *tensors) = ctx.site, ctx.saved_tensors
        (arrays, cotangents), (tangents, d_cotangents) = site.split(tensors), site.split(given[2:])
        if not tangents:
            return tuple(backward(site.task, arrays, handle, d_cotangents).values())
        return tuple(
            rules.curvature(_PASSES, site.task, arrays, cotangents, tangents, d_cotangents)[1].values()
        )

    @staticmethod
    def vmap(
        info: Any, axes: tuple[Any, ...], site: _Site, handle: Tensor, *tensors: Tensor
    ) -> tuple[Any, ...]:
        return _mapped(_Backward, site, handle, info.batch_size, tensors, axes[2:]), 0


def _apply(function: Any, site: _Site, handle: Tensor | None, tensors: list[Tensor], level: int = 1) -> Any:
    if any(map(_functorch.is_legacy_batchedtensor, tensors)):
        # `is_grads_batched` and gradcheck use an older vmap, which calls no rule. Its levels count from 1,
        # and a tensor that lacks one gains an axis of size 1 here.
        tensors = [torch._remove_batch_dim(x, level, 1, 0) for x in tensors]
        size = next((len(x) for x in tensors if len(x) != 1), 1)
        task, _ = rules.vmap(torch.movedim, site.task, size, [], [])
        results = _apply(function, site.of(task), handle, tensors, level + 1)
        wrap = (lambda x: x[0]) if size == 1 else (lambda x: torch._add_batch_dim(x.contiguous(), 0, level))
        return [wrap(x) if x.is_floating_point() else x for x in results]
    if function is _Forward and not site.task.wanted:
        site = site.of(site.task.wanting(_expected(site.split(tensors)[0])))
    return function.apply(site, handle, *tensors)


def _mapped(
    function: Any, site: _Site, handle: Any, size: int, tensors: Sequence[Tensor], axes: Sequence[Any]
) -> Any:
    task, operands = rules.vmap(torch.movedim, site.task, size, tensors, axes)
    return tuple(_apply(function, site.of(task), handle, operands))


def _expected(arrays: Keyed) -> Keyed:
    """Those whose gradients will be asked for within the innermost vmap, to record the tape that suits them.

    A wrong guess only makes the backward pass run the call again.
    """
    levels = [each.level() for each in _transforms() if each.key() == _functorch.TransformType.Vmap]
    floor = max(levels, default=-2)  # A plain tensor's level is -1.
    while torch.is_grad_enabled() and (arrays := {key: x for key, x in arrays.items() if _level(x) > floor}):
        top = max(map(_level, arrays.values()))
        if found := {key: x for key, x in arrays.items() if _level(x) == top and x.requires_grad}:
            return found
        if top < 0:
            break
        arrays = {key: _functorch.get_unwrapped(x) if _level(x) == top else x for key, x in arrays.items()}
    return {}


_level = _functorch.maybe_get_level


def _transforms() -> list[Any]:
    return _functorch.get_interpreter_stack() or []


def _described(arguments: Arguments) -> tuple[Task, Keyed]:
    cell = CELLS[arguments.key]
    net = cell.networks[arguments.dtype]
    keys = [Key(DECLARED, name) for name in cell.params + cell.inputs] + [Key(STATE, x) for x in cell.states]
    arrays = dict(zip(keys, arguments.tensors, strict=False))
    arrays |= _present((LENGTHS, RESETS), (arguments.lengths, arguments.resets))
    blanks = {key: blank(x.shape, _kind(x) or net.dtype) for key, x in arrays.items()}
    return Task.of(net, blanks, arguments.steps, arguments.batch), arrays


def _kind(tensor: Tensor) -> str | None:
    return None if tensor.is_floating_point() else str(tensor.dtype).removeprefix("torch.")


def _readable(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    if is_tracing() or any(type(x) not in PLAIN or x.is_meta for x in tensors):
        raise NotImplementedError(
            "srngen's layers take forward mode, second derivatives and torch.func's transforms only on plain "
            "tensors that have memory, and not under a tracer such as make_fx or torch.func.linearize."
        )
    return tensors


def _save(ctx: Any, site: _Site, handle: Tensor, tensors: Sequence[Tensor]) -> None:
    ctx.site = site
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(handle, *tensors)
    ctx.save_for_forward(handle, *tensors)


def _present(keys: Any, tensors: Sequence[Tensor | None]) -> Keyed:
    return {key: x for key, x in zip(keys, tensors, strict=True) if x is not None}
