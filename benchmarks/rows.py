"""A row of sizes, and the ways in which cells read one."""

import math
from collections.abc import Callable
from typing import NamedTuple


class Row(NamedTuple):
    """H counts the units of all the heads together. A cell without heads may read "4x16" as any two sizes."""

    T: int
    B: int
    X: int
    H: int
    heads: int = 1

    def __str__(self) -> str:
        units = f"{self.heads}x{self.H // self.heads}" if self.heads > 1 else self.H
        return f"{self.T},{self.B},{self.X},{units}"

    @classmethod
    def parse(cls, text: str) -> "Row":
        """Reads "256,32,16,64", or "256,32,16,4x16" for four heads of 16."""
        T, B, X, units = text.split(",")
        heads, size = map(int, units.split("x")) if "x" in units else (1, int(units))
        row = cls(int(T), int(B), int(X), heads * size, heads)
        if min(row) < 1:
            raise ValueError(f"The sizes in {text} must be positive.")
        return row


def rows(*texts: str) -> list[Row]:
    return [Row.parse(text) for text in texts]


def plain(row: Row) -> dict[str, int]:
    return {"X": row.X, "H": row.H}


def with_output(row: Row) -> dict[str, int]:
    return {"X": row.X, "H": row.H, "Y": min(row.X, 64)}


def with_heads(row: Row) -> dict[str, int]:
    return {"X": row.X, "N": row.heads, "D": row.H // row.heads}


def no_sizes(row: Row) -> dict[str, int]:
    return {}


def h_as(name: str) -> Callable[[Row], dict[str, int]]:
    """For a cell with one size."""
    return lambda row: {name: row.H}


def x_and(name: str) -> Callable[[Row], dict[str, int]]:
    return lambda row: {"X": row.X, name: row.H}


def with_reach(row: Row) -> dict[str, int]:
    """Reads "4000x8" as 4,000 units that each reach 8 others, or 8 steps back."""
    return {"X": row.X, "H": row.heads, "K": row.H // row.heads}


def with_nodes(row: Row) -> dict[str, int]:
    """Reads "2000x32" as 2,000 nodes of 32 units, with 8 edges each."""
    return {"X": row.X, "N": row.heads, "H": row.H // row.heads, "K": 8}


def with_pixels(row: Row) -> dict[str, int]:
    """Reads "4096x32" as an image of 64 by 64, with 32 channels."""
    height = math.isqrt(row.heads)
    return {"X": row.X, "height": height, "width": row.heads // height, "H": row.H // row.heads}


def with_vocabulary(row: Row) -> dict[str, int]:
    """X counts the scores, and the input is an embedding of size H."""
    return {"X": row.H, "H": row.H, "Y": row.X}
