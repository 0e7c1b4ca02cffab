"""A cell that holds each kind of object that a pickled spec can, but for an `init` that is a function."""

from sympy import Abs, Eq, Max, Piecewise, Rational, tanh

from srngen import (
    Input,
    Param,
    Recurrence,
    Static,
    Var,
    as_tensor,
    concat,
    dims,
    einsum,
    layer_norm,
    mean,
    relu,
    reshape,
    sigmoid,
    softmax,
    softplus,
    split,
    stop_gradient,
    surrogate,
    t,
    total,
)

X, H, K = dims(X=2, H=4, K=2)
x, plan = Input("x", X), Static("plan", H)
W, U, M = Param("W", 2 * H, X + H), Param("U", H, H), Param("M", H, H, X)
start = Param("start", H, init=0.25)
gain = Param("gain", X, init=[0.5, 2.0], trainable=False)
h, s, y = Var("h", H, initial=start), Var("s", H, initial=tanh(plan)), Var("y", H)

gate, drive = split(W @ concat(gain * x[t], h[t - 1]), 2)
spike = surrogate(Piecewise((1, drive > 0), (0, True)), sigmoid(drive))
mixed = einsum("ijk,j,k->i", M, s[t], x[t - 1]) + U.T @ as_tensor(relu(h[t - K]) + spike)

every_part = Recurrence(
    Eq(h[t], sigmoid(gate) * layer_norm(drive) + Rational(1, 3) * tanh(mixed)),
    Eq(s[t + 1], softmax(h[t]) + 0.5 * stop_gradient(s[t]) - mean(softplus(s[t]))),
    Eq(y[t], Max(Abs(h[t]), 0.1) + total(reshape(h[t], 1, H) @ U) + s[t + 1]),
    outputs=[y, h],
)
