"""The shape of the source: imports run one way, and no pass knows any cell."""

import ast
import graphlib
import re

import pytest

from srngen.language.loading import bundled
from tests.support.command import ROOT, python

# Each may import only those before it.
STAGES = [
    *("errors", "writing", "notices", "scalars", "primitives"),
    *("language", "ir", "derive", "lowering", "schedule", "pipeline", "backends"),
    *(
        "runtime",
        "compiled",
        "finite",
        "forward_mode",
        "online",
        "network",
        "verify",
        "learn",
        "bridge",
        "torch",
        "jax",
        "export",
    ),
    *("commands", "cli", "__main__"),
]
PACKAGE = ROOT / "srngen"
MODULES = [path for path in sorted(PACKAGE.rglob("*.py")) if path.parent.name != "specs"]


def import_graph(package):
    """For each module, those of the package that it imports anywhere: for types and in functions too."""
    paths = {
        ".".join(path.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__"): path
        for path in sorted(package.rglob("*.py"))
    }
    graph = {name: set() for name in paths}
    for name, path in paths.items():
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                graph[name] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, "Imports are absolute."
                members = [f"{node.module}.{alias.name}" for alias in node.names]
                graph[name] |= {member if member in paths else node.module for member in members}
    return {name: imported & paths.keys() for name, imported in graph.items()}


def cycle_in(graph):
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return []


def test_imports_run_one_way():
    graph = import_graph(PACKAGE)
    stage = {
        name: STAGES.index(name.split(".")[1])
        for name in graph
        if name != "srngen" and not name.startswith("srngen.specs")
    }
    # The top of the package offers nearly all of it, so nothing inside imports from there.
    backwards = [
        f"{name} imports {other}"
        for name in stage
        for other in graph[name]
        if other == "srngen" or stage[other] > stage[name]
    ]
    assert stage and not backwards


def test_no_import_hides_in_a_string():
    hidden = re.compile(r"import_module\(f?.srngen")
    assert [path for path in MODULES if hidden.search(path.read_text("utf-8"))] == [PACKAGE / "__init__.py"]


def test_no_files_import_each_other():
    assert not cycle_in(import_graph(PACKAGE))


def test_a_cycle_is_found_through_types_functions_and_packages(tmp_path):
    (package := tmp_path / "ring").mkdir()
    (package / "__init__.py").write_text("from ring import first")
    (package / "first.py").write_text("if TYPE_CHECKING: import ring.second")
    (package / "second.py").write_text("def late(): from ring import NAME")
    assert set(cycle_in(import_graph(package))) == {"ring", "ring.first", "ring.second"}


@pytest.mark.parametrize(
    ("code", "needed"),
    [
        ("import srngen", set()),
        ("import srngen; srngen.compile('elman', backend='numpy')", {"numpy", "sympy", "jinja2"}),
    ],
)
def test_nothing_heavy_is_loaded_before_it_is_needed(code, needed):
    heavy = {"numpy", "sympy", "jinja2", "scipy", "matplotlib", "rich", "typer", "torch", "cupy", "jax"}
    loaded = python("-c", f"{code}; import sys; print(*sys.modules)").stdout.split()
    assert heavy.intersection(loaded) == needed


def test_the_source_names_no_cell():
    names = "|".join([*bundled(), r"\w*lstm"])
    # A paper's author may be credited.
    cell = re.compile(rf"(?<![a-z])({names})(?![a-z]|'s|_cache)", re.IGNORECASE)
    templates = [path for path in (PACKAGE / "templates").rglob("*") if path.is_file()]
    # The replacements for torch.nn's layers are of particular cells, and induction has a default one.
    allowed = (PACKAGE / "torch", PACKAGE / "learn" / "induction" / "acceptor.py")
    found = [
        f"{path.relative_to(ROOT)}: {match[0]}"
        for path in MODULES + templates
        if not any(map(path.is_relative_to, allowed)) and (match := cell.search(path.read_text("utf-8")))
    ]
    assert templates and not found


def test_no_backend_knows_of_gradients():
    words = re.compile(r"gradient|adjoint|tangent|derivative|backward\b|\bd_[a-z]|[\"']d[ _]", re.IGNORECASE)
    files = [
        path
        for folder in ("backends", "templates")
        for path in (PACKAGE / folder).rglob("*")
        if path.is_file() and path.suffix != ".pyc"
    ]
    found = [f"{path.name}: {match[0]}" for path in files if (match := words.search(path.read_text("utf-8")))]
    assert len(files) > 50 and not found
