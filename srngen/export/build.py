"""A spec at fixed sizes, and backends for named targets rather than for this machine."""

from collections.abc import Collection, Iterable, Mapping

import numpy as np

from srngen.backends.base import Backend
from srngen.backends.cpu import TARGETS, CpuBackend
from srngen.backends.cuda import CudaBackend
from srngen.backends.numpy import NumpyBackend
from srngen.errors import InputError
from srngen.ir.nodes import Source
from srngen.ir.program import Lowered
from srngen.language.recurrence import Recurrence
from srngen.lowering.equations import concrete_shape
from srngen.notices import building
from srngen.pipeline import Form, Pipeline, Variant
from srngen.schedule.module import Module


class Build:
    """`symbols` names the Inputs and Statics that the code is to take as one-hot symbols.

    The code runs any batch, but is that which a call with `batch` sequences would build.
    """

    def __init__(
        self,
        spec: Recurrence,
        sizes: Mapping[str, int],
        dtype: str = "float32",
        symbols: Collection[str] = (),
        batch: int = 1,
    ) -> None:
        self.batch = batch
        self.spec, self.sizes, self.dtype, self.symbols = spec, sizes, np.dtype(dtype), frozenset(symbols)
        self.shapes = {name: concrete_shape(each, sizes) for name, each in spec.declarations.items()}
        vectors = [name for name in (*spec.inputs, *spec.statics) if len(self.shapes[name]) == 1]
        if unknown := sorted(self.symbols.difference(vectors)):
            known = ", ".join(vectors) or "none"
            raise InputError(
                f"{spec.name} has no vector Input or Static named {unknown[0]!r}; it has {known}."
            )
        self._pipeline, self._variant = Pipeline(spec, sizes, self.dtype, Form()), Variant(self.symbols)

    def lowered(self) -> tuple[Lowered, list[Source]]:
        return self._pipeline.lowered(self._variant)

    def constants(self) -> dict[str, np.ndarray]:
        """The spec's constant arrays, by the names under which the kernels take them among the params."""
        return {name: array.astype(self.dtype) for name, array in self.lowered()[0].constants.items()}

    def module(self, backend: Backend) -> Module:
        return self._pipeline.module(self._variant, self._pipeline.capabilities(backend, self.batch))[0]

    def render(self, backend: Backend) -> dict[str, str]:
        with building(self.spec.name):
            return backend.render(self.module(backend), self.dtype)


def named_backends(names: Iterable[str], cpu: str, arch: str, strategy: str | None = None) -> list[Backend]:
    asked = set(names)
    backends: list[Backend] = [NumpyBackend()] if "numpy" in asked else []
    if "cpu" in asked:
        if cpu not in TARGETS:
            raise InputError(f"Unknown processor {cpu!r}; choose from {', '.join(TARGETS)}.")
        backends.append(CpuBackend(TARGETS[cpu]))
    if "cuda" in asked:
        backends.append(CudaBackend.for_arch(arch, strategy))
    return backends
