"""The comparison between a compiled network and a PyTorch oracle."""

import numpy as np

from tests.calls import assert_close, cotangents
from tests.oracles import unroll


def expected_by(oracle, run, params, inputs, forward, steps=None, **options):
    """What the oracle gives under `Caller.differentiate`'s cotangents, without the frozen gradients."""
    expected = unroll(oracle, run.net.sizes, params, inputs, *cotangents(**forward), **options)
    trainable = [name for name, param in run.net.spec.params.items() if param.trainable]
    return expected | {"d_params": {name: expected["d_params"][name] for name in trainable}}


def assert_matches(oracle, run, params, inputs, **options):
    """Inference, the taped forward pass and every gradient agree with the oracle."""
    forward = run(params, inputs, **options)
    expected = expected_by(oracle, run, params, inputs, forward, **options)
    assert_close(forward, {part: expected[part] for part in forward}, run.tolerance)
    found = run.differentiate(params, inputs, **options)
    # A gradient whose terms cancel, as a stabiliser's do, has no norm for its error to be relative to.
    for name in [name for name, d in expected["d_state"].items() if np.linalg.norm(d) < 1e-14]:
        np.testing.assert_allclose(
            found["d_state"].pop(name), expected["d_state"].pop(name), atol=run.tolerance
        )
    assert_close(found, expected, run.tolerance)
