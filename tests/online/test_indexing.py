"""RTRL through indices, windows, inner gradients and complex values."""

import numpy as np
import pytest
from scipy import sparse
from sympy import Eq, Mod, tanh

import srngen
from srngen import Param, Recurrence, Var, concat, constant, grad, t, take_along_axis, total
from srngen.ir.nodes import View
from srngen.pipeline import Variant, lower_variant
from tests.conftest import Backend
from tests.support import indexed_cells as cells
from tests.support.indexed_cells import H, K, W, cell, h, u, x
from tests.support.online import assert_equals_bptt

NUMPY = Backend("numpy", np)
NUMBERS = {"X": 3, "H": 40, "K": 4}


def blocks():
    h, A = Var("h", 40), sparse.block_diag([np.array([[0.5, -0.4], [0.3, 0.6]])] * 20)
    return Recurrence(Eq(h[t], tanh(constant(A) @ h[t - 1] + Param("W", 40, cells.X) @ x[t])), outputs=[h])


def rotations():
    h = Var("h", 40)
    turned = concat(h[t - 1][1::2, None], -h[t - 1][::2, None], axis=1)
    return Recurrence(
        Eq(h[t], tanh(srngen.reshape(turned, 40) + Param("W", 40, cells.X) @ x[t])), outputs=[h]
    )


def own_delays():
    delays = Mod(srngen.arange(H)[None], K)
    return cell(tanh(take_along_axis(h[t - K : t], delays, 0)[0] + W @ x[t]))


# Each cell, and the sensitivities that one sequence needs: the state's elements, times the weights of each.
SPARSE = {
    "complex": (cells.lru, 40 * 2 * (3 * 2 + 2)),
    "window": (cells.autoregression, 4 * 40 * (4 + 3)),
    "a delay for each unit": (own_delays, 4 * 40 * 3),
    "inner gradient": (lambda: cell(W @ x[t] - grad(total(tanh(u * h[t - 1])), h[t - 1])), 40 * (3 + 1)),
    "reversed": (lambda: cell(tanh(h[t - 1][::-1] + W @ x[t])), 40 * 2 * 3),
    "strided": (rotations, 40 * 2 * 3),
    "sparse blocks": (blocks, 40 * 2 * 3),
}


@pytest.mark.parametrize("name", SPARSE)
def test_units_that_never_meet_share_a_colour(name):
    make, elements = SPARSE[name]
    spec = make()
    net = srngen.compile(spec, {x: size for x, size in NUMBERS.items() if x in spec.dims}, "numpy", "float64")
    assert net.rtrl().nbytes == 8 * elements
    resets = np.arange(9)[:, None] == [1, 6, 8]
    assert_equals_bptt(NUMPY, net, [4, 5], np.array([9, 8, 5]), resets)


def test_the_tangent_of_an_embedding_is_never_made_whole():
    net = srngen.compile(cells.embedding(), {"V": 50, "H": 6}, "numpy")
    [direction] = (each.direction for each in net.sensitivities if each.weight.name == "table")
    step = lower_variant(net.spec, net.sizes, Variant(directions=(direction,)))[0].step
    assert max(node.size for node in step.nodes if not isinstance(node, View)) <= 50 * 6
