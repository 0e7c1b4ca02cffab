"""Tables of a string and its label, as MLRegTest, spreadsheets, R and pandas save them."""

import csv
import re
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from srngen.learn.induction.rows import Line, Row, Rows
from srngen.learn.induction.symbols import split_strings

_PAIRS = "true/false 1/0 1.0/0.0 +1/-1 yes/no +/- accept/reject accepted/rejected positive/negative"
_LABELS = {word: word == pair.split("/")[0] for pair in _PAIRS.split() for word in pair.split("/")}
_LABEL_HEADINGS = {"label", "labels", "class", "target", "y", "accept", "accepts", "accepted", "result"}
_STRING_HEADINGS = {"string", "strings", "word", "words", "sequence", "trace", "input", "text", "x"}
_DELIMITERS = "\t,;| "
_ADVICE = "Head the two columns 'string' and 'label'."


class _Record(NamedTuple):
    line: Line
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    def names(self) -> set[str]:
        return {cell.lower() for cell in self.cells if cell}

    def heads_both_columns(self) -> bool:
        return bool(self.names() & _LABEL_HEADINGS and self.names() & _STRING_HEADINGS - {"x"})

    def is_labelled(self) -> bool:
        return len(self.cells) > 1 and not self.names().isdisjoint(_LABELS) and not self.heads_both_columns()


def read_table(lines: list[Line], known: Collection[str] | None) -> Rows:
    """`known` is the alphabet of another file, whose strings these should be split like."""
    tables = [_records(lines, delimiter) for delimiter in _DELIMITERS]
    counts = [sum(map(_Record.is_labelled, records)) for records in tables]
    if not any(counts):
        raise lines[0].error(
            "The first line is neither an Abbadingo header (the number of strings and the alphabet's size) "
            "nor the start of a table of strings and labels, such as TRUE and FALSE or 1 and 0."
        )
    table = next(t for t, n in zip(tables, counts, strict=True) if 2 * n > max(counts))
    headings, records = _without_header(table)
    string, label = _columns(headings, records)
    strings = split_strings({record.line: record.cell(string) for record in records}, known)
    labels = _labels({record.line: record.cell(label) for record in records})
    rows = [Row(line, symbols, labels[line]) for line, symbols in strings.items()]
    return Rows(rows, skipped=[record.line for record in table if record.line not in strings])


def _records(lines: list[Line], delimiter: str) -> list[_Record]:
    """Quotes are CSV's if every line can be read so. Otherwise they are symbols."""
    texts = [" ".join(line.text.split()) if delimiter == " " else line.text.strip(" ") for line in lines]
    try:
        rows = list(csv.reader(texts, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        rows = []
    if len(rows) < len(texts):
        rows = [text.split(delimiter) for text in texts]
    if delimiter == " ":
        rows = _two_cells(rows)
    elif delimiter == "\t" and any(len(row) > 1 for row in rows):
        # An editor may have changed a tab into spaces, or trimmed the one after an empty string.
        rows = [_two_cells([row[0].split()])[0] if _lacks_tab(row) else row for row in rows]
    stripped = ([cell.strip() for cell in row] for row in rows)
    return [_Record(line, cells) for line, cells in zip(lines, stripped, strict=True) if any(cells)]


def _lacks_tab(row: list[str]) -> bool:
    return len(row) == 1 and bool(re.search(r"(?i)(^|\s)(true|false)\s*$", row[0]))


def _two_cells(rows: list[list[str]]) -> list[list[str]]:
    """With only spaces between them, the label is the word at one end, and the string is the rest."""
    first, last = ([row[end].lower() for row in rows if row[end].lower() in _LABELS] for end in (0, -1))
    leads = rows[0][0].lower() in _LABEL_HEADINGS
    is_headed = leads or rows[0][-1].lower() in _LABEL_HEADINGS
    if not is_headed and len(first) == len(last) and {*first, *last} <= {"0", "1"}:
        # It could be at either end, which `_columns` reports.
        return rows
    if leads or (not is_headed and (len(first), -len(set(first))) > (len(last), -len(set(last)))):
        return [[row[0], " ".join(row[1:])] for row in rows]
    return [[" ".join(row[:-1]), row[-1]] for row in rows]


def _without_header(records: list[_Record]) -> tuple[list[str], list[_Record]]:
    """The headings, if there are any, and the records below them. Titles and comments may come first."""
    start = next(index for index, record in enumerate(records) if record.is_labelled())
    above = [index for index in range(start) if not records[index].line.text.startswith("#")]
    if not above:
        return [], records[start:]
    named = [index for index in above if records[index].names() & (_LABEL_HEADINGS | _STRING_HEADINGS)]
    # Below a whole header, `input,accept` is a row like any other.
    place = next((index for index in named if records[index].heads_both_columns()), (named or above)[-1])
    header = records[place]
    _refuse_row_as_header(header, [] if named else [records[index] for index in above], records[start:])
    below = [record for record in records[place:] if record.cells != header.cells]
    return [cell.lower() for cell in header.cells], below


def _refuse_row_as_header(header: _Record, unnamed: list[_Record], rows: list[_Record]) -> None:
    """A row must not pass for a header or a title, though its label is mistyped or missing."""
    words = {word for row in rows for cell in row.names() for word in cell.split()}
    has_label = header.names() & _LABELS.keys() and words & {"accept", "reject", "accepted", "rejected"}
    if has_label and header.names() - _LABELS.keys() <= words:
        raise header.line.error(f"This line could be a header, or a string and its label. {_ADVICE}")
    letters = {letter for row in rows for letter in "".join(row.cells).lower()}
    doubtful = [
        record
        for record in unnamed
        if (len(record.cells) == 2 and not record.cells[0]) or any(map(letters.issuperset, record.names()))
    ]
    # A spreadsheet pads a title with empty cells too, but a title has spaces where the strings have none.
    filled = [cell for cell in header.cells if cell]
    if len(header.cells) > len(filled) == 1 and (" " in letters or " " not in filled[0]):
        doubtful.append(header)
    if doubtful:
        raise doubtful[0].line.error(
            f"This line has no label such as TRUE or FALSE. Is it a header? {_ADVICE}"
        )


def _columns(headings: list[str], records: list[_Record]) -> tuple[int, int]:
    """Where the strings are, and the labels."""
    width = max(2, len(headings), Counter(len(each.cells) for each in records).most_common(1)[0][0])
    if wider := next((record for record in records if any(record.cells[width:])), None):
        raise wider.line.error(f"This line has more than {width} cells; put the string in quotes.")
    columns = {index: [record.cell(index).lower() for record in records] for index in range(width)}
    if width > 2:
        counting = ([str(row + first) for row in range(len(records))] for first in (0, 1))
        useless = [[""] * len(records), *counting]
        columns = {index: cells for index, cells in columns.items() if cells not in useless}
        if 0 not in columns and len(headings) == width - 1:
            # R gives no heading to its row numbers.
            headings = ["", *headings]

    def headed(names: set[str]) -> list[int]:
        return [index for index in columns if names.intersection(headings[index : index + 1])]

    counts = {index: sum(cell in _LABELS for cell in cells) for index, cells in columns.items()}
    labels = headed(_LABEL_HEADINGS) or [
        index
        for index in columns
        if counts[index] == max(counts.values()) and index not in headed(_STRING_HEADINGS)
    ]
    if len(labels) > 1:
        # Strings of one bit look like labels, but not like TRUE or FALSE.
        labels = [index for index in labels if {"true", "false"}.issuperset(columns[index])] or labels
    if len(labels) != 1:
        raise records[0].line.error(f"The labels could be in more than one column. {_ADVICE}")
    strings = headed(_STRING_HEADINGS) or [index for index in columns if index != labels[0]]
    if len(strings) != 1:
        raise records[0].line.error(
            f"The strings could be in any of {len(strings)} columns. Keep each string in one cell, with "
            f"spaces between symbols that are words. {_ADVICE}"
        )
    return strings[0], labels[0]


def _labels(cells: dict[Line, str]) -> dict[Line, bool]:
    has_zero = "0" in cells.values()
    for line, cell in cells.items():
        if cell.lower() not in _LABELS:
            raise line.error(f"The label on this line is {cell!r}; it should be TRUE or FALSE, or 1 or 0.")
        if cell == "-1" and has_zero:
            raise line.error(
                "Among labels 1 and 0, this -1 may mean rejected or unknown; change or remove it."
            )
    return {line: _LABELS[cell.lower()] for line, cell in cells.items()}
