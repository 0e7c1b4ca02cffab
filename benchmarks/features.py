"""Short measurements of all but the benchmark's rows: `python -m benchmarks.features [NAME...]`.

Each prints its figures with their targets. All run on the host, in float32.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from types import ModuleType
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
import typer

import srngen
import srngen.torch
from benchmarks import contest, indexing, machine
from benchmarks.cells import CELLS, SPECS
from benchmarks.contestants import ours, pytorch
from benchmarks.memory import HostMeter
from benchmarks.problem import MODES, Entry, Problem
from benchmarks.rows import Row, rows
from benchmarks.timing import Call, fastest, once
from srngen.backends.cpu import CpuBackend
from srngen.export import Build

Figures = Iterator[str]
FEATURES: dict[str, Callable[[], Figures]] = {}
MB = 1e6
app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)

FIRST_RESULT = """
import sys, time
import numpy as np
from srngen import compile
start = time.perf_counter()
net = compile(sys.argv[1], backend=sys.argv[2])
inputs = {name: np.ones((4, 2, *net.shapes[name]), np.float32) for name in net.spec.inputs}
outputs, _, pullback = net.vjp(net.init(), inputs)
pullback(outputs)
print(time.perf_counter() - start)
"""


def feature(measure: Callable[[], Figures]) -> Callable[[], Figures]:
    FEATURES[measure.__name__] = measure
    return measure


def noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def warmed(*calls: Call) -> list[float]:
    for call in calls:
        call()
    return fastest(calls)


def training(net: Any, inputs: dict[str, np.ndarray], **options: Any) -> Call:
    """Forward plus gradient. The outputs serve as their own cotangents."""
    params = net.init()

    def call() -> object:
        outputs, _, pullback = net.vjp(params, inputs, **options)
        return pullback(outputs)

    return call


def peak(call: Call) -> int:
    meter = HostMeter()
    before = meter.restart()
    call()
    return meter.peak() - before


def first_result(spec: str, backend: str, cache: str) -> float:
    """Seconds from a spec's name to its gradient, in a new process and after the imports."""
    command = [sys.executable, "-c", FIRST_RESULT, spec, backend]
    return float(subprocess.check_output(command, env=os.environ | {"SRNGEN_CACHE_DIR": cache}))


def checked_times(problem: Problem, *entries: Entry) -> list[float]:
    results = contest.hold(problem, entries, seconds=0.5)
    if failures := [result.failure for result in results if result.failure]:
        raise RuntimeError(failures[0])
    return [result.seconds for result in results if result.seconds]


@feature
def compiling() -> Figures:
    """Spec to first gradient: under 2 s on numpy; on cpu under 3 s, and under 0.5 s from the cache."""
    for spec in "lstm", "giles", "layer_norm_lstm", "slstm", "mlstm":
        with tempfile.TemporaryDirectory() as cache:
            numpy, first, cached = (first_result(spec, backend, cache) for backend in ("numpy", "cpu", "cpu"))
        yield f"{spec}: numpy {numpy:.2f} s, cpu {first:.2f} s, cached {cached:.2f} s"


@feature
def large_specs() -> Figures:
    """Spec to first gradient, for 50 equations and for 30 nested functions: under 10 s."""
    for name in "fifty_layers", "thirty_nested":
        with tempfile.TemporaryDirectory() as cache:
            numpy, cpu = (first_result(str(SPECS / f"{name}.py"), each, cache) for each in ("numpy", "cpu"))
        yield f"{name}: numpy {numpy:.2f} s, cpu {cpu:.2f} s"


@feature
def sub_steps() -> Figures:
    """Spec to first gradient, for Runge-Kutta with 20 sub-steps: under 5 s."""
    with tempfile.TemporaryDirectory() as cache:
        numpy, cpu = (first_result(str(SPECS / "runge_kutta.py"), each, cache) for each in ("numpy", "cpu"))
    yield f"numpy {numpy:.2f} s, cpu {cpu:.2f} s"


@feature
def numpy_backend() -> Figures:
    """The NumPy backend on small cells: at least 2x a PyTorch loop."""
    for name in "jordan", "elman", "giles", "pollack", "lstm", "gru":
        ratios = []
        for mode in MODES:
            problem = Problem(name, Row(256, 8, 8, 16), mode, "cpu")
            loops = [entry for entry in pytorch.entries(problem) if entry.peer == "loop"]
            numpy, *peers = checked_times(
                problem, Entry("numpy", "", partial(ours.direct, backend="numpy")), *loops
            )
            ratios.append(f"{mode} {min(peers) / numpy:.2f}x")
        yield f"{name}: {', '.join(ratios)}"


@feature
def bridge() -> Figures:
    """srngen.torch.Layer, forward and backward: adds under 100 µs, and under 10% at the larger sizes."""
    for row in Row(1, 1, 8, 16), *CELLS["lstm"].rows["cpu"][::2]:
        problem = Problem("lstm", row, "training", "cpu")
        direct, layer = checked_times(
            problem, Entry("direct", "", ours.direct), Entry("layer", "", ours.through_layer)
        )
        added = layer - direct
        yield f"lstm {row}: {direct * 1e6:,.0f} µs direct, {added * 1e6:+,.0f} µs, {added / direct:+.0%}"


@feature
def replacement() -> Figures:
    """srngen.torch.LSTM against torch.nn.LSTM, forward and backward, in five runs: at least 2x in each."""

    def entry(library: ModuleType) -> Entry:
        return Entry(
            library.__name__, "", lambda x: pytorch.contestant(x, *pytorch.namesake(x, library=library))
        )

    rate = machine.product_rate("cpu", 1536)
    for row in rows("100,8,20,80", "200,16,40,128", "150,12,30,200", "100,8,64,256", "100,16,40,320"):
        problem = Problem("lstm", row, "training", "cpu")
        runs = [checked_times(problem, entry(srngen.torch), entry(torch.nn)) for _ in range(5)]
        ratios = [peer / own for own, peer in runs]
        own, peer = (problem.operations / min(times) / rate for times in zip(*runs, strict=True))
        yield f"{row}: {min(ratios):.2f}x to {max(ratios):.2f}x, at {own:.0%} and {peer:.0%} of the rate"


def online_gradient(net: Any, params: dict[str, np.ndarray], inputs: dict[str, np.ndarray]) -> Any:
    online = net.rtrl(batch=1)
    outputs = online.advance(params, inputs)
    return online.gradient({name: np.ones_like(output[-1]) for name, output in outputs.items()})


@partial(jax.jit, static_argnames="unroll")
def giles_rtrl(W: Any, start: Any, inputs: Any, unroll: int) -> Any:
    """Giles's recursion for P = dS/dW on one sequence, which ends in the gradient of the first unit."""
    H, _, X = W.shape

    def step(state: Any, items: Any) -> tuple[Any, Any]:
        (S, P), (symbol, transition) = state, items
        direct = jnp.eye(H)[:, :, None] * jnp.outer(S, symbol).ravel()
        S = jax.nn.sigmoid(transition @ S)
        return (S, (S * (1 - S))[:, None] * (transition @ P + direct.reshape(H, -1))), S[0]

    transitions = jnp.einsum("ijk,tk->tij", W, inputs)
    (_, P), y = jax.lax.scan(step, (start, jnp.zeros((H, H * H * X))), (inputs, transitions), unroll=unroll)
    return y, P[0].reshape(W.shape)


@feature
def rtrl() -> Figures:
    """RTRL on giles over 1,000 steps: at least 2x the same recursion in jitted JAX."""
    for H in 8, 32:
        net = srngen.compile("giles", sizes={"H": H}, backend="cpu")
        params, inputs = net.init(), noise(1000, 1, 3)
        arrays = jax.device_put([params["W"], params["S_0"], inputs[:, 0]], jax.devices("cpu")[0])
        generated = partial(online_gradient, net, params, {"I": inputs})
        peers = [lambda u=unroll, a=arrays: np.asarray(giles_rtrl(*a, unroll=u)[1]) for unroll in (1, 4)]
        assert np.linalg.norm(generated()["W"] - (expected := peers[0]())) <= 1e-3 * np.linalg.norm(expected)
        seconds, *peer_seconds = warmed(generated, *peers)
        yield f"H={H}: {seconds * 1e3:.2f} µs a step, {min(peer_seconds) / seconds:.2f}x"


@feature
def rtrl_scaling() -> Figures:
    """RTRL on indrnn: a cost that is linear in the number of weights."""
    for H in 64, 256, 1024, 4096:
        net = srngen.compile("indrnn", sizes={"X": 16, "H": H}, backend="cpu")
        params, inputs = net.init(), {"x": noise(1000, 1, 16)}
        online, forward = warmed(partial(online_gradient, net, params, inputs), partial(net, params, inputs))
        weights = sum(weight.size for weight in params.values())
        yield f"H={H}: {online * 1e6 / weights:.3f} ns a weight a step, {online / forward:.1f}x inference"


@feature
def lookups() -> Figures:
    """Giles with 32 symbols, H = 64, B = 32: look-ups at least 8x faster than the same input given dense."""
    net = srngen.compile("giles", sizes={"X": 32, "H": 64}, backend="cpu")
    symbols = np.random.default_rng(0).integers(32, size=(256, 32))
    both = [{"I": symbols}, {"I": np.eye(32, dtype=np.float32)[symbols]}]
    calls = {
        "inference": [partial(net, net.init(), inputs) for inputs in both],
        "training": [training(net, inputs, wrt=["W"]) for inputs in both],
    }
    for mode, pair in calls.items():
        looked_up, dense = warmed(*pair)
        yield f"{mode}: {dense / looked_up:.1f}x"


@feature
def scaling() -> Figures:
    """Forward plus gradient at ten times the length or the batch: at most 12 times the time and memory."""
    for spec in "lstm", "mlstm":
        shapes = (500, 16), (5000, 16), (500, 160)
        sizes = CELLS[spec].sizes(Row(1, 1, 16, 64, heads=4))
        calls = [training(srngen.compile(spec, sizes, "cpu"), {"x": noise(T, B, 16)}) for T, B in shapes]
        calls[0]()  # so that compiling is not weighed
        peaks, times = [peak(call) for call in calls], fastest(calls)
        for axis, i in ("T", 1), ("B", 2):
            yield f"{spec}, 10 {axis}: {times[i] / times[0]:.1f}x time, {peaks[i] / peaks[0]:.1f}x memory"


@feature
def uneven_lengths() -> Figures:
    """An LSTM on lengths that are mostly short, against torch.nn.LSTM on the same sequences packed."""
    T, B, X, H = 200, 64, 32, 128
    lengths = np.geomspace(T, 5, B).astype(int)
    net, peer, x = srngen.compile("lstm", {"X": X, "H": H}, "cpu"), torch.nn.LSTM(X, H), noise(T, B, X)
    packed = torch.nn.utils.rnn.pack_padded_sequence(torch.from_numpy(x), lengths)
    with torch.inference_mode():
        calls = [partial(net, net.init(), {"x": x}, lengths=each) for each in (lengths, None)]
        uneven, padded, packing = warmed(*calls, partial(peer, packed))
    share = lengths.mean() / T
    yield f"{share:.0%} of the steps in {uneven / padded:.0%} of the time, {packing / uneven:.2f}x"


@feature
def long_inference() -> Figures:
    """Inference of mlstm over 50,000 steps: a peak under twice its output."""
    net = srngen.compile("mlstm", sizes={"X": 16, "N": 4, "D": 32}, backend="cpu")
    params, x, output = net.init(), noise(50_000, 4, 16), 50_000 * 4 * 4 * 32 * 4
    net(params, {"x": x[:10]})
    yield f"{peak(partial(net, params, {'x': x})) / output:.2f} times its output of {output / MB:.0f} MB"


@feature
def checkpointing() -> Figures:
    """An LSTM with H = 256, B = 8 on 100,000 steps: within a limit of 1 GB, at most 1.5x slower a step."""
    T, short, B, X, H = 100_000, 2000, 8, 16, 256
    net = srngen.compile("lstm", sizes={"X": X, "H": H}, backend="cpu", memory_limit=10**9)
    x = noise(T, B, X)
    (taped,) = warmed(training(net, {"x": x[:short]}))
    call, times = training(net, {"x": x}), []
    working = peak(lambda: times.append(once(call))) - x.nbytes - T * B * H * x.itemsize
    times.append(once(call))
    slowdown = min(times) / T / (taped / short)
    yield f"{working / MB:,.0f} MB beyond outputs and gradients, {slowdown:.2f}x a step"


def stream(step: Callable[[Any], Any], steps: int = 100) -> None:
    state = None
    for _ in range(steps):
        state = step(state)


@feature
def streaming() -> Figures:
    """One LSTM step a call: under 20 µs if small; beats LSTMCell up to H = 128, and within 10% at 512."""
    for H in 16, 128, 512:
        net, cell = srngen.compile("lstm", sizes={"X": H, "H": H}, backend="cpu"), torch.nn.LSTMCell(H, H)
        step = partial(net, net.init(), {"x": noise(1, 1, H)})
        layer = partial(srngen.torch.Layer("lstm", sizes={"X": H, "H": H}), torch.from_numpy(noise(1, 1, H)))
        with torch.inference_mode():
            generated, bridged, peer = warmed(
                partial(stream, lambda state, step=step: step(state)[1]),
                partial(stream, lambda state, layer=layer: layer(state)[1]),
                partial(stream, partial(cell, torch.from_numpy(noise(1, H)))),
            )
        yield f"H={H}: {generated * 1e4:.1f} µs, {bridged * 1e4:.1f} as a Layer, LSTMCell {peer * 1e4:.1f} µs"


def both_modes(spec: srngen.Recurrence, T: int, B: int) -> list[float]:
    """The seconds of a step of one sequence, in inference and with the gradient."""
    net = srngen.compile(spec, backend="cpu")
    inputs = {name: noise(T, B, *net.shapes[name]) for name in spec.inputs}
    return [x / T / B for x in warmed(partial(net, net.init(), inputs), training(net, inputs))]


@feature
def sparse_products() -> Figures:
    """A constant sparse matrix with 8 entries in a row: the cost of each is the same at any size."""
    for units in 1000, 4000, 32_000:
        forward, whole = (
            x * 1e9 / (8 * units) for x in both_modes(indexing.sparse_reservoir(units, 8), 100, 1)
        )
        yield f"{units:,} units: {forward:.2f} ns a non-zero, and {whole:.2f} with the gradient"


@feature
def windows() -> Figures:
    """A `take` from a window of 10,000 costs no more than from one of 10. A filter schedules within 1 s."""
    for window in 10, 10_000:
        forward, whole = (x * 1e9 for x in both_modes(indexing.delay_line(window), 200_000, 1))
        yield f"a window of {window:,}: {forward:.0f} ns a step, and {whole:.0f} with the gradient"
    seconds = once(partial(Build(indexing.long_filter(200), {}).module, CpuBackend.on_host()))
    yield f"200 separate lags, from the spec to the three Plans: {seconds:.2f} s"


@feature
def sampling() -> Figures:
    """Sampling inside the loop, from a vocabulary of 50,000."""
    net = srngen.compile(indexing.sampler(50_000), backend="cpu")
    (seconds,) = warmed(partial(net, net.init(), {"noise": noise(200, 1, 50_000)}))
    yield f"{seconds / 200 * 1e6:.0f} µs a symbol"


@feature
def startup() -> Figures:
    """`srngen --help`: under 0.3 s."""
    (seconds,) = warmed(partial(subprocess.check_output, [sys.executable, "-m", "srngen", "--help"]))
    yield f"{seconds:.2f} s"


@feature
def varying_shapes() -> Figures:
    """A thousand calls of varying T and B: memory stays flat."""
    net, meter = srngen.compile("lstm", backend="cpu"), HostMeter()
    for hundreds, shapes in enumerate(np.random.default_rng(0).integers(1, (200, 40), (10, 100, 2)), 1):
        for T, B in shapes:
            training(net, {"x": noise(T, B, 8)})()
        if hundreds in (1, 5, 10):
            yield f"after {hundreds * 100:,} calls: {meter.restart() / MB:.1f} MB"


@app.command()
def main(names: Annotated[list[str] | None, typer.Argument(help=", ".join(FEATURES))] = None) -> None:
    """Measures the named features, or all of them."""
    if unknown := [name for name in names or () if name not in FEATURES]:
        raise typer.BadParameter(f"{unknown[0]!r} is not one of {', '.join(FEATURES)}.")
    for name in names or FEATURES:
        print(f"{name}: {FEATURES[name].__doc__}")
        for figure in FEATURES[name]():
            print(f"    {figure}", flush=True)


if __name__ == "__main__":
    app()
