"""Cells at the two ends of size, which the cpu backend lays out in other ways than a dense one."""

from sympy import Eq, log, tanh

from srngen import Input, Param, Recurrence, Static, Var, amax, concat, einsum, sigmoid, t, total, transpose


def volatility():
    """GARCH. A lane with no sequence in it divides 0 by 0."""
    r, floor, variance, loss = Input("r"), Static("floor"), Var("variance", initial=1), Var("loss")
    a, b = Param("a", init=0.1), Param("b", init=0.8)
    return Recurrence(
        Eq(variance[t], floor**2 + a * r[t - 2] ** 2 + b * variance[t - 1]),
        Eq(loss[t], log(variance[t]) + r[t] ** 2 / variance[t]),
        outputs=[loss, variance],
    )


def linear_attention(heads, size):
    """Its read-out sums over the axis that is tiled."""
    x, S, o = Input("x", 3), Var("S", heads, size, size), Var("o", heads, size)
    q, k, v, gate = (Param(name, heads, size, 3) @ x[t] for name in ("W_q", "W_k", "W_v", "W_g"))
    return Recurrence(
        Eq(S[t], sigmoid(gate)[:, :, None] * S[t - 1] + einsum("ni,nj->nij", k, v)),
        Eq(o[t], einsum("ni,nij->nj", q, S[t])),
        outputs=[o],
    )


def outer(u, v):
    return einsum("i,j->ij", u, v)


def associative_memory(size, key_is_recalled=False, second_lag=False, only_carried=False):
    """What it recalls is a sum over its rows, which may be the next key, or may only go into the state."""
    x, S, o, last, y = Input("x", 3), Var("S", size, size), *(Var(name, size) for name in ("o", "last", "y"))
    q, k, v = (tanh(Param(name, size, 3) @ x[t]) / 8 for name in ("W_q", "W_k", "W_v"))
    written = outer(k, v) + (outer(o[t - 1], v) if key_is_recalled else 0)
    return Recurrence(
        Eq(S[t], S[t - 1] / 2 - (S[t - 2] / 4 if second_lag else 0) + written),
        Eq(o[t], q @ S[t]),
        *([Eq(last[t], o[t - 1]), Eq(y[t], q)] if only_carried else []),
        outputs=[y if only_carried else o],
    )


def random_memories(random, size):
    """One matrix state or two, each written and read in a way drawn at random."""
    x, X, Z = Input("x", size), Input("X", size, size), Static("Z", size, size)
    A, vectors = Param("A", size, size), [x[t], x[t - 1], x[t - 2]]
    vectors += [tanh(Param(name, size, init=0.5) * x[t] + shift) for shift, name in enumerate("qkv")]
    equations, outputs, matrices = [], [], [0, 0, X[t], X[t - 1], Z]
    for layer in range(random.choice([1, 2])):
        S, o = Var(f"S{layer}", size, size), Var(f"o{layer}", size)
        old, query, (gate, key, value) = (
            S[t - 1],
            random.choice(vectors),
            random.choices([*vectors, o[t - 1]], k=3),
        )
        row = einsum("i->i", gate)
        kept = [old / 2, old * row[:, None] / 3, tanh(old), old * A]
        kept += [
            concat([row[None, :], old[:-1]], axis=0) / 2,
            concat([row[:, None], old[:, :-1]], axis=1) / 2,
        ]
        added = [S[t - 2] / 4, S[t - 3] / 4, transpose(old) / 4, outer(tanh(old @ query), value), *matrices]
        read = random.choice([S[t], S[t], old])
        recalled = [read @ query / 4, (query / 4) @ read, read[2], read[:, 1], total(A @ read, axis=1)]
        recalled += [reduce(read, axis=axis) for reduce in (total, amax) for axis in (0, 1)]
        equations += [
            Eq(S[t], random.choice(kept) + outer(key, value) / 3 + random.choice(added)),
            Eq(o[t], random.choice(recalled)),
        ]
        outputs += random.choice([[o], [o], [S], [o, S]])
        vectors += [o[t], tanh(S[t][1])]
        matrices += [S[t] / 4, old / 4] * 2
    return Recurrence(*equations, outputs=outputs[-random.choice([1, 2, 4]) :])


def delta_rule(heads, size, axes):
    """The state's axes are the heads n, the keys k and the values v, in any order. Only k is summed over."""
    sizes = {"n": heads, "k": size, "v": size}
    keyed, valued = (axes.replace(other, "") for other in "vk")
    x, S = Input("x", 3), Var("S", *map(sizes.get, axes))
    o = Var("o", *map(sizes.get, valued))
    q, k, v = (
        tanh(Param(name, *map(sizes.get, own), 3) @ x[t]) / size**0.5
        for name, own in [("W_q", keyed), ("W_k", keyed), ("W_v", valued)]
    )
    recall = f"{axes},{keyed}->{valued}"
    return Recurrence(
        Eq(S[t], S[t - 1] + einsum(f"{keyed},{valued}->{axes}", k, v - einsum(recall, S[t - 1], k))),
        Eq(o[t], einsum(recall, S[t], q)),
        outputs=[o],
    )
