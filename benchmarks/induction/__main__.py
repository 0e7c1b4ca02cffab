"""Held-out accuracy, exact results and times of `induce`, beside AALpy's RPNI and EDSM."""

import time
from collections import defaultdict
from collections.abc import Callable
from itertools import islice
from typing import Annotated, NamedTuple

import numpy as np
import typer

from benchmarks.induction import learners
from benchmarks.induction.machines import equivalent
from benchmarks.induction.problems import COMPARED, FAMILIES, Problem
from srngen.learn import DFA


class Run(NamedTuple):
    accuracy: float
    exact: bool
    finished: bool
    seconds: float


def measure(learn: Callable[..., DFA | None], problem: Problem, noise: float, seconds: float) -> Run:
    """A learner that runs out of time is scored as if it gave every string the commoner label."""
    started = time.perf_counter()
    dfa = learn(problem, noise, seconds)
    elapsed = time.perf_counter() - started
    if dfa is None:
        rejecting = problem.accuracy(lambda string: False)
        return Run(max(rejecting, 1 - rejecting), False, False, elapsed)
    return Run(problem.accuracy(dfa.accepts), equivalent(dfa, problem.machine), True, elapsed)


def mean_errors(runs: dict[str, list[Run]]) -> str:
    """Over all the problems, and over those on which no learner was given a score for running out of time."""
    errors = 1 - np.array([[run.accuracy for run in each] for each in runs.values()])
    finished = np.all([[run.finished for run in each] for each in runs.values()], axis=0)
    groups = {
        f"all {len(finished)} problems": errors,
        f"the {finished.sum()} that every learner finished": errors[:, finished],
    }
    return "\n".join(
        f"Mean error on {name}: " + ", ".join(map("{} {:.3f}".format, runs, group.mean(axis=1)))
        for name, group in groups.items()
        if group.size
    )


def main(
    families: Annotated[
        list[str] | None, typer.Argument(help=f"Of {', '.join(FAMILIES)}; by default those before tomita.")
    ] = None,
    runs: Annotated[int, typer.Option(help="Problems of each family.")] = 2,
    seconds: Annotated[float, typer.Option(help="The time allowed for each.")] = 40,
    peers: Annotated[bool, typer.Option(help="Run AALpy too.")] = True,
    cold: Annotated[bool, typer.Option(help="Time the whole command, compiling included.")] = False,
    seed: Annotated[int, typer.Option(help="Draws other machines and samples.")] = 1,
) -> None:
    """A result is exact if it is equivalent to the machine that labelled the sample."""
    entrants: dict[str, Callable[..., DFA | None]] = {
        "srngen": learners.srngen_command if cold else learners.srngen
    }
    if peers:
        entrants |= {"RPNI": learners.rpni, "EDSM": learners.edsm}
    every_run = defaultdict(list)
    print(f"{'family':17}{'learner':8}held out  exact  finished  median s  worst s")
    for name in families or COMPARED:
        problems = list(islice(FAMILIES[name].problems(seed), runs))
        for entrant, learn in entrants.items():
            results = [measure(learn, problem, FAMILIES[name].noise, seconds) for problem in problems]
            accuracy, exact, finished, times = np.transpose(results)
            every_run[entrant] += results
            print(
                f"{name:17}{entrant:8}{accuracy.mean():8.3f}{exact.sum():7.0f}{finished.sum():10.0f}"
                f"{np.median(times):10.2f}{times.max():9.2f}",
                flush=True,
            )
    print(mean_errors(every_run))


if __name__ == "__main__":
    typer.run(main)
