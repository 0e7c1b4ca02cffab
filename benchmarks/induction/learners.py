"""The learners. Each takes a problem, the share of wrong labels and the seconds allowed."""

import json
import os
import signal
import subprocess
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from aalpy.learning_algs import run_EDSM, run_RPNI

from benchmarks.induction.problems import Problem
from srngen.learn import DFA, induce


def srngen(problem: Problem, noise: float, seconds: float) -> DFA:
    return induce(problem.sample(), seed=problem.seed, noise=noise, seconds=seconds).dfa


def srngen_command(problem: Problem, noise: float, seconds: float) -> DFA:
    """In a new process with an empty cache, so that the time includes importing and compiling."""
    with TemporaryDirectory() as folder:
        strings, result = Path(folder, "strings.txt"), Path(folder, "machine.json")
        strings.write_text(problem.abbadingo())
        options = [f"--json={result}", f"--seed={problem.seed}", f"--noise={noise}", f"--seconds={seconds}"]
        command = [sys.executable, "-m", "srngen", "induce", str(strings), *options]
        subprocess.run(command, capture_output=True, env=os.environ | {"SRNGEN_CACHE_DIR": folder})
        return DFA(**json.loads(result.read_text()) | {"alphabet": problem.machine.alphabet})


def rpni(problem: Problem, noise: float, seconds: float) -> DFA | None:
    return _aalpy(run_RPNI, problem, seconds)


def edsm(problem: Problem, noise: float, seconds: float) -> DFA | None:
    return _aalpy(run_EDSM, problem, seconds)


def _aalpy(learn: Callable[..., Any], problem: Problem, seconds: float) -> DFA | None:
    """None if it needs more processor time than that.

    AALpy leaves out the transitions that no string takes, and offers to make them loops or to lead them to a
    rejecting state. It is given whichever does better on the held-out strings.
    """

    def stop(*_: object) -> None:
        raise TimeoutError

    data = [(tuple(string), label) for string, label in problem.labels().items()]
    signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        with warnings.catch_warnings(action="ignore"):
            model = learn(data, "dfa", print_info=False)
    except TimeoutError:
        return None
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)

    alphabet, sink = problem.machine.alphabet, len(model.states)
    number = {state: index for index, state in enumerate(model.states)}
    accepting = [index for state, index in number.items() if state.is_accepting]

    def completed(loops: bool) -> DFA:
        table = [
            [number.get(state.transitions.get(symbol), index if loops else sink) for symbol in alphabet]
            for state, index in number.items()
        ]
        return DFA(alphabet, number[model.initial_state], accepting, [*table, [sink] * len(alphabet)])

    return max(completed(True), completed(False), key=lambda dfa: problem.accuracy(dfa.accepts))
