"""The equations that `explain` and derivation.md print are right, and are written as a person would."""

import re

import numpy as np
import pytest
from hypothesis import assume, given, reject
from markdown_it import MarkdownIt

import srngen
from srngen.export import Build
from srngen.export.derivation import derivation
from srngen.export.maths.notation import Mark
from srngen.export.maths.outline import Outline
from srngen.language.loading import bundled
from srngen.verify.shrinking import tiny_sizes
from tests.support.equations import OutOfRange, Reader
from tests.support.recurrences import recurrences, seeded

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

STEPS = 4


def squeezed(array, leading=0):
    return array.reshape(array.shape[:leading] + tuple(size for size in array.shape[leading:] if size != 1))


def compare_with_network(spec, sizes):
    """Pairs of what the equations give and what the network does, for one random sequence."""
    net, rng = srngen.compile(spec, sizes, backend="numpy", dtype="float64"), np.random.default_rng(0)
    indices = net.interface.indices

    def draw(name, *leading):
        shape = (*leading, *net.shapes[name])
        return rng.integers(2, size=shape) * 1.0 if name in indices else rng.uniform(0.1, 1, shape)

    params = {x: v + (x not in indices) * rng.uniform(0, 0.2, v.shape) for x, v in net.init().items()}
    inputs = {name: draw(name, STEPS, 1) for name in spec.inputs} | {x: draw(x, 1) for x in spec.statics}
    outputs, _, pullback = net.vjp(params, inputs, steps=STEPS, batch=1)
    cotangents = {name: rng.normal(size=value.shape) for name, value in outputs.items()}
    grads = pullback(cotangents)
    direction = {name: rng.normal(size=value.shape) for name, value in grads.params.items()}
    d_state = {x.name: grads.state[x.name].reshape(x.depth, *x.shape) for x in net.interface.states}
    by_adjoint = sum(np.sum(grads.params[name] * direction[name]) for name in direction)

    outline = Outline(spec, sizes)
    paper, spelled = outline.paper, outline.spelled

    def on_paper(arrays):
        """With each complex array as its two parts, and without axes of size 1 but that of the steps."""
        sides = {name: paper.parts.get(name, (name, None)) for name in paper.spec.declarations}
        found = {
            x: arrays[y] if side is None else arrays[y][..., side]
            for x, (y, side) in sides.items()
            if y in arrays
        }
        return {x: squeezed(v, x in paper.spec.inputs or x in paper.spec.vars) for x, v in found.items()}

    given = params | inputs | {name: constant.array for name, constant in paper.constants.items()}
    cotangents, d_state = on_paper(cotangents), on_paper(d_state)
    marked = {Mark.VALUE: on_paper(given), Mark.GIVEN: cotangents, Mark.TANGENT: on_paper(direction)}
    arrays = {(spelled[x], mark): v for mark, each in marked.items() for x, v in each.items()}
    arrays |= {(f"{spelled[x]}_start", Mark.COTANGENT): v.sum(axis=0) for x, v in d_state.items()}
    value = Reader(outline, arrays, STEPS).value

    def history(name, mark, steps=range(STEPS)):
        return np.array([value(spelled[name], mark, step) for step in steps])

    for name, array in on_paper(outputs).items():
        yield history(name, Mark.VALUE), array
    for name, array in on_paper(grads.params | grads.inputs).items():
        timed = name in paper.spec.inputs
        yield history(name, Mark.COTANGENT) if timed else value(spelled[name], Mark.COTANGENT, None), array
    for name, array in d_state.items():
        newest = paper.spec.offset(name)
        yield history(name, Mark.COTANGENT, range(newest - len(array), newest)), array
    yield sum(np.sum(history(name, Mark.TANGENT) * d) for name, d in cotangents.items()), by_adjoint


def maths_of(page):
    return [token.content for token in MarkdownIt().parse(page) if token.info == "math"]


def assert_github_renders(page):
    assert maths_of(page)
    for block in maths_of(page):
        assert block.isascii() and not re.search(r"[<>$#%]|\\operatorname", block)
        for opening, closing in [(r"\{", r"\}"), (r"\\left\b", r"\\right\b"), (r"\\begin", r"\\end")]:
            assert len(re.findall(opening, block)) == len(re.findall(closing, block)), block


@pytest.mark.parametrize("name", bundled())
def test_a_bundled_specs_equations_give_its_outputs_and_gradients(name):
    spec = srngen.load(name)
    for found, expected in compare_with_network(spec, tiny_sizes(spec, spec.sizes())):
        np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-10)
    assert_github_renders(derivation(Build(spec, spec.sizes())))


def check_random(example):
    assert_github_renders(derivation(Build(example.spec, example.spec.sizes())))
    # Some specs catch the NaN of an index that is out of range, which has no meaning on paper.
    assume("< 1000" not in example.source)
    try:
        pairs = list(compare_with_network(example.spec, example.spec.sizes()))
    except OutOfRange:
        reject()
    # On paper a branch that is not taken is 0 times anything, which here may be NaN.
    assume(all(np.isfinite(array).all() for pair in pairs for array in pair))
    for found, expected in pairs:
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-8)


@seeded(25)
@given(recurrences())
def test_a_random_specs_equations_do(example):
    check_random(example)


@pytest.mark.exhaustive
@seeded(600)
@given(recurrences())
def test_many_random_specs_equations_do(example):
    check_random(example)


def lines_of(name):
    spec = srngen.load(name)
    blocks = maths_of(derivation(Build(spec, spec.sizes())))
    plain = re.sub(r"\\left|\\right|\\mathrm|\\,|\\\\|[{}& ]", "", "".join(blocks))
    return plain.splitlines()


def test_jordans_derivation_is_the_textbooks():
    lines = lines_of("jordan")
    assert r"\bary[t]=\frac\partial\mathcalL\partialy[t]+U_h^\top\barh_pre[t+1]" in lines
    assert r"\barh_pre[t]=\barh[t]\odot(1-h[t]^2)" in lines
    assert r"\barU_h=\sum_t\barh_pre[t]y[t-1]^\top" in lines


def test_a_long_sum_is_broken_between_its_terms():
    rows = [line for line in lines_of("narx") if line.startswith(r"\quad+")]
    assert rows and all(row.count("[") == row.count("]") for row in rows)


def test_giless_rtrl_is_written_with_indices():
    sums = r"\sum_j,k\dotW_ijkS_j[t]I_k[t]+\sum_j,kW_ijk\dotS_j[t]I_k[t]"
    assert rf"\dotS_i[t+1]=({sums})S_i[t+1](1-S_i[t+1])" in lines_of("giles")
