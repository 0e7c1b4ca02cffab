"""The shape of the source: imports run one way, and no pass knows any cell."""

import ast
import re

import pytest

from srngen.language.loading import bundled
from tests.command import ROOT, python

# Each may import only those before it.
STAGES = [
    *("errors", "writing", "scalars", "language", "ir", "derive", "schedule", "pipeline", "backends"),
    *("runtime", "online", "network", "verify", "learn", "torch", "export", "commands", "cli", "__main__"),
]
PACKAGE = ROOT / "srngen"
MODULES = [path for path in sorted(PACKAGE.rglob("*.py")) if path.parent.name != "specs"]


def imports_of(node):
    """The stages that are imported when the code runs, inside functions too."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        assert not getattr(node, "level", 0), "Imports are absolute."
        prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
        for alias in node.names:
            package, _, rest = (prefix + alias.name).partition(".")
            if package == "srngen" and (stage := rest.partition(".")[0]) in STAGES:
                yield stage
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imports_of(child)


def test_imports_run_one_way():
    backwards = [
        f"{path.relative_to(ROOT)} imports {stage}"
        for path in MODULES
        if (own := path.relative_to(PACKAGE).parts[0].removesuffix(".py")) != "__init__"
        for stage in imports_of(ast.parse(path.read_bytes()))
        if STAGES.index(stage) > STAGES.index(own)
    ]
    assert MODULES and not backwards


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
    cell = re.compile(rf"(?<![a-z])({names})(?![a-z]|'s)", re.IGNORECASE)
    templates = [path for path in (PACKAGE / "templates").rglob("*") if path.is_file()]
    # The replacements for torch.nn's layers are of particular cells, and induction has a default one.
    allowed = (PACKAGE / "torch", PACKAGE / "learn" / "induction" / "acceptor.py")
    found = [
        f"{path.relative_to(ROOT)}: {match[0]}"
        for path in MODULES + templates
        if not any(map(path.is_relative_to, allowed)) and (match := cell.search(path.read_text("utf-8")))
    ]
    assert templates and not found
