"""Calls that stress one kind of allocation each. As a program, it measures some in a process of their own."""

import json
import resource
import sys
from dataclasses import dataclass, field

import numpy as np
import psutil
from sympy import Eq, erf, tanh

import srngen
from benchmarks.memory import HostMeter
from srngen import Input, Param, Recurrence, Static, Var, dims, einsum, mean, t

X, H = dims(X=2, H=8)
x, h, y = Input("x", X), Var("h", H), Var("y")
W = Param("W", H, X)


def large_value():
    pairs = tanh(einsum("i,j->ij", W @ x[t], h[t - 1] + 1))
    return Recurrence(Eq(h[t], tanh(pairs @ (W @ x[t]) + h[t - 1] @ pairs)), outputs=[h])


def large_state():
    M = Var("M", H, H)
    written = einsum("i,j->ij", W @ x[t], W @ x[t])
    return Recurrence(Eq(M[t], tanh(M[t - 1] + written)), Eq(y[t], mean(mean(M[t]))), outputs=[y])


def many_lags(count=40):
    """Each delay has a length of its own, and so a flag of its own."""
    u = Input("u")
    lags = np.cumsum(np.arange(1, count + 1)).tolist()
    return Recurrence(Eq(y[t], tanh(u[t] + Param("w") * sum(y[t - k] for k in lags) / count)), outputs=[y])


def long_lag():
    learned = Var("h", H, initial=tanh(Param("V", H, X) @ Static("plan", X)))
    return Recurrence(
        Eq(learned[t], erf(W @ x[t] + learned[t - 50])), Eq(y[t], mean(learned[t])), outputs=[y]
    )


@dataclass
class Case:
    spec: object
    T: int
    B: int
    limit: float | None
    sizes: dict = field(default_factory=dict)
    masked: bool = False
    symbols: bool = False

    def compile(self, backend):
        spec = self.spec if isinstance(self.spec, str) else self.spec()
        return srngen.compile(spec, self.sizes, backend, memory_limit=self.limit)

    def arguments(self, net, T=None):
        T, rng = T or self.T, np.random.default_rng(0)
        leading = dict.fromkeys(net.spec.inputs, (T, self.B)) | dict.fromkeys(net.spec.statics, (self.B,))
        inputs = {k: rng.standard_normal(axes + net.shapes[k], np.float32) for k, axes in leading.items()}
        if self.symbols:
            inputs = {name: (array[..., 0] > 0).astype(np.uint8) for name, array in inputs.items()}
        masks = {"resets": rng.random((T, self.B)) < 0.01, "lengths": rng.integers(T + 1, size=self.B)}
        return {"params": net.init(), "inputs": inputs, "steps": T} | (masks if self.masked else {})


def size(*groups):
    return sum(array.nbytes for group in groups for array in group.values())


def infer(net, arguments):
    """Each mode returns the bytes that may come on top of the limit."""
    return size(net(**arguments)[0])


def train(net, arguments):
    outputs, state, pullback = net.vjp(**arguments)
    return size(outputs, pullback({}, state).inputs)


def rtrl(net, arguments):
    online, returned = net.rtrl(len(next(iter(arguments["inputs"].values()))[0])), 0
    for _ in range(2):
        returned = size(online.advance(**arguments))
        online.gradient({}, online.state)
    return returned


MODES = {"infer": infer, "train": train, "rtrl": rtrl}
CASES = {
    "large value": Case(large_value, 4, 4, 100e6, {"H": 1500}),
    "large state": Case(large_state, 4, 16, 100e6, {"H": 400}),
    "many lags": Case(many_lags, 5000, 256, 10e6, masked=True),
    "long lag": Case(long_lag, 200, 64, 30e6, {"H": 128}, masked=True),
    "wide output": Case("elman", 2000, 4, 8e6, {"H": 4, "Y": 1000}),
    "sensitivities": Case("lstm", 4, 2, 100e6, {"H": 32}, masked=True),
    "long tape": Case("lstm", 2500, 64, None, {"X": 2, "H": 32}),
}


def measure(backend, name, mode, cap="", room=0):
    """The peak of resident memory less what is returned, with `room` bytes left under a resource limit."""
    case, meter = CASES[name], HostMeter()
    net = case.compile(backend)
    MODES[mode](net, case.arguments(net, T=2))
    arguments = case.arguments(net)
    before = meter.restart()
    if cap:
        used = getattr(psutil.Process().memory_info(), {"RLIMIT_AS": "vms", "RLIMIT_DATA": "data"}[cap])
        resource.setrlimit(getattr(resource, cap), (used + int(room), resource.RLIM_INFINITY))
    returned = MODES[mode](net, arguments)
    return meter.peak() - before - returned


if __name__ == "__main__":
    print(json.dumps([measure(*each) for each in json.loads(sys.argv[1])]))
