"""Runs the code in the README and the docs, a page at a time, in an empty folder.

A page's `python` blocks run in order in one namespace, and a block whose first line is `# name.ext` is saved
as that file too. In `sh` blocks, the lines that call `srngen` run. `text` blocks are output, and `math` ones
mathematics. A page that imports CuPy gets the emulated one.
"""

import contextlib
import re
import shlex
from urllib.parse import urlsplit

import pytest
from markdown_it import MarkdownIt

from tests.support.command import ROOT, srngen
from tests.support.cuda.emulation import emulated_cupy

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def tokens_of(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def run_shell(block):
    for line in block.replace("\\\n", " ").splitlines():
        words = shlex.split(line.removeprefix("$ "), comments=True)
        for program in (["srngen"], ["python", "-m", "srngen"]):
            if words[: len(program)] == program:
                srngen(*words[len(program) :])


@each_page
def test_every_code_block_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    blocks = [token for token in tokens_of(page) if token.type in ("fence", "code_block")]
    on_gpu = any(re.search(r"import cupy", block.content) for block in blocks)
    namespace = {"__name__": "__main__"}
    with emulated_cupy() if on_gpu else contextlib.nullcontext():
        for block in blocks:
            first_line = block.map[0] + 1
            assert block.info in ("python", "sh", "text", "math"), f"{page.name}:{first_line}"
            if named := re.match(r"# ([\w-]+\.\w+)\n", block.content):
                (tmp_path / named[1]).write_text(block.content, "utf-8")
            if block.info == "python":
                exec(compile("\n" * first_line + block.content, page, "exec"), namespace)
            elif block.info == "sh":
                run_shell(block.content)


@each_page
def test_every_link_within_the_project_leads_somewhere(page):
    inline = [child for token in tokens_of(page) for child in token.children or ()]
    links = [urlsplit(link) for child in inline if (link := child.attrGet("href") or child.attrGet("src"))]
    assert not [link.path for link in links if not link.scheme and not (page.parent / link.path).exists()]
