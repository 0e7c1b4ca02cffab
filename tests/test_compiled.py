"""The forward and backward that `vjp` and the bridges share."""

import numpy as np
import pytest

import srngen
from tests.support.calls import assert_same


@pytest.mark.parametrize("kept", ["none", "of other kernels"])
def test_backward_runs_the_call_again_for_want_of_its_tape(kept):
    net = srngen.compile("elman", {"X": 2, "H": 3, "Y": 2}, backend="numpy", dtype="float64")
    params, inputs = net.init(), {"x": np.random.default_rng(0).standard_normal((4, 2, 2))}
    outputs, state, pullback = net.vjp(params, inputs, lengths=[4, 2])
    backend, _ = net.backend_for()
    call = net.interface.check(backend, params, inputs, lengths=[4, 2])
    tape = None
    if kept == "of other kernels":
        tape = net.forward(backend, call, frozenset())[2]
    found = net.backward(backend, call, None, tape, outputs, state)
    for gradients, expected in zip(found, pullback(outputs, state), strict=True):
        assert_same(gradients, expected)
