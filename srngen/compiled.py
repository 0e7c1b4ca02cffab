"""What a Network, its RTRL learners and a bridge to a framework all run on."""

import math
from collections.abc import Collection, Iterable, Mapping
from types import ModuleType
from typing import Any

import numpy as np

from srngen.backends.base import Arrays, Backend, Given
from srngen.backends.choice import NAMES, open_backend
from srngen.backends.options import Options, checked_strategy
from srngen.derive.tangent import Direction
from srngen.errors import InputError
from srngen.ir.masks import OwnNames
from srngen.language.loading import Spec, load
from srngen.language.sizes import is_count
from srngen.lowering.equations import concrete_shape
from srngen.notices import building
from srngen.pipeline import Form, Pipeline, Variant
from srngen.runtime.arrays import locate
from srngen.runtime.call import Call, Interface
from srngen.runtime.runner import Recording, Runner

# What `forward` leaves for `backward`, with the Runner that can read it.
Tape = tuple[Runner, Recording]
# A call with no outputs runs in segments of this many steps, or of more if they take fewer bytes than this.
_STEPS, _BYTES = 1024, 64 << 10
# Fewer weights than this take no time to copy, so a bridge shares the kernels of a direct call.
_LARGE_WEIGHTS = 1 << 16


class Compiled:
    """A spec at fixed sizes. Each variant of a call is derived, rendered and built when it is first made.

    `forward` and `backward` take a Call from `interface.check`. They and `infer` need the backend active.
    """

    def __init__(
        self,
        spec: Spec,
        sizes: Mapping[str, int] | None = None,
        backend: str = "auto",
        dtype: Any = "float32",
        memory_limit: float | None = None,
        threads: int | None = None,
        strategy: str | None = None,
        outputs: Iterable[str] | None = None,
        per_sequence: Iterable[str] = (),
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
        self.spec = load(spec) if outputs is None else load(spec).with_outputs(outputs)
        self.sizes = self.spec.sizes(sizes)
        self.backend, self.dtype, self.memory_limit = backend, float_type(dtype), memory_limit
        self.shapes = {
            name: concrete_shape(each, self.sizes) for name, each in self.spec.declarations.items()
        }
        self.per_sequence = checked_names("per_sequence", per_sequence, self.spec.params, "Params")
        self.own_names = OwnNames.beside(self.spec.declarations)
        self._options = Options(threads, strategy)
        self._backends: dict[int | None, Backend] = {}
        self._forms: dict[Form, Compiled] = {}
        self._take_form(Form())
        if backend != "auto":
            self.backend_for()

    def _take_form(self, form: Form) -> None:
        self.form, self._pipeline = form, Pipeline(self.spec, self.sizes, self.dtype, form)
        with building(self.spec.name):
            lowered, _ = self._pipeline.lowered(Variant(form=form))
        self.interface = Interface(self.spec, lowered, self.dtype, form.inner_batch)
        self._has_large_weights = sum(map(math.prod, self.interface.params.values())) >= _LARGE_WEIGHTS
        self._runners: dict[tuple[Any, ...], Runner] = {}

    def derived(self, form: Form) -> "Compiled":
        """The same spec in another form, on the same backends."""
        if form == self.form:
            return self
        if form not in self._forms:
            # copy.copy would build a Network again from its spec, with backends of its own.
            other = object.__new__(Compiled)
            vars(other).update(vars(self))
            other._take_form(form)
            self._forms.setdefault(form, other)
        return self._forms[form]

    def with_tangents(self, seeded: Collection[str]) -> tuple["Compiled", Direction]:
        """One more order of forward mode, by these Params and inputs. The Direction names the new arrays."""
        form = self.form
        direction = Direction(self.own_names.of(f"order {len(form.tangents) + 1}"), seeded=frozenset(seeded))
        own = form.per_sequence.union(map(direction.of, form.per_sequence.intersection(seeded)))
        return self.derived(form._replace(tangents=(*form.tangents, direction), per_sequence=own)), direction

    def backend_for(self, *collections: Any, device: int | None = None) -> tuple[Backend, ModuleType]:
        """The backend for some dicts of arrays or a GPU's number, and the kind of array that the first is."""
        found, kind = locate(collections)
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
        training: bool = True,
    ) -> Runner:
        """The Runner for a call's variant. The adjoint is derived only if it is for `training`."""
        masks = call.lengths is not None, call.resets is not None
        capabilities = (
            backend.capabilities if directions else self._pipeline.capabilities(backend, call.batch)
        )
        wrt = wrt if training else None
        tapes_params = not (call.keeps_params and self._has_large_weights)
        key = (backend, training, capabilities, call.symbols, masks, wrt, directions, tapes_params)
        if (runner := self._runners.get(key)) is None:
            variant = Variant(call.symbols, *masks, wrt, directions, self.form, tapes_params)
            with building(self.spec.name):
                module, lowered, wanted = self._pipeline.module(variant, capabilities, training)
                runner = Runner(
                    backend, lowered, module, wanted, self.own_names, self.dtype, self.memory_limit
                )
            # Threads that build at once must end with one Runner, since a Tape is of use to no other.
            runner = self._runners.setdefault(key, runner)
        return runner

    def infer(self, backend: Backend, *arguments: Any) -> tuple[Arrays, Arrays]:
        """The outputs and the final state, given the arguments of `interface.check`."""
        interface = self.interface
        if interface.outputs:
            call = interface.check(backend, *arguments)
            return self.runner(backend, call, training=False).infer(call)
        # With no outputs nothing may grow with T, not even a converted copy of an input.
        call = interface.check(backend, *arguments, convert=False)
        runner, state = self.runner(backend, call, training=False), call.state
        needs = runner.budget.needs
        per_step = needs.per_step(call.batch, training=False) + needs.kept_inputs(1, call.batch)
        length = max(_STEPS, _BYTES // (per_step + 1), *interface.depths.values())
        for start in range(0, max(call.steps, 1), length):
            segment = interface.convert(backend, interface.during(call, start, start + length, state), start)
            state = runner.infer(segment)[1]
            call.reserved = sum(array.nbytes for array in state.values())
        assert state is not None
        return {}, state

    def forward(
        self, backend: Backend, call: Call, wrt: frozenset[str] | None
    ) -> tuple[Arrays, Arrays, Tape]:
        """The outputs, the final state and the tape."""
        runner = self.runner(backend, call, wrt)
        outputs, state, recording = runner.forward(call)
        return outputs, state, (runner, recording)

    def backward(
        self,
        backend: Backend,
        call: Call,
        wrt: frozenset[str] | None,
        tape: Tape | None,
        d_outputs: Given | None,
        d_state: Given | None,
    ) -> tuple[Arrays, ...]:
        """The gradients of the parameters, the inputs and the starting state. A missing cotangent is zero.

        Given no tape, or one that other kernels wrote, it first runs the call again.
        """
        runner = self.runner(backend, call, wrt)
        d_outputs, d_state = self.interface.cotangents_of(backend, call, d_outputs, d_state)
        recording = tape[1] if tape and tape[0] is runner else runner.forward(call)[2]
        return runner.backward(call, recording, d_outputs, d_state)


def checked_names(option: str, given: Any, known: Collection[str], kinds: str) -> frozenset[str]:
    try:
        names = frozenset([given] if isinstance(given, str) else given)
    except TypeError as error:
        raise InputError(f"{option} must be names of {kinds}: {error}.") from error
    if unknown := sorted(names.difference(known), key=str):
        raise InputError(
            f"{option} has the unknown name {unknown[0]!r}; it takes {', '.join(map(repr, known))}."
        )
    return names


def float_type(dtype: Any) -> np.dtype:
    for known in (np.float32, np.float64):
        if dtype is not None and (dtype in (known, known.__name__) or dtype is np.dtype(known)):
            return np.dtype(known)
    raise InputError(f"Unknown dtype {dtype!r}; choose float32 or float64.")
