"""Jinja templates, and running the Python that they give."""

import linecache
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import jinja2

from srngen.backends.names import comment, quoted

_PACKAGE = Path(__file__).parents[1]


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([_PACKAGE / "templates", _PACKAGE / "export" / "templates"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"comment": comment, "quoted": quoted}
    return environment


def render_template(template: str, /, **context: Any) -> str:
    return _environment().get_template(template).render(context)


def template_module(template: str, /, **context: Any) -> jinja2.environment.TemplateModule:
    """A template's text, as `str` gives it, with its macros as attributes."""
    return _environment().get_template(template).make_module(context)


def execute(filename: str, text: str, **preset: Any) -> ModuleType:
    """Run generated Python as a module, with its lines in any traceback."""
    module = ModuleType(Path(filename).stem)
    label = f"<srngen {filename}>"
    linecache.cache[label] = (len(text), None, text.splitlines(keepends=True), label)
    module.__dict__.update(preset)
    exec(compile(text, label, "exec"), module.__dict__)
    return module
