"""The file formats that samples come in."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from srngen.errors import InputError
from srngen.learn.induction.samples import MAX_SYMBOLS, Sample

_TRUTH_VALUES = {"true": True, "false": False}
_ABBADINGO_LABELS: dict[str, bool | None] = {"1": True, "0": False, "-1": None, **_TRUTH_VALUES}


class _Line(NamedTuple):
    file: str
    number: int
    fields: list[str]

    def error(self, mistake: str) -> InputError:
        return InputError(f"{self.file}:{self.number}: {mistake}")


class _Row(NamedTuple):
    line: _Line
    symbols: Sequence[str]
    label: bool | None


def read_sample(path: str | os.PathLike[str]) -> Sample:
    """Read a file in the Abbadingo or the MLRegTest format; its first line tells which."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it again as UTF-8.") from error
    numbered = enumerate(unicodedata.normalize("NFC", text).split("\n"), start=1)
    lines = [_Line(str(path), number, line.split()) for number, line in numbered if line.strip()]
    if not lines:
        raise InputError(f"{path} is empty.")
    for line in lines:
        if not (content := "".join(line.fields)).isprintable():
            hidden = next(character for character in content if not character.isprintable())
            raise line.error(f"This line holds the invisible character {hidden!r}.")
    # R and spreadsheets can put every word in quotes.
    if all(re.fullmatch('".*"', line.fields[0]) for line in lines):
        lines = [line._replace(fields=[field.strip('"') for field in line.fields]) for line in lines]
    if lines[0].fields[-1].lower() in _TRUTH_VALUES:
        return Sample.of(_labels([_mlregtest_row(line) for line in lines]))
    return _abbadingo(lines[0], lines[1:])


def _mlregtest_row(line: _Line) -> _Row:
    *word, label = line.fields
    if len(word) > 1 or label.lower() not in _TRUTH_VALUES:
        raise line.error("This line should hold a word without spaces, a tab, and TRUE or FALSE.")
    return _Row(line, "".join(word), _TRUTH_VALUES[label.lower()])


def _abbadingo(header: _Line, lines: list[_Line]) -> Sample:
    if len(header.fields) != 2 or not all(field.isdecimal() for field in header.fields):
        raise header.error(
            "The first line is neither an Abbadingo header (the number of strings and the alphabet's size) "
            "nor an MLRegTest row (a word, a tab, and TRUE or FALSE)."
        )
    count, size = map(int, header.fields)
    if size > MAX_SYMBOLS:
        raise header.error(f"The alphabet has {size:,} symbols; the limit is {MAX_SYMBOLS:,}.")
    rows = [_abbadingo_row(line) for line in lines]
    alphabet, labels = _abbadingo_alphabet(rows, size), _labels(rows)
    # More rows than announced lose nothing: they are what repeating a row leaves.
    if len(rows) < count:
        raise header.error(f"The header on this line announces {count} strings, but only {len(rows)} follow.")
    if not labels:
        raise InputError(f"{header.file} has no string that is labelled 1 or 0.")
    return Sample.of(labels, alphabet)


def _abbadingo_row(line: _Line) -> _Row:
    if len(line.fields) < 2 or not line.fields[1].isdecimal():
        raise line.error("This line should hold a label, a length, and that many symbols.")
    label, length, *symbols = line.fields
    if label.lower() not in _ABBADINGO_LABELS:
        raise line.error(f"The label on this line is {label!r}; it should be 1, 0, or -1 for unknown.")
    if int(length) != len(symbols):
        raise line.error(f"This line gives the length {length} to a string of length {len(symbols)}.")
    return _Row(line, tuple(symbols), _ABBADINGO_LABELS[label.lower()])


def _abbadingo_alphabet(rows: list[_Row], size: int) -> list[str]:
    """The numbers below `size`; or, in a file that spells its symbols otherwise, those that occur."""
    symbols = {symbol for row in rows for symbol in row.symbols}
    numbers = [str(number) for number in range(size)]
    strangers = symbols.difference(numbers)
    if not strangers:
        return numbers
    if len(symbols) <= size:
        return sorted(symbols)
    occurrences = Counter(symbol for row in rows for symbol in row.symbols)
    rarest = min(sorted(strangers), key=occurrences.__getitem__)
    line = next(row.line for row in rows if rarest in row.symbols)
    raise line.error(f"The symbol {rarest!r} on this line is outside the header's alphabet of {size}.")


def _labels(rows: list[_Row]) -> dict[Sequence[str], bool]:
    first: dict[Sequence[str], _Row] = {}
    for row in rows:
        if row.label is not None and (earlier := first.setdefault(row.symbols, row)).label != row.label:
            here, there = ("accepted", "rejected") if row.label else ("rejected", "accepted")
            raise row.line.error(
                f"The labels contradict each other: the same string is {here} on line {row.line.number} "
                f"and {there} on line {earlier.line.number}."
            )
    return {symbols: bool(row.label) for symbols, row in first.items()}
