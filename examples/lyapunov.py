"""A network learns Hénon's chaotic map. Forward mode then finds its fixed point and its Lyapunov exponents.

It is taught only to predict two steps ahead. Left to run free, it has the map's strange attractor, the
saddle that lies on it, and the map's rates of stretching and folding.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sympy import Eq, tanh

import srngen
from srngen import Param, Recurrence, Var, dims, t
from srngen.learn import Adam, squared_error

A, B = 1.4, 0.3
# The map's own. Its exponents sum to log B, since every step shrinks areas by that factor.
SADDLE = (B - 1 + np.sqrt((1 - B) ** 2 + 4 * A)) / (2 * A)
EXPONENTS = np.array([0.419, np.log(B) - 0.419])
UPDATES = 10_000

(H,) = dims(H=32)
x = Var("x", 2)
hidden = tanh(Param("W", H, 2) @ x[t - 1] + Param("b", H))
free_running = Recurrence(Eq(x[t], Param("V", 2, H) @ hidden + Param("c", 2)), outputs=[x])


def henon(points: np.ndarray, steps: int) -> np.ndarray:
    orbit = [points]
    for _ in range(steps):
        now, before = orbit[-1].T
        orbit.append(np.stack([1 - A * now**2 + B * before, now], axis=-1))
    return np.array(orbit[1:])


def train(net: srngen.Network, attractor: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
    params, optimiser = net.init(rng), Adam()
    for update in range(UPDATES):
        # Starts beside the attractor show the network how fast orbits fall onto it.
        starts = rng.choice(attractor, 128) + 0.1 * rng.standard_normal((128, 2))
        outputs, _, pullback = net.vjp(params, state={"x": starts}, steps=2)
        _, dx = squared_error(outputs["x"], henon(starts, 2))
        optimiser.rate = 0.02 * (1 - update / UPDATES)
        params = optimiser.step(params, pullback({"x": dx}).params)
    return params


def step(net: srngen.Network, params: dict, points: np.ndarray, frames: np.ndarray) -> tuple[np.ndarray, ...]:
    """The next points, and each one's Jacobian times its frame. Every column is a sequence of its own."""
    state, tangents = {"x": points.repeat(2, axis=0)}, {"x": frames.mT.reshape(-1, 2)}
    _, state, _, tangents = net.jvp(params, state=state, steps=1, d_state=tangents)
    return state["x"][::2], tangents["x"].reshape(-1, 2, 2).mT


def fixed_points(net: srngen.Network, params: dict, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Newton's method from each point. It returns the distinct roots, and their Jacobians' eigenvalues."""
    identity = np.tile(np.eye(2), (len(points), 1, 1))
    for _ in range(20):
        images, jacobians = step(net, params, points, identity)
        points = points - np.linalg.solve(jacobians - identity, (images - points)[..., None])[..., 0]
    converged = np.flatnonzero(abs(images - points).max(axis=1) < 1e-9)
    distinct = converged[np.unique(points[converged].round(5), axis=0, return_index=True)[1]]
    return points[distinct], np.linalg.eigvals(jacobians[distinct])


def exponents(net: srngen.Network, params: dict, points: np.ndarray, steps: int = 500) -> np.ndarray:
    """The estimate after each step: the mean growth of frames that are carried along and kept orthonormal."""
    frames, growth = np.tile(np.eye(2), (len(points), 1, 1)), []
    for _ in range(steps):
        points, frames = step(net, params, points, frames)
        frames, stretch = np.linalg.qr(frames)
        growth.append(np.log(abs(stretch.diagonal(axis1=1, axis2=2))).mean(axis=0))
    return np.cumsum(growth, axis=0) / np.arange(1, steps + 1)[:, None]


def main(out: Path = Path("out")) -> dict[str, np.ndarray]:
    rng, net = np.random.default_rng(0), srngen.compile(free_running, dtype="float64")
    attractor = henon(rng.uniform(-0.1, 0.1, (100, 2)), 70)[20:].reshape(-1, 2)
    params = train(net, attractor, rng)

    orbits = net(params, state={"x": attractor[:100]}, steps=100)[0]["x"].reshape(-1, 2)
    # Newton's method starts where the network moves least.
    slowest = np.linalg.norm(orbits[100:] - orbits[:-100], axis=1).argsort()[:200]
    points, eigenvalues = fixed_points(net, params, orbits[slowest])
    history = exponents(net, params, orbits[-100:])
    for point, each in zip(points, eigenvalues, strict=True):
        print(f"A fixed point at {point.round(3)} (the map's: {SADDLE:.3f}) has eigenvalues {each.round(2)}.")
    print(f"The Lyapunov exponents are {history[-1].round(3)} (the map's: {EXPONENTS.round(3)}).")

    figure = Figure(figsize=(10, 4), layout="constrained")
    plane, curves = figure.subplots(1, 2)
    plane.scatter(*attractor.T, s=12, color="0.85", label="the map")
    plane.scatter(*orbits.T, s=0.3, label="the network")
    plane.scatter(*points.T, s=80, marker="x", color="tab:red", label="its fixed point")
    plane.set(title="The network, running free", xlabel="x[0]", ylabel="x[1]")
    plane.legend(loc="center left")
    curves.semilogx(np.arange(1, len(history) + 1), history, label=["first", "second"])
    curves.hlines(EXPONENTS, 1, len(history), color="grey", linestyle=":", label="the map's")
    curves.set(title="Its Lyapunov exponents", xlabel="steps averaged")
    curves.legend(loc="center right")
    out.mkdir(exist_ok=True)
    figure.savefig(out / "lyapunov.png")
    print(f"Wrote {out / 'lyapunov.png'}")
    return {"fixed points": points, "eigenvalues": eigenvalues, "exponents": history[-1]}


if __name__ == "__main__":
    main()
