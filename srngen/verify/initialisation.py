"""Whether a cell works as a user first meets it: in float32, at its own init, for more than a few steps.

The checks pass over any draw that gives a NaN, so they would not tell.
"""

import numpy as np

from srngen.errors import TooLargeError
from srngen.network import Network
from srngen.verify.sampling import Sampler
from srngen.verify.trial import Arrays

# Inference runs for longer than training commonly does.
STEPS, TRAINING_STEPS, BATCH = 1000, 100, 2


def warnings_at_init(net: Network, sampler: Sampler) -> list[str]:
    spec, params, rng = net.spec, net.init(sampler.seed), np.random.default_rng(sampler.seed)
    ranges, indices = sampler.ranges, sampler.indices

    def draw(name: str, *leading: int) -> np.ndarray:
        shape = (*leading, *net.shapes[name])
        if name in indices.intervals:
            return indices.draw(name, shape, rng, least=0)
        return rng.uniform(*ranges[name], shape) if name in ranges else rng.standard_normal(shape)

    def inputs(steps: int) -> Arrays:
        statics = {name: draw(name, BATCH) for name in spec.statics}
        return statics | {name: draw(name, steps, BATCH) for name in spec.inputs}

    def cotangents(arrays: Arrays) -> Arrays:
        return {name: rng.standard_normal(array.shape) for name, array in arrays.items()}

    def setting(steps: int) -> str:
        normal = ", ".join(x for x in (*spec.inputs, *spec.statics) if x not in {*ranges, *indices.intervals})
        data = f" with standard normal {normal}" if normal else ""
        return f"In {net.dtype} at its own init, over {steps:,} steps{data}"

    try:
        with np.errstate(all="ignore"):
            outputs, state = net(params, inputs(STEPS), steps=STEPS, batch=BATCH)
            if spoilt := _not_finite(outputs):
                return [
                    f"{setting(STEPS)}, {_share(bad)} of the output {name} is NaN or infinite, "
                    f"from step {np.argwhere(bad)[0, 0]} on."
                    for name, bad in spoilt.items()
                ]
            if spoilt := {} if outputs else _not_finite(state):
                return [f"{setting(STEPS)}, the final state of {', '.join(spoilt)} is NaN or infinite."]
            outputs, state, pullback = net.vjp(
                params, inputs(TRAINING_STEPS), steps=TRAINING_STEPS, batch=BATCH
            )
            grads = pullback(cotangents(outputs), cotangents({} if outputs else state))
    except TooLargeError as error:
        return [f"It was not tried at its own init. {error}"]
    shares = [f"{_share(bad)} for {name}" for name, bad in _not_finite(grads.params | grads.inputs).items()]
    return [f"{setting(TRAINING_STEPS)}, gradients are NaN or infinite: {', '.join(shares)}."] * bool(shares)


def _not_finite(arrays: Arrays) -> Arrays:
    return {name: bad for name, array in arrays.items() if (bad := ~np.isfinite(array)).any()}


def _share(marked: np.ndarray) -> str:
    return f"{marked.mean():.0%}" if marked.mean() >= 0.01 else "under 1%"
