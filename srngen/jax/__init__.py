"""Any spec as a JAX function."""

from importlib.util import find_spec

if find_spec("jax") is None:
    raise ModuleNotFoundError("srngen.jax needs JAX 0.8 or newer: pip install jax", name="jax")

from srngen.jax.network import Network, compile

__all__ = ["Network", "compile"]
