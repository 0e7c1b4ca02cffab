"""Networks whose weights multiply products of units, written with broadcasts and sums."""

import torch
from torch import sigmoid, tanh

from tests.support.oracles.loop import oracle, zeros


def halves(p):
    return {"S": zeros(p.H) + 0.5}


def weigh(weights, products):
    """For each row of weights, the sum of its entries times the products."""
    return (weights * products).flatten(1).sum(1)


@oracle(start=halves)
def pollack(p, now, past):
    products = torch.outer(now.I, past.S)
    return {"O": sigmoid(weigh(p.W, products))}, {"S": sigmoid(weigh(p.V, products))}


@oracle(start=lambda p: {"S": torch.eye(p.H, dtype=torch.float64)[0]})
def giles(p, now, past):
    S = sigmoid(weigh(p.W, torch.outer(past.S, now.I)))
    return {"y": S[:1]}, {"S": S}


@oracle(start=lambda p: {"h": zeros(p.H)})
def second_order(p, now, past):
    h = tanh(weigh(p.W, torch.outer(past.h, now.x)) + p.W_h @ now.x + p.U_h @ past.h + p.b_h)
    return {"h": h}, {"h": h}


@oracle(start=halves)
def third_order(p, now, past):
    S = sigmoid(weigh(p.W, torch.outer(past.S, past.S)[:, :, None] * now.I))
    return {"y": S[:1]}, {"S": S}


@oracle(start=halves)
def sigma_pi(p, now, past):
    products = torch.outer(past.S, now.I)
    S = sigmoid(weigh(p.W, (products + products.T) / 2))
    return {"y": S[:1]}, {"S": S}


@oracle(start=lambda p: {"x": p.x_0})
def mozer_bachrach(p, now, past):
    x = sum(chosen * (matrix @ past.x) for chosen, matrix in zip(now.a, p.W, strict=True))
    return {"x": x}, {"x": x}
