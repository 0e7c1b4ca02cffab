"""Runs the code in the README and the docs, a page at a time, in an empty folder.

A page's `python` blocks run in order in one namespace, and a block whose first line is `# name.ext` is saved
as that file too. In `sh` blocks, the lines that call `srngen` run. `text` blocks are output, and `math` ones
mathematics. A `text` block straight after a `python` one must be an excerpt of what that printed, with `...`
for lines left out. A page that imports CuPy gets the emulated one.
"""

import contextlib
import io
import platform
import re
import shlex
import subprocess
import sys
from itertools import pairwise
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from markdown_it import MarkdownIt

from tests.support.command import ROOT, srngen
from tests.support.cuda.emulation import emulated_cupy

README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]
# The code blocks of each page as they were released. They are what users' programs follow: never edit them.
RELEASED_PAGES = sorted((ROOT / "tests" / "data" / "e3cc87c" / "docs").glob("*.md"))
# The steps of the changelog's upgrade table that those blocks need.
UPGRADES = {
    # A backend that is named to `verify` must now run, and cuda cannot without a GPU.
    "verify.md": {" --backend cuda": ""},
}


def each_of(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def tokens_of(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def blocks_of(page):
    return [token for token in tokens_of(page) if token.type in ("fence", "code_block")]


@pytest.fixture
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    before = set(sys.modules)
    yield
    # Two pages may each generate and import a module of the same name.
    for name in sys.modules.keys() - before:
        if Path(getattr(sys.modules[name], "__dict__", {}).get("__file__") or "").is_relative_to(tmp_path):
            del sys.modules[name]


def run_shell(block):
    for line in block.replace("\\\n", " ").splitlines():
        words = shlex.split(line.removeprefix("$ "), comments=True)
        for program in (["srngen"], ["python", "-m", "srngen"]):
            if words[: len(program)] == program:
                srngen(*words[len(program) :])
        # The docs' C is for the default processor, AVX2.
        if words[:1] == ["cc"] and platform.machine() == "x86_64":
            subprocess.run(words, check=True)


def is_excerpt(shown, printed):
    lines = (".*" if line.strip() == "..." else f"^{re.escape(line)}\n" for line in shown.splitlines())
    return re.search("".join(lines), printed, re.DOTALL | re.MULTILINE)


def run_page(page):
    blocks = blocks_of(page)
    on_gpu = any(re.search(r"import cupy", block.content) for block in blocks)
    namespace, printed_before = {"__name__": "__main__"}, {}
    with emulated_cupy() if on_gpu else contextlib.nullcontext():
        for block in blocks:
            start, end = block.map
            place = f"{page.name}:{start + 1}"
            assert block.info in ("python", "c", "sh", "text", "math"), place
            if named := re.match(r"(?:#|//) ([\w-]+\.\w+)\n", block.content):
                Path(named[1]).write_text(block.content, "utf-8")
            if block.info == "python":
                with contextlib.redirect_stdout(io.StringIO()) as printed:
                    exec(compile("\n" * (start + 1) + block.content, page, "exec"), namespace)
                printed_before[end + 1] = printed.getvalue()
            elif block.info == "sh":
                run_shell(block.content)
            elif block.info == "text" and start in printed_before:
                assert is_excerpt(block.content, printed_before[start]), f"{place}\n{printed_before[start]}"


@each_of(PAGES)
def test_every_code_block_runs(page, empty_folder):
    run_page(page)


@each_of(RELEASED_PAGES)
def test_every_released_code_block_still_runs(page, empty_folder):
    text = page.read_text("utf-8")
    for old, new in UPGRADES.get(page.name, {}).items():
        assert old in text
        text = text.replace(old, new)
    (upgraded := Path(page.name)).write_text(text, "utf-8")
    run_page(upgraded)


def test_output_that_the_code_does_not_print_fails_a_page(empty_folder):
    page, code = Path("page.md"), "```python\nprint(1, 2, 3, sep='\\n')\n```\n\n"
    page.write_text(f"{code}```text\n1\n...\n3\n```\n")
    run_page(page)
    page.write_text(f"{code}```text\n1\n3\n```\n")
    with pytest.raises(AssertionError, match=r"page\.md:5"):
        run_page(page)


def test_the_readme_s_gradient_is_the_one_that_srngen_derives(empty_folder):
    def equations(page):
        text = "\n".join(block.content for block in blocks_of(page) if block.info == "math")
        rows = re.split(r"\\\\|\n", re.sub(r"\\(begin|end)\{aligned\}", "", text))
        # The README sets its equations in two columns.
        return {each.strip() for row in rows for each in row.split(" & ") if each.strip()}

    Path("cell.py").write_text(blocks_of(README)[0].content, "utf-8")
    srngen("generate", "cell.py", "--backend", "numpy", "--out", "out")
    derived = equations(Path("out", "cell", "derivation.md"))
    gradients = {each for each in derived if each.startswith(r"\bar") and "(t = 0)" not in each}
    assert gradients and equations(README) == gradients


def anchors_of(page):
    """What GitHub makes of its headings."""
    tokens = tokens_of(page)
    headings = [text.content for token, text in pairwise(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_of([*PAGES, ROOT / "CHANGELOG.md"])
def test_every_link_within_the_project_leads_somewhere(page):
    def is_broken(link):
        target = page.parent / link.path if link.path else page
        return not target.exists() or (link.fragment and link.fragment not in anchors_of(target))

    inline = [child for token in tokens_of(page) for child in token.children or ()]
    links = [urlsplit(link) for child in inline if (link := child.attrGet("href") or child.attrGet("src"))]
    assert not [link.geturl() for link in links if not link.scheme and is_broken(link)]
