"""`srngen.learn` as a package: what it opens from earlier releases, and what it imports."""

import ast
import pickle
from graphlib import TopologicalSorter

import numpy as np

from srngen.learn import DFA, Adam, Candidate, Report, Sample
from tests.support.command import ROOT, python

OLD_PICKLE = ROOT / "tests" / "data" / "learn_0.1.0.pickle"


def test_a_pickle_from_the_first_release_opens():
    report, sample, optimiser = pickle.loads(OLD_PICKLE.read_bytes())
    assert report == Report(2, 300, Candidate(DFA("ab", 0, [1], [[1, 0], [1, 1]]), 0))
    assert sample == Sample.of({"": False, "a": True, "b": False, "ba": True})
    assert "tree" in vars(sample) and DFA("ab", 0, [0], [[0, 0]]).misses(sample) == 2

    params, grads, fresh = {"w": np.zeros(2)}, {"w": np.array([3.0, 1.0])}, Adam(0.1)
    fresh.step(params, {"w": np.array([1.0, -2.0])})
    np.testing.assert_equal(optimiser.step(params, grads), fresh.step(params, grads))


def test_an_old_pickle_needs_no_import_first():
    code = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb'))[1].alphabet)"
    assert python("-c", code, OLD_PICKLE).stdout == "('a', 'b')\n"


def test_no_files_import_each_other_even_for_types():
    def imports(path):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))

    graph = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): set(imports(path))
        for path in (ROOT / "srngen" / "learn").rglob("*.py")
    }
    order = list(TopologicalSorter(graph).static_order())
    assert order.index("srngen.learn.induction.automata") < order.index("srngen.learn.induction.search")
