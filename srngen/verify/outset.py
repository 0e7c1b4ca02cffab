"""Whether a cell works as a user first meets it: in float32, at its own init, for more than a few steps.

The checks pass over any draw that gives a NaN, so they would not tell.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from srngen.errors import TooLargeError
from srngen.network import Network
from srngen.verify.sampling import Interval

STEPS, BATCH = 200, 4


def notes_at_init(net: Network, ranges: Mapping[str, Interval], seed: int) -> Iterator[str]:
    spec, rng = net.spec, np.random.default_rng(seed)

    def draw(name: str, *leading: int) -> np.ndarray:
        shape = (*leading, *net.shapes[name])
        return rng.uniform(*ranges[name], shape) if name in ranges else rng.standard_normal(shape)

    inputs = {name: draw(name, STEPS, BATCH) for name in spec.inputs}
    inputs |= {name: draw(name, BATCH) for name in spec.statics}
    with np.errstate(all="ignore"):
        try:
            outputs, _, pullback = net.vjp(net.init(seed), inputs, steps=STEPS, batch=BATCH)
            grads = pullback({name: rng.standard_normal(array.shape) for name, array in outputs.items()})
        except TooLargeError as error:
            yield f"It was not tried at its own init. {error}"
            return
    setting = f"In {net.dtype} at its own init, over {STEPS} steps"
    if unranged := [name for name in inputs if name not in ranges]:
        setting += f" with standard normal {', '.join(unranged)}"
    spoilt = {name: bad for name, array in outputs.items() if (bad := ~np.isfinite(array)).any()}
    for name, bad in spoilt.items():
        first = np.flatnonzero(bad.reshape(STEPS, -1).any(axis=1))[0]
        yield f"{setting}, {_share(bad)} of the output {name} is NaN or infinite, from step {first} on."
    gradients = {
        name: bad for name, x in (grads.params | grads.inputs).items() if (bad := ~np.isfinite(x)).any()
    }
    if gradients and not spoilt:
        shares = ", ".join(f"{_share(bad)} for {name}" for name, bad in gradients.items())
        yield f"{setting}, gradients are NaN or infinite: {shares}."


def _share(marked: np.ndarray) -> str:
    return f"{marked.mean():.0%}" if marked.mean() >= 0.01 else "under 1%"
