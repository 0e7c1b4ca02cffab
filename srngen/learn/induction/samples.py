"""Strings, each labelled as accepted or rejected."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from srngen.errors import InputError
from srngen.learn.induction.prefixes import PrefixTree, Word

MAX_SYMBOLS = 1024
MAX_LENGTH = 10_000


@dataclass(frozen=True)
class Sample:
    """Words, as tuples of positions in the alphabet, and whether each is accepted."""

    alphabet: tuple[str, ...]
    labels: Mapping[Word, bool]

    @classmethod
    def of(cls, labels: Mapping[Sequence[str], bool], alphabet: Iterable[str] | None = None) -> Self:
        """From strings or tuples of symbols. The alphabet is by default the symbols that occur, sorted."""
        symbols = {symbol for string in labels for symbol in string}
        alphabet = tuple(sorted(symbols) if alphabet is None else alphabet)
        if not labels:
            raise InputError("A sample needs at least one labelled string.")
        if len(alphabet) > MAX_SYMBOLS:
            raise InputError(f"The alphabet has {len(alphabet):,} symbols; the limit is {MAX_SYMBOLS:,}.")
        if (longest := max(map(len, labels))) > MAX_LENGTH:
            raise InputError(f"A string has {longest:,} symbols; the limit is {MAX_LENGTH:,}.")
        if strangers := symbols.difference(alphabet):
            raise InputError(f"The symbol {min(strangers)!r} is not in the alphabet {alphabet}.")
        position = {symbol: index for index, symbol in enumerate(alphabet)}
        if len(position) < len(alphabet):
            raise InputError(f"The alphabet {alphabet} repeats a symbol.")
        words: dict[Word, bool] = {}
        for string, label in labels.items():
            if label not in (True, False):
                raise InputError(f"The label of {string!r} is {label!r}; it should be True or False.")
            if words.setdefault(tuple(position[symbol] for symbol in string), bool(label)) != label:
                raise InputError(f"The labels contradict each other: {string!r} is given both ways.")
        return cls(alphabet, words)

    @cached_property
    def tree(self) -> PrefixTree:
        return PrefixTree(self.labels, len(self.alphabet))
