"""Graph recurrent network, after Ruiz, Gama and Ribeiro: graph filters take the place of Elman's weights.

Each of N nodes has K edges, to the nodes in its row of `targets`. Their weights are learned.
"""

from sympy import Eq, tanh

from srngen import Input, Param, Recurrence, Var, dims, scatter_add, t

N, K, X, H = dims(N=8, K=3, X=2, H=8)
x, z = Input("x", N, X), Var("z", N, H)
targets = Param("targets", N, K, init=lambda rng, shape: rng.integers(shape[0], size=shape), trainable=False)
weights = Param("weights", N, K)


def graph_filter(name, v):
    """Each node's own features, and the sum of those that its neighbours send."""
    shifted = scatter_add(weights[..., None] * v[:, None], targets, N)
    own, received = (Param(f"{name}_{hops}", H, v.shape[-1]) for hops in (0, 1))
    return v @ own.T + shifted @ received.T


graph_rnn = Recurrence(
    Eq(z[t], tanh(graph_filter("A", x[t]) + graph_filter("B", z[t - 1]) + Param("b", H))),
    outputs=[z],
)
