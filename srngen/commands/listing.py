"""`srngen list`: the bundled specs."""

import ast

import typer


def list_specs() -> None:
    """List the bundled specs."""
    from srngen.language.loading import bundled

    specs = bundled()
    width = max(map(len, specs))
    for name, path in specs.items():
        summary = (ast.get_docstring(ast.parse(path.read_bytes())) or "").partition("\n")[0]
        typer.echo(f"{name:{width}}  {summary}")
