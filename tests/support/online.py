"""RTRL, in chunks, against backpropagation through time."""

import numpy as np

from tests.support import calls


def noise(net, rng, T, B):
    leading = dict.fromkeys(net.spec.inputs, (T, B)) | dict.fromkeys(net.spec.statics, (B,))
    return {name: rng.standard_normal(axes + net.shapes[name]) for name, axes in leading.items()}


def assert_close(found, expected):
    calls.assert_close(found, expected, 1e-10)


def assert_equals_bptt(backend, net, chunks, lengths=None, resets=None):
    rng, T, B = np.random.default_rng(0), sum(chunks), 3
    params, inputs = backend.put(net.init()), backend.put(noise(net, rng, T, B))
    outputs, state, pullback = net.vjp(params, inputs, lengths=lengths, resets=resets, steps=T, batch=B)
    dy = {name: rng.standard_normal(array.shape[1:]) for name, array in outputs.items()}
    d_state = backend.put({name: rng.standard_normal(array.shape) for name, array in state.items()})
    last = np.arange(T)[:, None] == (np.full(B, T) if lengths is None else lengths) - 1
    at_last = {name: np.einsum("tb,b...->tb...", last, array) for name, array in dy.items()}

    online = net.rtrl(batch=B)
    for stop, steps in zip(np.cumsum(chunks), chunks, strict=True):
        span = slice(stop - steps, stop)
        part = online.advance(
            params,
            {name: array[span] if name in net.spec.inputs else array for name, array in inputs.items()},
            lengths=None if lengths is None else np.clip(lengths - span.start, 0, steps),
            resets=None if resets is None else resets[span],
            steps=steps,
        )
        assert_close(backend.get(part), {name: array[span] for name, array in backend.get(outputs).items()})
    assert_close(backend.get(online.state), backend.get(state))
    expected = pullback(backend.put(at_last), d_state).params
    assert_close(backend.get(online.gradient(backend.put(dy), d_state)), backend.get(expected))
