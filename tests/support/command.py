"""Running `srngen` in this process, and Python in another."""

import os
import subprocess
import sys
from pathlib import Path

from typer.testing import CliRunner

from srngen.cli import app

ROOT = Path(__file__).parents[2]

# A spec of a user's own, with a learned initial value, a Static, a frozen weight and two lags.
CELL = '''"""A leaky cell with a plan."""

from sympy import Eq, tanh

from srngen import Input, Param, Recurrence, Static, Var, dims, sigmoid, t

X, H = dims(X=3, H=5)
x, plan = Input("x", X), Static("plan", 2)
W, U, P, leak = Param("W", H, X), Param("U", H, H), Param("P", H, 2), Param("leak", H, trainable=False)
h, y = Var("h", H, initial=tanh(P @ plan)), Var("y", H, initial=0.5)

cell = Recurrence(
    Eq(h[t], sigmoid(leak) * h[t - 2] + tanh(W @ x[t] + U @ y[t - 1])),
    Eq(y[t], h[t] * sigmoid(h[t - 1])),
    outputs=[y],
)
'''


def srngen(*arguments, status=0):
    """What the command prints. Any exception, which a user would see as a traceback, is raised."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def python(*arguments, cwd=ROOT, status=0, **environment):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | {"PYTHONPATH": str(ROOT)} | environment,
        capture_output=True,
        encoding="utf-8",
        timeout=600,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done
