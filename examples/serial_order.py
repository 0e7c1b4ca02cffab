"""Serial order, after Jordan: each plan, held constant, makes the network produce its own sequence.

The network is taught with teacher forcing, and then runs free on its own outputs. AAAB needs state units
that remember more than the last action (mu > 0): otherwise the three As all look alike.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import srngen
from srngen.learn import Adam, squared_error

ACTIONS = "ABC"
ORDERS = ["AAAB", "ABAC", "CBBA", "BCAC"]
STEPS = 12


def teach_and_run(mu: float, seed: int = 0) -> np.ndarray:
    """The free-running outputs, (step, plan, action), of a network taught to repeat each order."""
    net = srngen.compile("jordan_plan", sizes={"X": len(ORDERS), "H": 24, "Y": len(ACTIONS)})
    params = net.init(seed) | {"mu": np.array(mu, "float32")}
    params["U_h"] *= 5  # The traces of different steps differ little, so they start out amplified.
    plans = np.arange(len(ORDERS))
    actions = [[ACTIONS.index(order[step % len(order)]) for order in ORDERS] for step in range(STEPS)]
    targets = np.eye(len(ACTIONS))[actions]

    # Teacher forcing feeds back the target in place of the output. Every state is then known beforehand,
    # so all steps of all plans can be taught at once, as a batch of runs of one step.
    traces = np.zeros_like(targets)
    for step in range(1, STEPS):
        traces[step] = mu * traces[step - 1] + targets[step - 1]
    inputs, state = {"plan": np.tile(plans, STEPS)}, {"s": traces.reshape(-1, len(ACTIONS))}
    optimiser = Adam(rate=0.03)
    for _ in range(2500):
        outputs, _, pullback = net.vjp(params, inputs, state=state, steps=1)
        _, dy = squared_error(outputs["y"], targets.reshape(outputs["y"].shape))
        params = optimiser.step(params, pullback({"y": dy}).params)

    outputs, _ = net(params, {"plan": plans}, steps=2 * STEPS)
    return outputs["y"]


def spell(outputs: np.ndarray) -> list[str]:
    return ["".join(ACTIONS[action] for action in run) for run in outputs.argmax(axis=-1).T]


def main(out: Path = Path("out")) -> dict[float, list[str]]:
    runs = {mu: teach_and_run(mu) for mu in (0.5, 0.0)}

    figure = Figure(figsize=(10, 5), layout="constrained")
    for (mu, outputs), column in zip(
        runs.items(), figure.subplots(len(ORDERS), 2, sharex=True).T, strict=True
    ):
        for plan, (order, axes) in enumerate(zip(ORDERS, column, strict=True)):
            print(f"mu = {mu}, plan {order}: {spell(outputs)[plan]}")
            axes.imshow(outputs[:, plan].T, cmap="Blues", vmin=0, vmax=1, aspect="auto")
            axes.set_yticks(range(len(ACTIONS)), list(ACTIONS))
            axes.set_ylabel(order)
        column[0].set_title(f"Running free, μ = {mu}")
        column[-1].set_xlabel(f"step (taught on the first {STEPS})")
    out.mkdir(exist_ok=True)
    figure.savefig(out / "serial_order.png")
    print(f"Wrote {out / 'serial_order.png'}")
    return {mu: spell(outputs) for mu, outputs in runs.items()}


if __name__ == "__main__":
    main()
