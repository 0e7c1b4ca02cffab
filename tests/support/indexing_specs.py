"""Small recurrences that gather, scatter and read windows, and valid arguments for them."""

import numpy as np
from sympy import Eq, floor, tanh

from srngen import (
    Input,
    Param,
    Recurrence,
    Static,
    Var,
    argmax,
    conv,
    scatter_add,
    t,
    take,
    take_along_axis,
    total,
)


def graph(H=11, E=37):
    """A sparse product with learned weights, whose edges are fixed for a sequence."""
    x, h, w = Input("x", H), Var("h", H), Param("w", E)
    sources, targets = Static("sources", E), Static("targets", E)
    messages = w * take(h[t - 1], sources)
    return Recurrence(Eq(h[t], tanh(x[t] + scatter_add(messages, targets, H))), outputs=[h])


def routing(H=6, C=5):
    """The state chooses where its own rows go, and which it reads."""
    x, h = Input("x", H, C), Var("h", H, C)
    index = floor(H * tanh(h[t - 1]) ** 2)
    moved = scatter_add(h[t - 1], floor(H * tanh(h[t - 1][:, 0]) ** 2), H)
    return Recurrence(Eq(h[t], tanh(x[t] + moved - take_along_axis(h[t - 1], index, 0))), outputs=[h])


def echo(H=7, K=9, N=3):
    """Each unit reads its own past at lags that an Input gives."""
    x, h, lags, U = Input("x", H), Var("h", H), Input("lags", N, H), Param("U", H, H)
    past = total(take_along_axis(h[t - K : t], lags[t], 0), axis=0)
    return Recurrence(Eq(h[t], tanh(x[t] + past / N + U @ h[t - 1])), outputs=[h])


def filters(H=7, K=4):
    """Whole windows, of an Input and of a scalar that all the units make."""
    x, h, y = Input("x", H), Var("h", H), Var("y")
    a, W, v = Param("a", K, H), Param("W", H, K), Param("v", H)
    hidden = tanh(total(a * x[t - K : t], axis=0) + W @ y[t - K : t])
    return Recurrence(Eq(h[t], hidden), Eq(y[t], v @ h[t]), outputs=[y])


def sampler(V=13, H=6):
    """A symbol that the step computes, and a bag of symbols that it is given."""
    x, bag, h = Input("x", V), Input("bag", 3), Var("h", H)
    E, F, W = Param("E", V, H), Param("F", V, H), Param("W", V, H)
    symbol = argmax(W @ h[t - 1] + x[t])
    given = total(take(F, bag[t]), axis=0) + take(x[t], symbol)
    return Recurrence(Eq(h[t], tanh(take(E, symbol) + given + h[t - 1])), outputs=[h])


def convolution(S=4, C=3):
    x, h, K = Input("x", S, S, C), Var("h", S, S, C), Param("K", 3, 3, C, C)
    return Recurrence(Eq(h[t], tanh(x[t] + conv(h[t - 1], K))), outputs=[h])


SPECS = {spec.__name__: spec for spec in (graph, routing, echo, filters, sampler, convolution)}
# Each index, with a bound that is in range for it.
INDICES = {"sources": 11, "targets": 11, "lags": 9, "bag": 13}


def arguments(run, T, B):
    inputs = run.draw(T, B)
    for name in INDICES.keys() & inputs.keys():
        inputs[name] = np.floor(abs(inputs[name]) * 1000) % INDICES[name]
    return run.init(), inputs
