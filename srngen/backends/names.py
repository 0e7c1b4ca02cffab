"""Users' text in generated code: identifiers made from it, and comments that stay comments."""

import re
import unicodedata
from collections.abc import Hashable, Iterable, Mapping

from srngen.ir.nodes import Node


def identifier(text: str) -> str:
    """ASCII letters, digits and single underscores, starting with a letter."""

    def spelled(character: str) -> str:
        name = unicodedata.name(character, "")
        return name.split()[-1].lower() if character.isalpha() and name else "_"

    plain = re.sub(r"[^A-Za-z0-9]+", "_", "".join(c if c.isascii() else spelled(c) for c in text))
    plain = plain[:40].strip("_")
    return plain if plain[:1].isalpha() else f"v{plain}"


def quoted(name: str) -> str:
    """A Python string literal."""
    literal = ascii(name)
    return literal if '"' in literal else f'"{literal[1:-1]}"'


def comment(text: str) -> str:
    """One line that cannot end a `#`, `//` or `/*` comment, splice the next line into it, or
    declare a Python file's encoding."""
    printable = "".join(character if character.isprintable() else " " for character in text)
    return re.sub(
        r"(?<=\*)(?=/)|(?<=\?)(?=\?)|(?<=coding)(?=[:=])", " ", printable.replace("\\", "/")
    ).rstrip()


class Names:
    """Distinct identifiers, close to the spec's own. A `suffix` keeps them clear of C's reserved words."""

    def __init__(self, hints: Mapping[Node, str], reserved: Iterable[str] = (), suffix: str = "") -> None:
        self._hints, self._suffix = hints, suffix
        self._taken = set(reserved)
        self._numbers: dict[str, int] = {}
        self._given: dict[Hashable, str] = {}

    def __call__(self, node: Node, role: str = "") -> str:
        """A node's name, or that of something that serves it in a `role`."""
        return self.get((node, role), f"{self.hint(node)} {role}")

    def hint(self, node: Node) -> str:
        return self._hints.get(node, "v")

    def get(self, key: Hashable, hint: str) -> str:
        if key not in self._given:
            name = stem = identifier(hint)
            number = self._numbers.get(stem, 1)
            while name + self._suffix in self._taken:
                name = f"{stem}_{(number := number + 1)}"
            self._numbers[stem] = number
            self._given[key] = name + self._suffix
            self._taken.add(name + self._suffix)
        return self._given[key]
