"""Exactly what each backend runs in and around its loop, and what the forward pass keeps for the adjoint."""

import functools
import math
from collections import Counter

import pytest
from sympy import Eq, tanh

import srngen
from srngen import Input, Param, Recurrence, Var, sigmoid, softmax, split, t
from srngen.export.build import Build, named_backends
from srngen.ir.nodes import CONSTANT, STEP, Concat, Contract, Map, Reduce

# All different, so that a size says which value it is.
X, H, Y = 24, 64, 40
BACKENDS, PASSES = ["numpy", "cpu", "cuda"], ["infer", "forward", "backward"]
x, c, h = Input("x", X), Var("c", H), Var("h", H)


def affine(name, rows):
    return (
        Param(f"W_{name}", rows, X) @ x[t] + Param(f"U_{name}", rows, H) @ h[t - 1] + Param(f"b_{name}", rows)
    )


def lstm(i, f, g, o):
    return Recurrence(
        Eq(c[t], sigmoid(f) * c[t - 1] + sigmoid(i) * tanh(g)), Eq(h[t], sigmoid(o) * tanh(c[t])), outputs=[h]
    )


SPECS = {
    "stacked": lstm(*split(affine("gates", 4 * H), 4)),
    "separate": lstm(*(affine(gate, H) for gate in "ifgo")),
}


@functools.cache
def plans(cell, backend_name):
    """The Plan of each pass, for a fixed target."""
    spec = SPECS.get(cell) or srngen.load(cell)
    sizes = {name: size for name, size in {"X": X, "H": H, "Y": Y}.items() if name in spec.dims}
    build = Build(spec, spec.sizes(sizes))
    (backend,) = named_backends([backend_name], "avx512", "sm_90")
    return {name: entry.plan for name, entry in build.module(backend).entry_points.items()}


def products(plan):
    """The multiply-adds of each product for one step of one sequence: before, in and after the one loop."""
    (loop,) = (position for position, section in enumerate(plan.sections) if section.loop)
    return tuple(
        sorted(
            math.prod(node.sizes.values())
            for each in sections
            for node in each.nodes
            if isinstance(node, Contract)
        )
        for sections in (plan.sections[:loop], [plan.sections[loop]], plan.sections[loop + 1 :])
    )


def work_by_step(plan):
    """A count of the operations in each section that runs over the steps."""
    return [
        (each.loop, Counter((type(node), node.shape, getattr(node, "expr", None)) for node in each.nodes))
        for each in plan.sections
        if each.extent == STEP
    ]


def mapped_elements(plan):
    """How many elements each scalar operation computes, in each section that runs over the steps."""
    return [
        sum((Counter({node.expr: node.size}) for node in each.nodes if isinstance(node, Map)), Counter())
        for each in plan.sections
        if each.extent == STEP
    ]


def tape(cell, backend_name, variability):
    results = plans(cell, backend_name)["forward"].program.results
    return {
        key.name: node.size
        for key, node in results.items()
        if key.collection == "tape" and key.variability == variability
    }


@pytest.mark.parametrize("name", BACKENDS)
@pytest.mark.parametrize("cell", ["lstm", "stacked", "separate"])
def test_an_lstm_has_one_product_in_its_loop(cell, name):
    from_input, from_state = 4 * H * X, 4 * H * H
    assert {title: products(plan) for title, plan in plans(cell, name).items()} == {
        "infer": ([from_input], [from_state], []),
        "forward": ([from_input], [from_state], []),
        # After the loop come the gradients of the input and of both weights.
        "backward": ([], [from_state], [from_input, from_input, from_state]),
    }


@pytest.mark.parametrize("name", BACKENDS)
def test_a_read_out_leaves_the_loop_unless_it_is_fed_back(name):
    assert products(plans("elman", name)["forward"]) == ([H * X], [H * H], [Y * H])
    assert products(plans("jordan", name)["forward"]) == ([H * X], [H * Y, Y * H], [])


@pytest.mark.parametrize("name", ["cpu", "cuda"])
@pytest.mark.parametrize("title", PASSES)
def test_stacked_and_separate_gates_give_one_plan_for_the_steps(title, name):
    """They differ in what runs once a call: stacking the weights, and parting their gradients."""
    assert work_by_step(plans("stacked", name)[title]) == work_by_step(plans("separate", name)[title])


@pytest.mark.parametrize("title", PASSES)
def test_stacked_and_separate_gates_cost_numpy_the_same_arithmetic(title):
    """NumPy fuses nothing, so a sum that is written for each gate stays four calls of a quarter the size."""
    stacked, separate = (mapped_elements(plans(cell, "numpy")[title]) for cell in SPECS)
    assert any(stacked) and stacked == separate


@pytest.mark.parametrize("name", BACKENDS)
@pytest.mark.parametrize(
    ("cell", "kept"),
    [
        # The slope of a sigmoid or a tanh needs only its value, and tanh(c) is computed again.
        ("lstm", dict.fromkeys(["h history", "c history", "i", "f", "g", "o"], H)),
        # Of the recurrent product, only the third that the reset gate multiplies.
        ("gru", dict.fromkeys(["h history", "r", "z", "n", "v_n"], H)),
        ("elman", {"h history": H, "y": Y}),
        ("jordan", {"y history": Y, "h": H}),
        # A relu's slope follows from its value.
        ("indrnn", {"h history": H}),
    ],
)
def test_the_tape_holds_only_what_the_slopes_need(cell, kept, name):
    assert tape(cell, name, STEP) == kept


@pytest.mark.parametrize("name", BACKENDS)
@pytest.mark.parametrize("cell", SPECS)
def test_an_lstms_tape_is_six_vectors_a_step_and_its_matrices_once(cell, name):
    assert list(tape(cell, name, STEP).values()) == [H] * 6
    assert sum(tape(cell, name, CONSTANT).values()) == 4 * H * (X + H)


@pytest.mark.parametrize("read", [lambda v: Param("V", H, H) @ v, lambda v: v, tanh])
@pytest.mark.parametrize("source", [h[t], c[t]])
def test_softmax_takes_one_maximum(source, read):
    y = Var("y", H)
    equations = Eq(c[t], Param("A", H, X) @ x[t]), Eq(h[t], tanh(c[t] + h[t - 1]))
    spec = Recurrence(*equations, Eq(y[t], softmax(read(source))), outputs=[y, h])
    nodes = Build(spec, {}).lowered()[0].step.nodes
    assert sum(isinstance(node, Reduce) and node.operation == "max" for node in nodes) == 1


@pytest.mark.parametrize(("cell", "expected"), [("lstm", {"d_z"}), ("gru", {"d_u", "d_v"})])
def test_the_cotangent_of_a_value_computed_in_slices_keeps_its_name(cell, expected):
    program = plans(cell, "cpu")["backward"].program
    joined = (node for node in program.nodes if isinstance(node, Concat) and node.variability == STEP)
    assert {program.graph.names.get(node) for node in joined} == expected
