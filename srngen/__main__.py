"""`python -m srngen`."""

from srngen.cli import app

app(prog_name="srngen")
