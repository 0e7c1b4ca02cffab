"""The format of the Abbadingo competition: a header, then rows of a label, a length and the symbols."""

import re
from collections import Counter

from srngen.errors import InputError
from srngen.learn.induction.rows import Line, Row, Rows
from srngen.learn.induction.samples import MAX_SYMBOLS

_LABELS = {"1": True, "0": False, "-1": None, "true": True, "false": False}
# FlexFringe lets the number of attributes follow either number, after a colon.
_HEADER = re.compile(r"(\d+)(?::(\d+))? (\d+)(?::(\d+))?")


def is_abbadingo(lines: list[Line]) -> bool:
    """Its rows tell it, since a table's first row can look like a header, as `101 1` and `1 101` do."""
    header = _header(lines[0])
    rows = [_fields(line) for line in (lines[1:] if header else lines)]
    well_formed = list(filter(_is_row, rows))
    if 2 * len(well_formed) > len(rows) and any(row[2:] for row in well_formed):
        return True
    if not header:
        return False
    count, size = _fields(lines[0])
    if {count, size}.isdisjoint({"0", "1"}):
        return True
    # The first line could be a string and its label, so the rest must bear out a header.
    if size in ("0", "1"):
        return count == str(len(rows)) and well_formed == rows
    return count == str(len(rows)) and all(len(row) != 2 or _is_row(row) for row in rows)


def read_abbadingo(lines: list[Line]) -> Rows:
    start = next(index for index, line in enumerate(lines) if _header(line) or _is_row(_fields(line)))
    titles, header, body = lines[:start], lines[start], lines[start + 1 :]
    numbers = _header(header)
    # The row of the empty string, `1 0`, is a header only if no symbol follows.
    if not numbers or (_is_row(_fields(header)) and any(_fields(line)[2:] for line in body)):
        raise header.error(
            "These rows are in the Abbadingo format, but its header is missing. Above them, put a line with "
            "the number of strings and the alphabet's size."
        )
    count, string_attributes, size, symbol_attributes = (int(number or 0) for number in numbers.groups())
    if string_attributes or symbol_attributes:
        raise header.error("This header announces attributes, which an automaton cannot use; remove them.")
    if size > MAX_SYMBOLS:
        raise header.error(f"The alphabet has {size:,} symbols; the limit is {MAX_SYMBOLS:,}.")
    parsed = [(line, *_row(line)) for line in body]
    alphabet = _alphabet({line: symbols for line, symbols, _ in parsed}, size)
    # More rows than announced lose nothing: they are what repeating a row leaves.
    if len(parsed) < count:
        raise header.error(
            f"The header on this line announces {count} strings, but only {len(parsed)} follow."
        )
    if not (rows := [Row(line, symbols, label) for line, symbols, label in parsed if label is not None]):
        raise InputError(f"{header.file} has no string that is labelled 1 or 0.")
    return Rows(rows, alphabet, titles)


def _header(line: Line) -> re.Match[str] | None:
    return _HEADER.fullmatch(" ".join(_fields(line)))


def _is_row(fields: list[str]) -> bool:
    return fields[0].lower() in _LABELS and fields[1:2] == [str(len(fields) - 2)]


def _fields(line: Line) -> list[str]:
    return [field.strip('"') or field for field in line.text.split()]


def _row(line: Line) -> tuple[tuple[str, ...], bool | None]:
    if len(fields := _fields(line)) < 2 or not fields[1].isdecimal():
        raise line.error("This line should hold a label, a length, and that many symbols.")
    label, length, *symbols = fields
    if label.lower() not in _LABELS:
        raise line.error(f"The label on this line is {label!r}; it should be 1, 0, or -1 for unknown.")
    if int(length) != len(symbols):
        raise line.error(f"This line gives the length {length} to a string of length {len(symbols)}.")
    return tuple(symbols), _LABELS[label.lower()]


def _alphabet(strings: dict[Line, tuple[str, ...]], size: int) -> list[str]:
    """The numbers below `size`; or, in a file that spells its symbols otherwise, those that occur."""
    occurrences = Counter(symbol for string in strings.values() for symbol in string)
    numbers = [str(number) for number in range(size)]
    if not (strangers := set(occurrences).difference(numbers)):
        return numbers
    if len(occurrences) <= size:
        return sorted(occurrences)
    rarest = min(sorted(strangers), key=occurrences.__getitem__)
    line = next(line for line, string in strings.items() if rarest in string)
    raise line.error(f"The symbol {rarest!r} on this line is outside the header's alphabet of {size}.")
