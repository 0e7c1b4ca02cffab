"""A small cell for each way to index, convolve or differentiate within a step."""

import numpy as np
from scipy import sparse
from sympy import Abs, Eq, I, Max, Min, Piecewise, exp, floor, re, sin, tanh

from srngen import (
    Input,
    Param,
    Recurrence,
    Static,
    Var,
    amax,
    argmax,
    constant,
    conv,
    cumsum,
    dims,
    grad,
    logsumexp,
    one_hot,
    scatter_add,
    softplus,
    t,
    take,
    take_along_axis,
    total,
)

X, H, V, E, K = dims(X=3, H=5, V=7, E=8, K=4)
x, h, token = Input("x", X), Var("h", H), Input("token")
W, U, u = Param("W", H, X), Param("U", H, H), Param("u", H)
drive = W @ x[t] + U @ h[t - 1]


def cell(value):
    return Recurrence(Eq(h[t], value), outputs=[h])


def embedding():
    return cell(tanh(take(Param("table", V, H), token[t]) + U @ h[t - 1]))


def tokens_from_one():
    return cell(tanh(Param("table", H, V) @ one_hot(token[t] - 1, V) + u * h[t - 1]))


def padding_token():
    row = take(Param("table", V, H), token[t])
    return cell(tanh(Piecewise((row, token[t] < V), (0, True)) + U @ h[t - 1]))


def graph():
    sources, targets = Param("sources", E, init=0, trainable=False), Static("targets", E)
    return cell(tanh(scatter_add(Param("w", E) * take(h[t - 1], sources), targets, H) + W @ x[t]))


def reservoir():
    A = sparse.csr_array(np.roll(np.diag([0.9, -0.8, 0.7, 0.6, -0.5]), 1, axis=0) + np.eye(5, k=2) / 3)
    h = Var("h", 5)
    return Recurrence(Eq(h[t], tanh(constant(A) @ h[t - 1] + Param("W", 5, X) @ x[t])), outputs=[h])


def learned_delays():
    delay = Min(Max(Param("delay", 1, X), 0), K - 1.01)
    early, late = (take_along_axis(x[t - K : t], floor(delay) + step, 0) for step in (0, 1))
    return cell(tanh(W @ total(early + (delay - floor(delay)) * (late - early), axis=0) + u * h[t - 1]))


def autoregression():
    return cell(tanh(total(Param("A", K, H) * h[t - K : t], axis=0) + W @ x[t]))


def convolution():
    image, h = Input("image", H, 3, 2), Var("h", H, 3, 2)
    inner = conv(h[t - 1], Param("U", 2, 3, 2, 2), padding="circular")
    return Recurrence(Eq(h[t], tanh(conv(image[t], Param("W", 3, 2, 2, 2)) + inner)), outputs=[h])


def decoder():
    scores = U + h[t - 1]
    return cell(tanh(amax(scores) - logsumexp(scores, axis=0) + cumsum(W @ x[t]) + take(u, argmax(drive))))


def fast_weights():
    M = Var("M", H, X, initial=W)
    step = grad(total((tanh(M[t - 1] @ x[t]) - u) ** 2), M[t - 1])
    return Recurrence(Eq(M[t], M[t - 1] - step / 10), Eq(h[t], M[t] @ x[t]), outputs=[h])


def nested_gradient():
    force = grad(total(sin(drive)), h[t - 1])
    return cell(tanh(grad(total(force**2), h[t - 1]) + W @ x[t]))


def lru():
    z, B = Var("z", H, complex=True), Param("B", H, X, complex=True)
    pole = exp(-softplus(u) + I * Param("angle", H))
    return Recurrence(Eq(z[t], pole * z[t - 1] + B @ x[t]), Eq(h[t], re(z[t]) * Abs(z[t] + 1)), outputs=[h])


def no_outputs():
    return Recurrence(Eq(h[t], tanh(drive + h[t - 2])), outputs=[])


CELLS = (
    *(embedding, tokens_from_one, padding_token, graph, reservoir, learned_delays, autoregression),
    *(convolution, decoder, fast_weights, nested_gradient, lru, no_outputs),
)
