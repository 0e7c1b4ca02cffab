"""`srngen explain` prints the plan that each backend runs."""

import re

import pytest
from sympy import Eq

from srngen import Input, Param, Recurrence, Var, t
from srngen.export import Build, explanation, named_backends
from tests.support.command import srngen


def work_in(text, title):
    """What one pass computes, by when."""
    table = text.partition(title)[2].partition("\n\n")[0]
    rows = re.findall(r"^ {4}(\S.*?)  +[\d,]+ +[\d,]+  (.*(?:\n {5,}.*)*)", table, re.MULTILINE)
    return {when: " ".join(what.split()) for when, what in rows}


@pytest.mark.parametrize(
    ("backend", "when"), [("cpu", "in the loop"), ("numpy", "after the loop"), ("cuda", "after the loop")]
)
def test_bias_gradients_are_shown_where_they_are_summed(backend, when):
    work = work_in(srngen("explain", "lstm", "--backend", backend), "Backward pass")
    assert [each for each, what in work.items() if "d_b_ih, d_b_hh" in what] == [when]


def test_each_backend_has_a_plan_of_its_own():
    numpy, cpu, cuda = srngen("explain", "lstm").split("\nBackend ")[1:]
    assert "i_slope" in work_in(numpy, "Backward pass")["before the loop"]
    assert all("i_slope" in work_in(text, "Backward pass")["in the loop"] for text in (cpu, cuda))


def test_cuda_shows_no_loop_where_it_launches_none():
    x, y = Input("x", 8), Var("y", 8)
    spec = Recurrence(Eq(y[t], Param("a", 8) * x[t - 1] * x[t]), outputs=[y])
    [cuda] = named_backends(["cuda"], "avx2", "sm_90")
    build = Build(spec, {})
    assert not re.search(r"forward_\d+_(loop|stage)", "".join(build.render(cuda).values()))
    assert list(work_in(explanation(build, [cuda]), "Forward pass")) == ["all steps at once"]


def test_cuda_shows_the_sums_that_it_puts_off_until_after_the_loop():
    work = work_in(srngen("explain", "elman", "--backend", "cuda"), "Backward pass")
    assert [each for each, what in work.items() if "d_b_y" in what] == ["after the loop"]


def test_inference_is_shown_where_its_products_differ():
    assert "Inference pass" not in srngen("explain", "elman", "--backend", "cpu")
    text = srngen("explain", "sigma_pi", "--backend", "cpu")
    assert {} != work_in(text, "Inference pass") != work_in(text, "Forward pass")
