"""Recurrences that are linear in their state, and states that learn."""

import torch
from torch import sigmoid, view_as_complex, view_as_real
from torch.nn.functional import layer_norm, rms_norm, silu, softplus

from tests.support.oracles.loop import oracle, zeros


@oracle(start=lambda p: {"h": zeros(p.H)})
def mingru(p, now, past):
    h = torch.lerp(past.h, p.W_h @ now.x + p.b_h, sigmoid(p.W_z @ now.x + p.b_z))
    return {"h": h}, {"h": h}


@oracle(start=lambda p: {"x": zeros(p.H, 2)})
def lru(p, now, past):
    Lambda = torch.diag(torch.polar((-p.nu.exp()).exp(), p.theta.exp()))
    B = view_as_complex(p.B) * p.gamma.exp()[:, None]
    x = Lambda @ view_as_complex(past.x.contiguous()) + B @ (now.u + 0j)
    return {"y": (view_as_complex(p.C) @ x).real + p.D * now.u}, {"x": view_as_real(x)}


def held(A, B, dt):
    """The zero-order hold of x' = A x + B u, as blocks of one matrix exponential."""
    system = torch.cat([torch.diag(A), B[:, None]], 1)
    both = torch.matrix_exp(dt * torch.cat([system, 0 * system[:1]]))
    return both[:-1, :-1], both[:-1, -1]


@oracle(start=lambda p: {"x": zeros(p.X, p.N, 2)})
def s4d(p, now, past):
    states, y = [], []
    for channel, u in enumerate(now.u):
        B, C, x = (view_as_complex(each[channel].contiguous()) for each in (p.B, p.C, past.x))
        A, B = held(
            torch.complex(-p.log_decay[channel].exp(), p.frequency[channel]), B, p.log_dt[channel].exp()
        )
        states.append(x := A @ x + B * u)
        y.append((C @ x + C.conj() @ x.conj()).real + p.D[channel] * u)
    return {"y": torch.stack(y)}, {"x": view_as_real(torch.stack(states))}


@oracle(start=lambda p: {"h": zeros(p.X, p.N)})
def mamba(p, now, past):
    rows = []
    for channel, dt in enumerate(softplus(p.W_dt @ now.x + p.b_dt)):
        A = -p.log_decay[channel].exp()
        A_bar = torch.diag((dt * A).exp())
        B_bar = torch.linalg.solve(torch.diag(dt * A), (A_bar - torch.eye(p.N)) @ (dt * p.W_B @ now.x))
        rows.append(A_bar @ past.h[channel] + B_bar * now.x[channel])
    h = torch.stack(rows)
    return {"y": h @ p.W_C @ now.x + p.D * now.x}, {"h": h}


@oracle(start=lambda p: {"S": zeros(p.N, p.D, p.D)})
def gated_deltanet(p, now, past):
    states, outputs = [], []
    for n in range(p.N):
        q, k, v = (silu(W[n] @ now.x) for W in (p.W_q, p.W_k, p.W_v))
        q, k = (each * (each @ each + 1e-6).rsqrt() for each in (q, k))
        alpha = sigmoid(-p.W_alpha[n] @ now.x - p.b_alpha[n]) ** p.log_decay[n].exp()
        beta = sigmoid(p.W_beta[n] @ now.x)
        states.append(past.S[n] @ (alpha * (torch.eye(p.D) - beta * k.outer(k))) + beta * v.outer(k))
        outputs.append(states[-1] @ q)
    return {"o": torch.stack(outputs)}, {"S": torch.stack(states)}


@oracle(start=lambda p: {"W": p.W_0})
def ttt_linear(p, now, past):
    def f(x, W):
        return x + layer_norm(W @ x, (p.D,), p.gain, p.bias)

    token = rms_norm(now.x, (p.X,), eps=1e-6)
    slope = torch.func.grad(lambda W: torch.dist(f(p.theta_K @ token, W), p.theta_V @ token) ** 2)(past.W)
    W = past.W - sigmoid(p.theta_lr @ token) / p.D * slope
    return {"z": f(p.theta_Q @ token, W)}, {"W": W}
