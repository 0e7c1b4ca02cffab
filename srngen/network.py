"""`compile`, and the Network that it returns."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from srngen.backends.base import Arrays, Given
from srngen.compiled import Compiled
from srngen.errors import InputError
from srngen.finite import Replay, find_non_finite
from srngen.runtime.arrays import module_of, move_all

# RTRL needs SciPy, which is slow to import, so its package is loaded on first use.
if TYPE_CHECKING:
    from srngen.online import Online, Sensitivity, Shared


class Gradients(NamedTuple):
    params: Arrays
    inputs: Arrays
    state: Arrays


class Network(Compiled):
    """A spec at fixed sizes, to call, differentiate and learn online with dicts of arrays.

    `spec` is a bundled spec's name, a path or a Recurrence, and `outputs` names the Vars to return instead of
    its own. `memory_limit` bounds a call's working memory, in bytes. `threads` bounds the cpu backend's
    threads, and `strategy` forces one of the cuda backend's kernels.
    """

    def __repr__(self) -> str:
        return f"<Network {self.spec.name} {self.sizes} {self.backend} {self.dtype}>"

    def __reduce__(self) -> tuple[Any, ...]:
        options = (self.memory_limit, self._options.threads, self._options.strategy)
        return Network, (self.spec, self.sizes, self.backend, self.dtype, *options)

    def init(self, seed: int | np.random.Generator | None = 0) -> Arrays:
        """New parameters, frozen ones too, as NumPy arrays."""
        try:
            rng = np.random.default_rng(seed)
        except (TypeError, ValueError) as error:
            raise InputError(f"seed must be a whole number or a NumPy Generator, not {seed!r}.") from error
        drawn = {name: param.draw(rng, self.shapes[name]) for name, param in self.spec.params.items()}
        return {name: np.array(value, self.dtype, order="C") for name, value in drawn.items()}

    def __call__(
        self,
        params: Given,
        inputs: Given | None = None,
        state: Given | None = None,
        lengths: Any = None,
        resets: Any = None,
        steps: int | None = None,
        batch: int | None = None,
    ) -> tuple[Arrays, Arrays]:
        """The outputs at each step, and the final state. No tape is kept."""
        backend, kind = self.backend_for(inputs, state, params)
        with backend.activate():
            outputs, state = self.infer(backend, params, inputs, state, lengths, resets, steps, batch)
            return move_all(outputs, kind), move_all(state, kind)

    def vjp(
        self,
        params: Given,
        inputs: Given | None = None,
        state: Given | None = None,
        lengths: Any = None,
        resets: Any = None,
        steps: int | None = None,
        batch: int | None = None,
        wrt: Iterable[str] | None = None,
    ) -> tuple[Arrays, Arrays, Callable[..., Gradients]]:
        """A call, and its pullback. `wrt` limits the gradients to some Params, Inputs and Statics."""
        backend, kind = self.backend_for(inputs, state, params)
        with backend.activate():
            call = self.interface.check(backend, params, inputs, state, lengths, resets, steps, batch)
            call.borrowed = True
            names = None if wrt is None else self._check_wrt(wrt)
            outputs, final, tape = self.forward(backend, call, names)
        params_kind = module_of(next(iter(params.values()), None))

        def pullback(d_outputs: Given | None = None, d_state: Given | None = None) -> Gradients:
            """The gradients, given the cotangents of any outputs and of any of the final state."""
            with backend.activate():
                gradients = self.backward(backend, call, names, tape, d_outputs, d_state)
                return Gradients(*map(move_all, gradients, (params_kind, kind, kind)))

        return move_all(outputs, kind), move_all(final, kind), pullback

    def check_finite(
        self,
        params: Given,
        inputs: Given | None = None,
        state: Given | None = None,
        lengths: Any = None,
        resets: Any = None,
        steps: int | None = None,
        batch: int | None = None,
        d_outputs: Given | None = None,
        d_state: Given | None = None,
        wrt: Iterable[str] | None = None,
    ) -> None:
        """Raise a FloatingPointError that says where it began, if this call returns a NaN or an infinity.

        Given cotangents, it checks the pullback's gradients too.
        """
        backend, _ = self.backend_for(inputs, state, params)
        with backend.activate():
            call = self.interface.check(backend, params, inputs, state, lengths, resets, steps, batch)
            names = None if wrt is None else self._check_wrt(wrt)
            cotangents = None
            if d_outputs is not None or d_state is not None:
                cotangents = self.interface.cotangents_of(backend, call, d_outputs, d_state)
            if report := find_non_finite(Replay(self, backend, call, cotangents, names)):
                raise FloatingPointError(report)

    def rtrl(self, batch: int = 1) -> "Online":
        """A learner that carries the state, and its sensitivities to the parameters, forward in time."""
        from srngen.online import Online

        return Online(self._shared, batch)

    @property
    def sensitivities(self) -> list["Sensitivity"]:
        """What RTRL has to carry, for each weight that the state depends on."""
        return self._shared.sensitivities

    @cached_property
    def _shared(self) -> "Shared":
        from srngen.online import Shared

        return Shared(self)

    def _check_wrt(self, wrt: Iterable[str]) -> frozenset[str]:
        try:
            names = frozenset([wrt] if isinstance(wrt, str) else wrt)
        except TypeError as error:
            raise InputError(f"wrt must be names of Params, Inputs and Statics: {error}.") from error
        known = [*self.interface.params, *self.interface.inputs]
        if unknown := sorted(names.difference(known), key=str):
            raise InputError(
                f"wrt has the unknown name {unknown[0]!r}; it takes {', '.join(map(repr, known))}."
            )
        return names


# One signature serves both names, so that each option and its default is written once.
compile = Network
