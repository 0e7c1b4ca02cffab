"""Whether a cell works as a user first meets it: in float32, at its own init, for more than a few steps.

The checks pass over any draw that gives a NaN, so they would not tell.
"""

from collections.abc import Mapping

import numpy as np

from srngen.errors import TooLargeError
from srngen.network import Network
from srngen.verify.sampling import Interval
from srngen.verify.trial import Arrays

# Inference runs for longer than training commonly does.
STEPS, TRAINING_STEPS, BATCH = 1000, 100, 2


def warnings_at_init(net: Network, ranges: Mapping[str, Interval], seed: int) -> list[str]:
    spec, params, rng = net.spec, net.init(seed), np.random.default_rng(seed)

    def draw(name: str, *leading: int) -> np.ndarray:
        shape = (*leading, *net.shapes[name])
        return rng.uniform(*ranges[name], shape) if name in ranges else rng.standard_normal(shape)

    def inputs(steps: int) -> Arrays:
        statics = {name: draw(name, BATCH) for name in spec.statics}
        return statics | {name: draw(name, steps, BATCH) for name in spec.inputs}

    def setting(steps: int) -> str:
        normal = ", ".join(name for name in (*spec.inputs, *spec.statics) if name not in ranges)
        data = f" with standard normal {normal}" if normal else ""
        return f"In {net.dtype} at its own init, over {steps:,} steps{data}"

    try:
        with np.errstate(all="ignore"):
            outputs, _ = net(params, inputs(STEPS), steps=STEPS, batch=BATCH)
            if spoilt := _not_finite(outputs):
                return [
                    f"{setting(STEPS)}, {_share(bad)} of the output {name} is NaN or infinite, "
                    f"from step {np.argwhere(bad)[0, 0]} on."
                    for name, bad in spoilt.items()
                ]
            outputs, _, pullback = net.vjp(params, inputs(TRAINING_STEPS), steps=TRAINING_STEPS, batch=BATCH)
            grads = pullback({name: rng.standard_normal(array.shape) for name, array in outputs.items()})
    except TooLargeError as error:
        return [f"It was not tried at its own init. {error}"]
    shares = [f"{_share(bad)} for {name}" for name, bad in _not_finite(grads.params | grads.inputs).items()]
    return [f"{setting(TRAINING_STEPS)}, gradients are NaN or infinite: {', '.join(shares)}."] * bool(shares)


def _not_finite(arrays: Arrays) -> Arrays:
    return {name: bad for name, array in arrays.items() if (bad := ~np.isfinite(array)).any()}


def _share(marked: np.ndarray) -> str:
    return f"{marked.mean():.0%}" if marked.mean() >= 0.01 else "under 1%"
