"""Calls a network on any backend with NumPy arrays, and compares what comes back."""

import numpy as np

TOLERANCE = {"float32": 1e-4, "float64": 1e-10}


def normal(shapes, seed):
    """An array for each name. Float32 holds the values exactly, so both precisions see the same ones."""
    return {
        name: np.random.default_rng([seed, *name.encode()]).standard_normal(shape, np.float32).astype(float)
        for name, shape in shapes.items()
    }


def shapes_of(arrays):
    return {name: x.shape for name, x in arrays.items()}


def cotangents(outputs, state):
    return normal(shapes_of(outputs), seed=2), normal(shapes_of(state), seed=3)


class Caller:
    """A compiled network that takes and gives NumPy arrays, wherever the backend keeps its own."""

    def __init__(self, backend, spec, dtype="float64", **options):
        self.backend = backend
        self.net = backend.compile(spec, dtype=dtype, **options)
        self.tolerance = TOLERANCE[dtype]

    def init(self, seed=0):
        return self.net.init(seed=seed)

    def draw(self, T, B):
        spec, shapes = self.net.spec, self.net.shapes
        sequences = {name: (T, B, *shapes[name]) for name in spec.inputs}
        return normal(sequences | {name: (B, *shapes[name]) for name in spec.statics}, seed=1)

    def put(self, value):
        return self.backend.put(value) if isinstance(value, dict | np.ndarray) else value

    def get(self, arrays):
        return self.backend.get(arrays)

    def __call__(self, params, inputs, **options):
        options = {name: self.put(value) for name, value in options.items()}
        outputs, state = self.net(self.put(params), self.put(inputs), **options)
        return {"outputs": self.get(outputs), "state": self.get(state)}

    def vjp(self, params, inputs, **options):
        """The forward results, and a function from cotangents to the gradients."""
        options = {name: self.put(value) for name, value in options.items()}
        outputs, state, pullback = self.net.vjp(self.put(params), self.put(inputs), **options)

        def gradients(*cotangents):
            grads = pullback(*map(self.put, cotangents))
            return {f"d_{part}": self.get(getattr(grads, part)) for part in ("params", "inputs", "state")}

        return {"outputs": self.get(outputs), "state": self.get(state)}, gradients

    def differentiate(self, params, inputs, **options):
        """Outputs, state, and every gradient under random cotangents that depend on the shapes alone."""
        forward, gradients = self.vjp(params, inputs, **options)
        return forward | gradients(*cotangents(**forward))


def assert_close(found, expected, tolerance, path="result"):
    """Arrays, or nested dicts of them, agree in names and shapes, and each by its own norm. No NaN agrees."""
    if isinstance(expected, dict):
        assert found.keys() == expected.keys(), path
        for name in expected:
            assert_close(found[name], expected[name], tolerance, f"{path}[{name!r}]")
        return
    assert np.shape(found) == np.shape(expected), path
    same_infinity = np.isinf(expected) & np.equal(found, expected)
    found, expected = np.where(same_infinity, 0, found), np.where(same_infinity, 0, expected)
    error, size = norm(np.subtract(found, expected, dtype=float)), norm(expected)
    assert error <= tolerance * size < np.inf, f"{path} is off by {error:.3g} in {size:.3g}"


def norm(array):
    """With no squares to overflow or underflow."""
    return float(np.hypot.reduce(np.ravel(array).astype(float), initial=0))


def assert_gradients_close(found, expected_at, params, dtype):
    """Results of `differentiate` agree with what a float64 reference gives at these weights.

    A gradient whose terms cancel, as a stabiliser's do, is only rounding, and has to stay so. It is told from
    one that is merely small by being scrambled when the weights move in their seventh digit.
    """
    expected, parts = expected_at(params), ("d_params", "d_inputs", "d_state")
    norms = {(part, name): norm(d) for part in parts for name, d in expected[part].items()}
    if small := [key for key, size in norms.items() if size < 1e-12 * max(norms.values())]:
        nudges = [{name: x.astype(float) * (1 + n * 1e-7) for name, x in params.items()} for n in (1, 2, 3)]
        moved = list(map(expected_at, nudges))
        for part, name in small:
            rounding = max(norm(each[part][name] - expected[part][name]) for each in moved)
            if rounding > norms[part, name] / 100:
                ours = found[part].pop(name)
                assert ours.shape == expected[part].pop(name).shape
                assert norm(ours) <= 100 * rounding * np.finfo(dtype).eps / np.finfo(float).eps, (part, name)
    assert_close(found, expected, TOLERANCE[np.dtype(dtype).name])


def assert_same(found, expected):
    assert_close(found, expected, tolerance=0)
