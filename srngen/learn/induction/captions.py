"""What a picture of an automaton says on each arrow, kept short however many symbols there are."""

import textwrap
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from srngen.learn.induction.automata import DFA, printable

LINE, LONGEST = 16, 40
SHORTEST_RANGE = 4
# A dead state with more arrows into it than this would hide the rest of the picture.
MAX_ARROWS_TO_DEAD = 5


class Captions(NamedTuple):
    """`states` are those to draw, and `notes` go under the picture."""

    states: list[int]
    arrows: dict[tuple[int, int], str]
    notes: list[str]


def captions(dfa: DFA) -> Captions:
    arrows: dict[tuple[int, int], list[str]] = defaultdict(list)
    for source, row in enumerate(dfa.transitions):
        for symbol, target in zip(dfa.alphabet, row, strict=True):
            arrows[source, int(target)].append(printable(symbol))

    dead = (
        q for q, row in enumerate(dfa.transitions) if set(row) == {q} and q not in {*dfa.accepting, dfa.start}
    )
    hidden = next(
        (q for q in dead if sum(target == q != source for source, target in arrows) > MAX_ARROWS_TO_DEAD),
        None,
    )
    notes = (
        [] if hidden is None else [f"Symbols that are not shown lead to state {hidden}, which rejects all."]
    )

    texts, keys = {}, dict[str, str]()
    for source, row in enumerate(dfa.transitions):
        targets = list(dict.fromkeys(map(int, row)))
        widest = max(targets, key=lambda target: len(_listed(arrows[source, target])), default=None)
        for target in targets:
            if hidden in (source, target):
                continue
            text = _listed(arrows[source, target])
            if (
                len(text) > LINE
                and target == widest
                and hidden not in targets
                and len(arrows[source, target]) > 2
            ):
                text = "(other)" if len(targets) > 1 else "(any)"
            elif len(text) > LONGEST:
                text = keys.setdefault(text, f"[{len(keys) + 1}]")
            texts[source, target] = textwrap.fill(text, LINE, break_long_words=False, break_on_hyphens=False)
    notes += [f"{key} {text}" for text, key in keys.items()]
    return Captions([state for state in range(len(dfa)) if state != hidden], texts, notes)


def _listed(symbols: Sequence[str]) -> str:
    """Runs of letters or of numbers become ranges."""
    parts = []
    for _, numbered in groupby(enumerate(symbols), key=lambda each: _run(*each)):
        run = [symbol for _, symbol in numbered]
        parts += [f"{run[0]}\N{EN DASH}{run[-1]}"] if len(run) >= SHORTEST_RANGE else run
    return ", ".join(parts)


def _run(place: int, symbol: str) -> tuple[str, int]:
    """The same for neighbours of which each is the successor of the last."""
    if symbol.isdecimal():
        return "number", int(symbol) - place
    return ("letter", ord(symbol) - place) if len(symbol) == 1 and symbol.isalpha() else ("word", place)
