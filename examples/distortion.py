"""Learn a distortion pedal in PyTorch, export it as C, and play a signal through it from a C program.

The pedal is a diode clipper: a gain, a resistor, and a capacitor with two opposed diodes across it. Its
recordings come from solving the circuit's equation. The model's knob sets the gain, from 1 to 5.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from safetensors.torch import save_file

from srngen.torch import Layer

HERE = Path(__file__).parent
SPEC = HERE / "distortion_cell.py"
RATE = 48_000
# In ohms and farads, and the diodes' saturation current and thermal voltage.
R, C, SATURATION, THERMAL = 2.2e3, 47e-9, 2.5e-9, 45e-3
UPDATES, STEPS, BATCH, WARM_UP = 1500, 128, 32, 24


def circuit(x: np.ndarray, drive: np.ndarray) -> np.ndarray:
    """The capacitor's voltage, for inputs of shape (T, B): backward Euler, solved by Newton's method."""
    voltages, v = np.empty_like(x), np.zeros(x.shape[1])
    for step, source in enumerate(x * (1 + 4 * drive)):
        before = v
        for _ in range(12):
            current = (source - v) / R - 2 * SATURATION * np.sinh(v / THERMAL)
            slope = C * RATE + 1 / R + 2 * SATURATION / THERMAL * np.cosh(v / THERMAL)
            v = v + np.clip((current - C * RATE * (v - before)) / slope, -0.1, 0.1)
        voltages[step] = v
    return voltages


def recordings(rng: np.random.Generator, count: int) -> list[torch.Tensor]:
    """Chords of three random tones, the knob's settings, and what the circuit makes of them."""
    pitch = np.exp(rng.uniform(np.log(60), np.log(3000), (3, 1, count)))
    phase = 2 * np.pi * (pitch * np.arange(STEPS)[:, None] / RATE + rng.random((3, 1, count)))
    x, drive = (0.45 * rng.random((3, 1, count)) * np.sin(phase)).sum(axis=0), rng.random(count)
    return [torch.tensor(each, dtype=torch.float32) for each in (x, drive, circuit(x, drive))]


def train(seed: int = 0) -> Layer:
    torch.manual_seed(seed)
    model, (x, drive, wanted) = Layer(SPEC), recordings(np.random.default_rng(seed), 2048)
    optimiser = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.03, total_steps=UPDATES)
    for _ in range(UPDATES):
        chosen = torch.randint(len(drive), (BATCH,))
        y, _ = model(x=x[:, chosen], drive=drive[chosen])
        optimiser.zero_grad()
        (y - wanted[:, chosen])[WARM_UP:].square().mean().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimiser.step()
        schedule.step()
    return model


def play_in_c(model: Layer, out: Path) -> np.ndarray:
    """The drive, the input and the output at each sample."""
    weights, folder, program = out / "pedal.safetensors", out / "pedal", out.resolve() / "distortion"
    save_file(model.state_dict(), weights)
    options = ["--backend", "cpu", "--weights", weights, "--name", "pedal", "--out", out]
    subprocess.run([sys.executable, "-m", "srngen", "generate", SPEC, *options], check=True)
    sources = [HERE / "distortion.c", folder / "pedal_stream.c"]
    subprocess.run(["cc", "-O2", "-I", folder, *sources, "-lm", "-o", program], check=True)
    return np.loadtxt(subprocess.check_output([program], text=True).splitlines()).T


def main(out: Path = Path("out")) -> dict[str, float]:
    out.mkdir(exist_ok=True)
    model = train()
    drive, x, y = play_in_c(model, out)
    true, state, in_torch = circuit(x[:, None], drive[:, None])[:, 0], None, []
    with torch.no_grad():
        for samples, knob in zip(
            *(torch.tensor(each).float().view(2, -1, 1) for each in (x, drive)), strict=True
        ):
            played, state = model(x=samples, drive=knob[0], state=state)
            in_torch.append(played[:, 0])
    finding = {
        "error to signal": float(((y - true)[WARM_UP:] ** 2).sum() / (true**2).sum()),
        "C against PyTorch": float(abs(y - torch.cat(in_torch).numpy()).max()),
    }
    print(
        f"The C program's error has {finding['error to signal']:.3%} of the energy of the circuit's output."
    )
    print(f"It differs from PyTorch by at most {finding['C against PyTorch']:.1e}.")

    figure = Figure(figsize=(8, 3.5), layout="constrained")
    axes, time = figure.subplots(), 1000 * np.arange(len(x)) / RATE
    axes.plot(time, x, color="lightgrey", label="input")
    axes.plot(time, true, linewidth=3, label="circuit")
    axes.plot(time, y, linewidth=1, label="model, in C")
    axes.set(title="The drive is turned up half way", xlabel="milliseconds", ylabel="volts", xlim=(30, 77))
    axes.legend(loc="lower left", ncols=3)
    figure.savefig(out / "distortion.png")
    print(f"Wrote {out / 'distortion.png'}")
    return finding


if __name__ == "__main__":
    main()
