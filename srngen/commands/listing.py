"""`srngen list`: the bundled specs."""

import ast
import tomllib
from importlib.resources import files

import typer


def list_specs() -> None:
    """List the bundled specs, by family."""
    from srngen.language.loading import bundled

    specs = bundled()
    families = tomllib.loads((files("srngen") / "specs" / "families.toml").read_text("utf-8"))
    width = max(map(len, specs))
    for position, (family, names) in enumerate(families.items()):
        typer.echo(f"\n{family}" if position else family)
        for name in names:
            summary = (ast.get_docstring(ast.parse(specs[name].read_bytes())) or "").partition("\n")[0]
            typer.echo(f"  {name:{width}}  {summary}")
