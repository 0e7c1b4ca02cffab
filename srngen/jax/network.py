"""`compile`, and the function of JAX arrays that it returns."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from srngen import network
from srngen.backends.base import Given
from srngen.bridge.task import DECLARED, LENGTHS, OUTPUTS, RESETS, STATE, Key, Keyed, Task, blank, named
from srngen.errors import InputError
from srngen.jax.primitives import forward
from srngen.language.loading import Spec
from srngen.runtime.call import check_names, unmasked

Arrays = dict[str, jax.Array]


class Network:
    """A spec at fixed sizes, as a pure function that JAX can transform.

    It takes the options of `srngen.compile`. `dtype` is that of `init`; a call has its arrays' precision.
    """

    def __init__(self, spec: Spec, sizes: Mapping[str, int] | None = None, **options: Any) -> None:
        self._first = first = network.Network(spec, sizes, **options)
        self.spec, self.sizes, self.shapes = first.spec, first.sizes, first.shapes
        other = np.dtype(np.float64 if first.dtype == np.float32 else np.float32)
        options = options | {"dtype": other, "outputs": None, "per_sequence": first.per_sequence}
        self._networks = {first.dtype: first, other: network.Network(first.spec, first.sizes, **options)}

    def __repr__(self) -> str:
        return f"<srngen.jax.Network {self.spec.name} {self.sizes}>"

    def init(self, seed: int | np.random.Generator | None = 0, batch: int | None = None) -> Arrays:
        """New parameters, frozen ones too. Those `per_sequence` are drawn `batch` times."""
        if isinstance(seed, jax.core.Tracer):
            raise InputError(
                "init draws with NumPy, so its seed cannot be traced. Call it outside jit and vmap."
            )
        if isinstance(seed, jax.Array):
            is_key = jnp.issubdtype(seed.dtype, jax.dtypes.prng_key)
            seed = (jax.random.key_data(seed) if is_key else seed).tolist()
        return {name: jnp.asarray(x) for name, x in self._first.init(seed, batch).items()}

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
        """The outputs at each step, and the final state."""
        interface = self._first.interface
        arrays = _collection("params", DECLARED, params, interface.params)
        arrays |= _collection("inputs", DECLARED, {} if inputs is None else inputs, interface.inputs)
        if state is not None:
            arrays |= _collection("state", STATE, state, interface.depths)
        arrays |= {
            key: _array(x, key.name) for key, x in [(LENGTHS, lengths), (RESETS, resets)] if x is not None
        }

        real = {
            key: x for key, x in arrays.items() if jnp.issubdtype(x.dtype, jnp.floating) and key != LENGTHS
        }
        precise = [x for key, x in real.items() if key != RESETS and key.name not in interface.indices]
        dtype = jnp.result_type(*precise or [self._first.dtype])
        working = np.dtype(np.float64 if dtype == np.float64 else np.float32)
        arrays |= {key: x.astype(working) for key, x in real.items()}

        net = self._networks[working]
        blanks = {key: blank(x.shape, x.dtype) for key, x in arrays.items()}
        declared = named(DECLARED, blanks)
        groups = [{name: declared[name] for name in names} for names in (interface.params, interface.inputs)]
        task = Task.of(net._arranged(groups[0], groups[1], share=False)[0], blanks, steps, batch)
        results = {key: x.astype(dtype) for key, x in forward(task, arrays)[0].items()}
        return named(OUTPUTS, results), named(STATE, results)


def _collection(label: str, collection: str, given: Any, names: Mapping[str, Any]) -> Keyed:
    check_names(label, given, names)
    return {Key(collection, name): _array(given[name], f"{label}[{name!r}]") for name in names}


def _array(value: Any, label: str) -> jax.Array:
    if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(value)):
        array = jnp.asarray(value)
        if jnp.iscomplexobj(array):
            raise InputError(f"{label} must hold real numbers, not {array.dtype}.")
        return array
    return jnp.asarray(unmasked(value, label))


compile = Network
