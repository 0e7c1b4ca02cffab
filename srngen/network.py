"""`compile`, and the Network that it returns."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from srngen.backends.base import Arrays, Backend, Given
from srngen.compiled import Compiled, checked_names
from srngen.errors import InputError
from srngen.finite import Replay, find_non_finite
from srngen.forward_mode import push_forward
from srngen.language.sizes import is_count
from srngen.pipeline import Form
from srngen.runtime.arrays import module_of, move_all
from srngen.runtime.call import Call, check_names, unmasked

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
    threads, and `strategy` forces one of the cuda backend's kernels. The Params named in `per_sequence` have
    a leading axis B, and so have their gradients.
    """

    def __repr__(self) -> str:
        return f"<Network {self.spec.name} {self.sizes} {self.backend} {self.dtype}>"

    def __reduce__(self) -> tuple[Any, ...]:
        options = (
            self.memory_limit,
            self._options.threads,
            self._options.strategy,
            None,
            sorted(self.per_sequence),
        )
        return Network, (self.spec, self.sizes, self.backend, self.dtype, *options)

    def init(self, seed: int | np.random.Generator | None = 0, batch: int | None = None) -> Arrays:
        """New parameters, frozen ones too, as NumPy arrays. Those `per_sequence` are drawn `batch` times."""
        if self.per_sequence and not is_count(batch):
            raise InputError(f"With per_sequence, init needs batch=B, a positive integer, and not {batch!r}.")
        try:
            rng = np.random.default_rng(seed)
        except (TypeError, ValueError) as error:
            raise InputError(f"seed must be a whole number or a NumPy Generator, not {seed!r}.") from error

        def draw(name: str) -> np.ndarray:
            return np.array(self.spec.params[name].draw(rng, self.shapes[name]), self.dtype, order="C")

        return {
            name: np.stack([draw(name) for _ in range(batch or 0)])
            if name in self.per_sequence
            else draw(name)
            for name in self.spec.params
        }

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
        net, params, inputs = self._arranged(params, inputs)
        with backend.activate():
            found = net.infer(backend, params, inputs, state, lengths, resets, steps, batch)
            return found if kind is backend.xp else (move_all(found[0], kind), move_all(found[1], kind))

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
        net, shared, inputs = self._arranged(params, inputs)
        with backend.activate():
            call = net.interface.check(backend, shared, inputs, state, lengths, resets, steps, batch)
            call.borrowed = True
            names = None if wrt is None else self._check_wrt(wrt)
            outputs, final, tape = net.forward(backend, call, names)
        params_kind = module_of(next(iter(params.values()), None))

        def pullback(d_outputs: Given | None = None, d_state: Given | None = None) -> Gradients:
            """The gradients, given the cotangents of any outputs and of any of the final state."""
            with backend.activate():
                d_params, d_inputs, d_state = net.backward(backend, call, names, tape, d_outputs, d_state)
                if self.per_sequence:
                    found = d_params | d_inputs
                    d_params = {name: found.pop(name) for name in self.spec.params if name in found}
                    d_inputs = found
                return Gradients(
                    move_all(d_params, params_kind), move_all(d_inputs, kind), move_all(d_state, kind)
                )

        return move_all(outputs, kind), move_all(final, kind), pullback

    def jvp(
        self,
        params: Given,
        inputs: Given | None = None,
        state: Given | None = None,
        lengths: Any = None,
        resets: Any = None,
        steps: int | None = None,
        batch: int | None = None,
        d_params: Given | None = None,
        d_inputs: Given | None = None,
        d_state: Given | None = None,
    ) -> tuple[Arrays, Arrays, Arrays, Arrays]:
        """Forward mode: the outputs, the final state, and the tangent of each. A tangent left out is zero."""
        backend, kind = self.backend_for(inputs, state, params)
        net, params, inputs = self._arranged(params, inputs, share=False)
        with backend.activate():
            call = net.interface.check(backend, params, inputs, state, lengths, resets, steps, batch)
            tangents = self._tangents(backend, call, d_params, d_inputs)
            d_state = self.interface.cotangents(
                backend, "d_state", d_state, self.interface.state_shapes(call.batch)
            )
            outputs, final, d_outputs, d_final = push_forward(net, backend, call, tangents, d_state)
            return (
                move_all(outputs, kind),
                move_all(final, kind),
                move_all(d_outputs, kind),
                move_all(d_final, kind),
            )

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
        net, params, inputs = self._arranged(params, inputs, share=False)
        with backend.activate():
            call = net.interface.check(backend, params, inputs, state, lengths, resets, steps, batch)
            names = None if wrt is None else self._check_wrt(wrt)
            cotangents = None
            if d_outputs is not None or d_state is not None:
                cotangents = self.interface.cotangents_of(backend, call, d_outputs, d_state)
            if report := find_non_finite(Replay(net, backend, call, cotangents, names)):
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

        if self.per_sequence:
            raise InputError("RTRL does not take per_sequence. Give each model a learner of its own.")
        return Shared(self)

    def _check_wrt(self, wrt: Iterable[str]) -> frozenset[str]:
        return checked_names(
            "wrt", wrt, [*self.interface.params, *self.interface.inputs], "Params, Inputs and Statics"
        )

    def _arranged(self, params: Any, inputs: Any, share: bool = True) -> tuple[Compiled, Any, Any]:
        """The form that runs a call, and its arrays: to the kernels, a sequence's own Param is a Static.

        One that only repeats along the batch, as from `numpy.broadcast_to`, is read once for all sequences.
        """
        if not self.per_sequence:
            return self, params, inputs
        check_names("params", params, self.interface.params)
        check_names("inputs", inputs := {} if inputs is None else inputs, self.interface.inputs)
        own = {name: unmasked(params[name], f"params[{name!r}]") for name in sorted(self.per_sequence)}
        given = [unmasked(inputs[name], f"inputs[{name!r}]") for name in self.interface.inputs]
        sizes = [
            x.shape[axes - 1 : axes]
            for x, (_, axes) in zip(given, self.interface.inputs.values(), strict=True)
        ]
        count = next(iter(sizes + [x.shape[:1] for x in own.values()]))
        for name, array in own.items():
            if array.shape != (*count, *self.shapes[name]) or not count:
                raise InputError(
                    f"params[{name!r}] has shape {array.shape}; as it is per_sequence, it needs a leading "
                    f"axis B before {self.shapes[name]}, as long as the call's batch."
                )
        repeated = {
            name: x[0] for name, x in own.items() if share and given and len(x) > 1 and not x.strides[0]
        }
        own = {name: x for name, x in own.items() if name not in repeated}
        shared = {name: x for name, x in params.items() if name not in own} | repeated
        return self.derived(Form((), frozenset(own), frozenset(repeated))), shared, {**inputs, **own}

    def _tangents(self, backend: Backend, call: Call, d_params: Any, d_inputs: Any) -> Arrays:
        """Checked, and without those of frozen Params, which have no derivative."""
        interface, arrays = self.interface, call.params | call.inputs
        for name in sorted(call.symbols):
            if isinstance(d_inputs, Mapping) and d_inputs.get(name) is not None:
                raise InputError(f"{name} is given as symbols, which have no tangent. Pass one-hot vectors.")
        tangents: Arrays = {}
        for label, given, names in (
            ("d_params", d_params, interface.params),
            ("d_inputs", d_inputs, interface.inputs),
        ):
            tangents |= interface.cotangents(
                backend, label, given, {name: arrays[name].shape for name in names}
            )
        return {name: x for name, x in tangents.items() if name not in interface.frozen}


# One signature serves both names, so that each option and its default is written once.
compile = Network
