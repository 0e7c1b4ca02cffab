"""Reading a file of labelled strings, in whichever format it is."""

import os
import unicodedata
from collections.abc import Collection
from pathlib import Path

from srngen.errors import InputError
from srngen.learn.induction.abbadingo import is_abbadingo, read_abbadingo
from srngen.learn.induction.rows import Line, Rows
from srngen.learn.induction.samples import Sample
from srngen.learn.induction.tables import read_table


def read_sample(path: str | os.PathLike[str], noisy: bool = False) -> Sample:
    """Read a file in the Abbadingo format, or a table of strings and labels such as MLRegTest's.

    If the labels are `noisy`, a string that has both is no error, and takes the commoner.
    """
    return read_rows(path).sample(noisy)


def read_rows(path: str | os.PathLike[str], known: Collection[str] | None = None) -> Rows:
    """`known` is the alphabet of another file, whose strings these should be split like."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it again as UTF-8.") from error
    numbered = enumerate(unicodedata.normalize("NFC", text).split("\n"), start=1)
    lines = [Line(str(path), number, line) for number, line in numbered if line.strip()]
    if not lines:
        raise InputError(f"{path} is empty.")
    for line in lines:
        if not (content := "".join(line.text.split())).isprintable():
            hidden = next(character for character in content if not character.isprintable())
            raise line.error(f"This line holds the invisible character {hidden!r}.")
    return read_abbadingo(lines) if is_abbadingo(lines) else read_table(lines, known)
