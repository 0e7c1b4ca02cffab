"""The comparison between a compiled network and a PyTorch oracle."""

from tests.support.calls import assert_close, assert_gradients_close, cotangents
from tests.support.oracles import unroll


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

    def expected_at(weights):
        return (
            expected if weights is params else expected_by(oracle, run, weights, inputs, forward, **options)
        )

    assert_gradients_close(run.differentiate(params, inputs, **options), expected_at, params, run.net.dtype)
