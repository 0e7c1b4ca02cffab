"""A gated unit with one gate, which hears a sample and the drive knob, and corrects the sample."""

from sympy import Eq, tanh

from srngen import Input, Param, Recurrence, Static, Var, dims, sigmoid, t

(H,) = dims(H=16)
x, drive, y = Input("x"), Static("drive"), Var("y")
h, f = Var("h", H), Var("f", H)


def layer(name, past):
    w, k, b = (
        Param(f"{each}_{name}", H, init=lambda rng, shape: rng.uniform(-1, 1, shape)) for each in "wkb"
    )
    return (w + k * drive) * x[t] + Param(f"U_{name}", H, H) @ past + b / 4


distortion = Recurrence(
    Eq(f[t], sigmoid(layer("f", h[t - 1]))),
    Eq(h[t], h[t - 1] + f[t] * (tanh(layer("h", h[t - 1])) - h[t - 1])),
    Eq(y[t], Param("v", H) @ h[t] + Param("b_y")),
    outputs=[y],
)
