"""`compile`, and the Network that it returns."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, lru_cache
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from srngen.backends.base import Arrays, Backend, Given
from srngen.backends.choice import NAMES, Options, checked_strategy, open_backend
from srngen.derive.tangent import Direction
from srngen.errors import InputError
from srngen.ir.lowering import concrete_shape, lower
from srngen.ir.masks import OwnNames
from srngen.language.loading import Spec, load
from srngen.language.sizes import is_count
from srngen.pipeline import Variant, lower_variant, make_passes
from srngen.runtime.arrays import locate, module_of, move_all
from srngen.runtime.call import Call, Signature
from srngen.runtime.runner import Runner

if TYPE_CHECKING:
    from srngen.online import Online
    from srngen.runtime.reserve import Reserves
    from srngen.runtime.sensitivities import Sensitivity
    from srngen.runtime.tangents import Tangents


class Gradients(NamedTuple):
    params: Arrays
    inputs: Arrays
    state: Arrays


class Network:
    """A spec at fixed sizes. Each variant of a call is derived, rendered and built when it is first made."""

    def __init__(
        self,
        spec: Spec,
        sizes: Mapping[str, int] | None = None,
        backend: str = "auto",
        dtype: Any = "float32",
        memory_limit: float | None = None,
        threads: int | None = None,
        strategy: str | None = None,
    ) -> None:
        if backend not in NAMES:
            raise InputError(f"Unknown backend {backend!r}; choose from {', '.join(NAMES)}.")
        checked_strategy(strategy)
        if not (threads is None or is_count(threads)):
            raise InputError(f"threads must be a positive integer, not {threads!r}.")
        if not (
            memory_limit is None or (isinstance(memory_limit, int | float | np.number) and memory_limit >= 1)
        ):
            raise InputError(f"memory_limit must be a positive number of bytes, not {memory_limit!r}.")
        self.spec = load(spec)
        self.sizes = self.spec.sizes(sizes)
        self.backend, self.dtype, self.memory_limit = backend, float_type(dtype), memory_limit
        self.shapes = {
            name: concrete_shape(each, self.sizes) for name, each in self.spec.declarations.items()
        }
        self.signature = Signature(
            self.spec, self.shapes, lower(self.spec, self.sizes).step.states, self.dtype
        )
        self.own_names = OwnNames.beside(self.spec.declarations)
        self._options = Options(threads, strategy)
        self._backends: dict[int | None, Backend] = {}
        self._runners: dict[tuple[Any, ...], Runner] = {}
        # Learners are often made one after another, for each string or episode.
        self.tangents = lru_cache(maxsize=1)(self._tangents)
        if backend != "auto":
            self.backend_for()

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
            call = self.signature.check(backend, params, inputs, state, lengths, resets, steps, batch)
            outputs, state = self.runner(backend, call).infer(call)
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
        signature = self.signature
        with backend.activate():
            call = signature.check(backend, params, inputs, state, lengths, resets, steps, batch)
            call.borrowed = True
            runner = self.runner(backend, call, None if wrt is None else self._check_wrt(wrt))
            outputs, final, recording = runner.forward(call)
        shapes = {name: array.shape for name, array in outputs.items()}
        state_shapes = signature.state_shapes(call.batch)
        params_kind = module_of(next(iter(params.values()), None))

        def pullback(d_outputs: Given | None = None, d_state: Given | None = None) -> Gradients:
            """The gradients, given the cotangents of any outputs and of any of the final state."""
            with backend.activate():
                by_outputs = signature.cotangents(backend, "The outputs' cotangent", d_outputs, shapes)
                by_state = signature.cotangents(backend, "The state's cotangent", d_state, state_shapes)
                gradients = runner.backward(call, recording, by_outputs, by_state)
                return Gradients(*map(move_all, gradients, (params_kind, kind, kind)))

        return move_all(outputs, kind), move_all(final, kind), pullback

    def rtrl(self, batch: int = 1) -> "Online":
        """A learner that carries the state, and its sensitivities to the parameters, forward in time."""
        from srngen.online import Online

        return Online(self, batch)

    @cached_property
    def sensitivities(self) -> list["Sensitivity"]:
        """What RTRL has to carry, for each weight that the state depends on."""
        from srngen.runtime.sensitivities import find_sensitivities

        lowered, weights = lower_variant(self.spec, self.sizes, Variant(wrt=frozenset(self.spec.params)))
        return find_sensitivities(lowered, weights, self.own_names)

    def backend_for(self, *groups: Any, device: int | None = None) -> tuple[Backend, ModuleType]:
        """The backend for some dicts of arrays or a GPU's number, and the kind of array that the first is."""
        found, kind = locate(groups)
        if found is not None and self.backend in ("auto", "cuda"):
            device = found
        if (backend := self._backends.get(device)) is None:
            name = self.backend if device is None else "cuda"
            backend = self._backends.setdefault(device, open_backend(name, self._options, device))
        return backend, kind

    def device_of(self, backend: Backend) -> int | None:
        return next(device for device, each in self._backends.items() if each is backend)

    def runner(
        self,
        backend: Backend,
        call: Call,
        wrt: frozenset[str] | None = None,
        directions: tuple[Direction, ...] = (),
    ) -> Runner:
        key = (backend, call.symbols, call.lengths is not None, call.resets is not None, wrt, directions)
        if (runner := self._runners.get(key)) is None:
            lowered, sources = lower_variant(self.spec, self.sizes, Variant(*key[1:]))
            wanted = None if directions else sources
            passes = make_passes(self.spec, lowered, wanted, backend.habits)
            runner = self._runners[key] = Runner(
                backend, lowered, passes, wanted, self.own_names, self.dtype, self.memory_limit
            )
        return runner

    def _tangents(self, backend: Backend, batch: int) -> tuple["Tangents", "Reserves"]:
        from srngen.runtime.reserve import Reserves
        from srngen.runtime.tangents import Tangents

        tangents = Tangents(backend, self.signature, self.sensitivities, self.runner, batch)
        return tangents, Reserves(tangents, self.memory_limit)

    def _check_wrt(self, wrt: Iterable[str]) -> frozenset[str]:
        try:
            names = frozenset([wrt] if isinstance(wrt, str) else wrt)
        except TypeError as error:
            raise InputError(f"wrt must be names of Params, Inputs and Statics: {error}.") from error
        known = [*self.signature.params, *self.signature.inputs]
        if unknown := sorted(names.difference(known), key=str):
            raise InputError(
                f"wrt has the unknown name {unknown[0]!r}; it takes {', '.join(map(repr, known))}."
            )
        return names


def float_type(dtype: Any) -> np.dtype:
    for known in (np.float32, np.float64):
        if dtype is not None and (dtype in (known, known.__name__) or dtype is np.dtype(known)):
            return np.dtype(known)
    raise InputError(f"Unknown dtype {dtype!r}; choose float32 or float64.")


def compile(
    spec: Spec,
    sizes: Mapping[str, int] | None = None,
    backend: str = "auto",
    dtype: Any = "float32",
    memory_limit: float | None = None,
    threads: int | None = None,
    strategy: str | None = None,
) -> Network:
    """A Network from a bundled spec's name, a path or a Recurrence.

    `memory_limit` bounds a call's working memory, in bytes. `threads` bounds the cpu backend's threads, and
    `strategy` forces one of the cuda backend's kernels.
    """
    return Network(spec, sizes, backend, dtype, memory_limit, threads, strategy)
