"""State merging: RPNI, and a beam search for the merges with the most evidence.

Both work on Lang, Pearlmutter and Price's red and blue nodes, and return a table whose start is state 0.
"""

import math
from typing import NamedTuple

import numpy as np

from srngen.learn.induction.folding import IMPOSSIBLE, Folding, Move
from srngen.learn.induction.work import Work

SECONDS_PER_STEP, SECONDS_PER_PAIR = 3e-5, 3e-7
# Hypotheses that fall this many nats behind the best one leave the beam.
MAX_LAG = 25
# Odds for a new state that are below one, so that a merge with no evidence is still preferred.
RELUCTANT = 0.3
# What it is worth, in nats, that a guide has two nodes in one state.
ALIKE = 12


class Beam(NamedTuple):
    """About `merges` merges are tried at each step, so the beam is widest early, where a mistake costs most.

    Up to `plausible` states, a new one is `eagerness` times as likely as any one of the old. Soon after
    that, the search has failed, and is finished greedily.
    """

    merges: int = 1
    eagerness: float = RELUCTANT
    plausible: int = 0


class _Hypothesis(NamedTuple):
    log_posterior: float
    moves: tuple[Move, ...]


def rpni(folding: Folding) -> Work[np.ndarray]:
    """Oncina and García's order: the first blue node goes into the first red one that can take it."""
    while fringe := folding.fringe():
        _, parent, symbol, blue = min(fringe, key=lambda edge: edge[-1])
        possible = (red for red in folding.reds if folding.evidence(parent, symbol, blue, red) > IMPOSSIBLE)
        folding.make(Move(parent, symbol, blue, next(possible, blue)))
        yield _work(folding)
    return folding.table()


def evidence_driven(folding: Folding, beam: Beam, guide: list[int] | None = None) -> Work[np.ndarray]:
    """Each step settles the blue node that most strings pass through.

    A `guide` gives the state of each node in some other machine. Of the merges that the labels allow, those
    that it agrees with are preferred.
    """
    hypotheses, best, table = [_Hypothesis(0, ())], IMPOSSIBLE, folding.table()
    while hypotheses:
        options: list[tuple[float, tuple[Move, ...], Move]] = []
        for log_posterior, moves in hypotheses:
            folding.go_to(moves)
            if not (fringe := folding.fringe()):
                if log_posterior > best:
                    best, table = log_posterior, folding.table()
            elif best == IMPOSSIBLE or len(folding.reds) <= len(table):
                choices = _choices(folding, *max(fringe)[1:], beam, guide)
                options += [(log_posterior + gain, moves, move) for gain, move in choices]
            yield _work(folding)
        ranking = sorted(range(len(options)), key=lambda index: -options[index][0])
        width = beam.merges // len(folding.reds) if len(folding.reds) <= 1.3 * beam.plausible + 2 else 1
        # In their old order, neighbours share most of their moves.
        kept = sorted(ranking[: max(1, width)])
        hypotheses = [
            _Hypothesis(log_posterior, (*moves, move))
            for log_posterior, moves, move in map(options.__getitem__, kept)
            if log_posterior > options[ranking[0]][0] - MAX_LAG
        ]
    return table


def _choices(
    folding: Folding, parent: int, symbol: int, blue: int, beam: Beam, guide: list[int] | None
) -> list[tuple[float, Move]]:
    """What each move adds to the log-posterior."""
    reds = folding.reds
    odds = max(min(beam.eagerness, beam.plausible - len(reds)), RELUCTANT)
    gains = {red: folding.evidence(parent, symbol, blue, red) for red in reds} | {blue: math.log(odds)}
    if guide:
        for alike in [red for red in reds if guide[red] == guide[blue]] or [blue]:
            gains[alike] += ALIKE
    total = math.log(len(reds) + odds)
    return [(gain - total, Move(parent, symbol, blue, to)) for to, gain in gains.items() if gain > IMPOSSIBLE]


def _work(folding: Folding) -> float:
    pairs, folding.pairs_compared = folding.pairs_compared, 0
    return SECONDS_PER_STEP + pairs * SECONDS_PER_PAIR
