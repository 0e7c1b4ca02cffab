"""The n-room world, after Mozer and Bachrach: a linear network learns a ring of rooms from a random walk.

    python examples/rooms.py
    python examples/rooms.py --rooms 40 --seeds 1

Each room has a light. The robot moves up, moves down or toggles the light, and sees only the room that it
is in. To predict what it will see, the network must keep every light in mind, and find that the rooms
close into a ring, which a random walk takes about n² steps to show.
"""

from pathlib import Path

import numpy as np
import typer
from matplotlib.figure import Figure
from sympy import Eq

import srngen
from srngen import Input, Param, Recurrence, Var, concat, dims, einsum, t
from srngen.learn import squared_error

UP, DOWN, TOGGLE = range(3)
WALKS, PIECES, MOMENTUM = 32, 16, 0.95

# Each action has a matrix. The first unit predicts the light, and is then replaced by what was seen.
(H,) = dims(H=48)
action, light, x, y = Input("action", 3), Input("light", 1), Var("x", H), Var("y", 1)
moved = einsum("kij,k,j->i", Param("W", 3, H, H), action[t], x[t - 1])
update_graph = Recurrence(Eq(y[t], moved[:1]), Eq(x[t], concat(light[t], moved[1:])), outputs=[y])


def walk(rng: np.random.Generator, rooms: int, steps: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The actions and the lights seen, as ±1; and the targets, which are NaN on first entering a room."""
    actions = rng.integers(3, size=(steps, WALKS))
    # A set of rooms is the bits of an integer.
    here = 1 << (np.cumsum(np.array([1, -1, 0])[actions], axis=0) % rooms)
    lit = rng.integers(1 << rooms, size=WALKS) ^ np.bitwise_xor.accumulate(here * (actions == TOGGLE))
    new = np.diff(np.bitwise_or.accumulate(here), axis=0, prepend=0) != 0
    lights = np.where(lit & here, np.float32(1), np.float32(-1))[..., None]
    return {"action": actions, "light": lights}, np.where(new[..., None], np.nan, lights)


def with_singular_values(matrices: np.ndarray, low: float, high: float) -> np.ndarray:
    left, values, right = np.linalg.svd(matrices)
    return left * values.clip(low, high)[:, None] @ right


def learn(net: srngen.Network, rooms: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The share of wrong predictions on fresh walks as training goes on, and the echo of one lit room."""
    rng, length, rounds = np.random.default_rng(seed), 16 * rooms, max(20, rooms**3 // 200)
    weights, velocity, wrong = net.init(rng)["W"], 0, []
    fresh, truth = walk(rng, rooms, PIECES * length)
    for rate in np.geomspace(0.6 / rooms, 0.02 / rooms, rounds, dtype="float32"):
        (inputs, targets), state = walk(rng, rooms, PIECES * length), None
        for piece in (slice(start, start + length) for start in range(0, len(targets), length)):
            part = {name: each[piece] for name, each in inputs.items()}
            outputs, state, pullback = net.vjp({"W": weights}, part, state, wrt=["W"])
            gradient = pullback({"y": squared_error(outputs["y"], targets[piece])[1]}).params["W"]
            velocity = MOMENTUM * velocity + gradient
            # Far rooms give faint gradients, so every direction gets a step of one size, as in Muon.
            step = with_singular_values(gradient + MOMENTUM * velocity, 1, 1)
            # A matrix that stretches nothing cannot blow up on a long walk.
            weights = with_singular_values(weights - rate * step, 0, 1)
        agreement = (net({"W": weights}, fresh)[0]["y"] * truth)[~np.isnan(truth)]
        wrong.append(1 - np.mean(agreement > 0))

    flash = np.eye(2 * rooms, 1)[..., None]
    echo = net({"W": weights}, {"action": np.full((2 * rooms, 1), UP), "light": flash})[0]["y"]
    return np.array(wrong), echo.ravel()


def main(out: Path = Path("out"), rooms: int = 32, seeds: int = 3) -> tuple[np.ndarray, np.ndarray]:
    if not 2 <= rooms <= 63 or seeds < 1:
        raise typer.BadParameter("There may be from 2 to 63 rooms, and there must be a seed.")
    net = srngen.compile(update_graph, {"H": 3 * rooms // 2})
    wrong, echoes = map(np.array, zip(*(learn(net, rooms, seed) for seed in range(seeds)), strict=True))
    for share, echo in zip(wrong[:, -1], echoes, strict=True):
        print(f"{share:.4%} of predictions are wrong. A light is expected again {echo.argmax()} rooms on.")

    figure = Figure(figsize=(10, 4), layout="constrained")
    curves, ring = figure.subplots(1, 2)
    curves.plot(PIECES * np.arange(1, wrong.shape[1] + 1), wrong.T)
    curves.set_yscale("symlog", linthresh=1e-5)
    curves.set(title=f"{rooms} rooms, a line for each seed", xlabel="updates", ylabel="share predicted wrong")
    curves.set_ylim(-2e-6, 1)
    ring.plot(echoes.T, ".-")
    ring.set(title="Shown one lit room, and no other", xlabel="rooms moved up", ylabel="light predicted")
    out.mkdir(parents=True, exist_ok=True)
    figure.savefig(out / "rooms.png")
    print(f"Wrote {out / 'rooms.png'}")
    return wrong[:, -1], echoes


if __name__ == "__main__":
    typer.run(main)
