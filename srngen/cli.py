"""The `srngen` command."""

import io
import sys
from typing import Any

import typer
from typer.core import TyperGroup

from srngen.commands.explain import explain
from srngen.commands.generate import generate
from srngen.commands.induce import induce
from srngen.commands.listing import list_specs
from srngen.commands.verify import verify
from srngen.errors import InputError, SpecError


class _Commands(TyperGroup):
    """A user's mistake ends in a message and status 2. Only a fault in srngen shows a traceback."""

    def invoke(self, context: Any) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            # A pipe on Windows cannot take every letter of a spec's names.
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            return super().invoke(context)
        except (SpecError, InputError) as error:
            typer.echo(error, err=True)
        except BrokenPipeError:
            raise
        except OSError as error:
            typer.echo(f"{error.filename}: {error.strerror}." if error.filename else error, err=True)
        raise typer.Exit(2)


app = typer.Typer(
    cls=_Commands,
    help="Recurrent networks written as SymPy equations, compiled to fused CUDA, C and NumPy.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    # Importing Rich would double the time that --help takes.
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("list")(list_specs)
for command in (generate, verify, explain, induce):
    app.command()(command)
