"""The text that the NumPy backend generates: how it reads, and that it leaves the products to BLAS."""

import re

import numpy as np
import pytest
from sympy import Eq, erf

import srngen
from srngen import Input, Recurrence, Var, t
from srngen.backends.numpy import NumpyBackend
from srngen.pipeline import Variant, lower_variant, make_module


def source(name, **variant):
    spec, backend = srngen.load(name), NumpyBackend()
    lowered, wanted = lower_variant(spec, spec.sizes(), Variant(**variant))
    module = make_module(lowered.step, lowered.declared, wanted, backend.capabilities, spec.name, spec.doc)
    (text,) = backend.render(module, np.dtype("float32")).values()
    return text


def loops(text):
    return re.findall(r"^    for t in .*\n((?:        .*\n)+)", text, re.MULTILINE)


def test_jordans_adjoint_reads_as_it_would_by_hand():
    assert [line.strip() for line in loops(source("jordan"))[-1].splitlines()] == [
        "# y[t] = sigmoid(W_y @ h[t] + b_y)",
        "d_y_pre[t] = (d_y_out[t] + d_y_next[t]) * y_slope[t]",
        "# h[t] = tanh(W_h @ x[t] + U_h @ y[t - 1] + b_h)",
        "d_h_pre[t] = d_y_pre[t].dot(W_y) * h_slope[t]",
        "d_y_prev[t] = d_h_pre[t].dot(U_h)",
    ]


@pytest.mark.parametrize("name", ["giles", "pollack", "third_order", "slstm"])
def test_no_loop_calls_einsum_or_lays_out_a_weight(name):
    steps = "".join(loops(source(name)))
    assert ".dot(" in steps or " @ " in steps
    assert not re.search(r"np\.einsum|np\.tensordot|\b(W|V|R_\w+)\.(reshape|transpose)", steps)


def test_a_looked_up_matrix_gets_its_gradient_without_an_outer_product_for_each_step():
    backward = source("giles", symbols=frozenset("I")).split("def backward")[1]
    assert "scatter_outer(" in backward and "None" not in backward


def test_the_text_needs_only_numpy():
    y = Var("y", 3)
    text = source(Recurrence(Eq(y[t], erf(Input("x", 3)[t] + y[t - 1])), outputs=[y]))
    assert set(re.findall(r"^(?:import|from) (\w+)", text, re.MULTILINE)) == {"math", "numpy"}
