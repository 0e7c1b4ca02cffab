"""Splitting the strings of a table into symbols, which are characters, words, or the items of lists."""

import re
from collections.abc import Collection

from srngen.learn.induction.rows import Line

_SPREADSHEET_NUMBER = re.compile(r"\d([.,]\d+)?E\+\d\d")
# A list, tuple or array as Python prints it, which is how pandas saves a column of them.
_ITEM = re.compile(r"""'[^'\\]+'|"[^"\\]+"|-?\d+""")
_LIST = re.compile(rf"[\[(] *(?:(?:{_ITEM.pattern})(?:, *| +|(?=[\])])))*[\])]")


def split_strings(texts: dict[Line, str], known: Collection[str] | None) -> dict[Line, tuple[str, ...]]:
    """`known` is the alphabet of another file, whose strings these should be split like."""
    for line, text in texts.items():
        if _SPREADSHEET_NUMBER.fullmatch(text):
            raise line.error(f"A spreadsheet has made the number {text} of this string; save it as text.")
    if _are_lists(texts):
        return {line: tuple(map(_unquoted, _ITEM.findall(text))) for line, text in texts.items()}
    for separator in ",;|":
        if separator not in (known or ()):
            _refuse_separator(texts, separator)
    split = str.split if _are_words(texts, known) else tuple
    return {line: tuple(split(text)) for line, text in texts.items()}


def _unquoted(item: str) -> str:
    return item[1:-1] if item[0] in "'\"" else item


def _are_lists(texts: dict[Line, str]) -> bool:
    others = [line for line, text in texts.items() if text and not _LIST.fullmatch(text)]
    if not others:
        return any(map(_ITEM.search, texts.values()))
    if 2 * sum(text.startswith(("['", '["', "('")) for text in texts.values()) > len(texts):
        raise others[0].error(
            "The strings are lists, but this one is not a plain list of quoted symbols or whole numbers. "
            "Write each string with spaces between its symbols."
        )
    return False


def _refuse_separator(texts: dict[Line, str], separator: str) -> None:
    """A mark that most strings hold, and only ever after something else, may be no symbol."""
    parted = {
        line: text.removesuffix(separator).split(separator)
        for line, text in texts.items()
        if separator in text
    }
    pieces = {piece for each in parted.values() for piece in each}
    if not pieces or any(not piece or piece.endswith(" ") for piece in pieces):
        return
    if len(parted) > len(_unbroken(texts, parted)):
        raise next(iter(parted)).error(
            f"The {separator!r} in this string may be a symbol, or may separate symbols. Put spaces between "
            f"all symbols, and keep {separator!r} only if it is one."
        )


def _are_words(texts: dict[Line, str], known: Collection[str] | None) -> bool:
    """Whether the symbols are words with spaces between them, and not characters."""
    spaced = {line: words for line, text in texts.items() if len(words := text.split()) > 1}
    if known is not None and any(len(symbol) > 1 for symbol in known):
        return True
    if not spaced:
        return False
    unbroken = _unbroken(texts, spaced)
    if len(unbroken) >= len(spaced) or (
        unbroken and all(len(word) == 1 for words in spaced.values() for word in words)
    ):
        raise next(iter(spaced)).error(
            f"This string has spaces between its symbols, but the one on line {unbroken[0].number} is "
            "without spaces. Put spaces between all symbols, or between none."
        )
    return True


def _unbroken(texts: dict[Line, str], parted: dict[Line, list[str]]) -> list[Line]:
    """The other lines whose string is neither a character nor one of the parted strings' pieces."""
    pieces = {piece.strip() for each in parted.values() for piece in each}
    return [line for line, text in texts.items() if line not in parted and text[1:] and text not in pieces]
