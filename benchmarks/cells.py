"""What is measured: the cells, and the rows of sizes that each has on each device."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import equations

SPECS = Path(__file__).parent / "specs"


class Row(NamedTuple):
    """H counts the units of all the heads together."""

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


FIRST_ORDER = {
    "cpu": rows("256,1,8,16", "200,5,11,37", "256,32,16,64", "150,45,37,150", "128,64,64,256"),
    "cuda": rows(
        *("1024,1,8,16", "1024,16,32,64", "1024,16,50,100", "1024,16,128,128", "1024,16,256,256"),
        *("1024,16,512,512", "1024,16,768,768", "256,16,2048,2048"),
        *("64,16,32,64", "64,256,128,128", "64,256,1024,1024"),
    ),
}
HIGHER_ORDER = {
    "cpu": rows("256,1,8,8", "200,5,11,19", "256,32,16,32", "150,45,37,50", "128,64,64,64"),
    "cuda": rows(
        *("1024,1,8,8", "1024,16,8,8", "1024,16,8,32", "1024,16,8,50", "1024,16,8,128"),
        *("64,16,8,32", "64,256,8,128"),
    ),
}
MATRIX_STATE = {
    "cpu": rows("256,1,8,16", "200,5,11,37", "256,32,16,4x16", "150,45,37,6x25", "128,64,64,8x32")
}
# FlashRNN's own setting has no input projection, so the input is narrow and the loop is what counts.
TWELVE_HEADS = rows("1024,16,64,12x64")


def plain(row: Row) -> dict[str, int]:
    return {"X": row.X, "H": row.H}


def with_output(row: Row) -> dict[str, int]:
    return {"X": row.X, "H": row.H, "Y": min(row.X, 64)}


def with_heads(row: Row) -> dict[str, int]:
    return {"X": row.X, "N": row.heads, "D": row.H // row.heads}


@dataclass(frozen=True)
class Cell:
    spec: str | Path
    rows: dict[str, list[Row]]
    sizes: Callable[[Row], dict[str, int]]
    multiply_adds: Callable[..., int]  # in the products of one forward step of one sequence, given the sizes
    forms: dict[str, equations.Equations]  # ways to write it by hand, of which the fastest counts


def orders(cell: Callable[..., equations.Array]) -> dict[str, equations.Equations]:
    choices = equations.outer_first, equations.state_first, equations.input_first
    return {order.__name__: partial(cell, order=order) for order in choices}


CELLS = {
    "jordan": Cell(
        "jordan", FIRST_ORDER, with_output, lambda X, H, Y: H * (X + 2 * Y), {"": equations.jordan}
    ),
    "elman": Cell("elman", FIRST_ORDER, with_output, lambda X, H, Y: H * (X + H + Y), {"": equations.elman}),
    "giles": Cell("giles", HIGHER_ORDER, plain, lambda X, H: H * H * X, orders(equations.giles)),
    "pollack": Cell("pollack", HIGHER_ORDER, plain, lambda X, H: (H + 1) * H * X, orders(equations.pollack)),
    "lstm": Cell("lstm", FIRST_ORDER, plain, lambda X, H: 4 * H * (X + H), {"": equations.lstm}),
    "gru": Cell("gru", FIRST_ORDER, plain, lambda X, H: 3 * H * (X + H), {"": equations.gru}),
    "layer_norm_lstm": Cell(
        "layer_norm_lstm", FIRST_ORDER, plain, lambda X, H: 4 * H * (X + H), {"": equations.layer_norm_lstm}
    ),
    "slstm": Cell(
        "slstm",
        {**FIRST_ORDER, "cuda": FIRST_ORDER["cuda"] + TWELVE_HEADS},
        with_heads,
        lambda X, N, D: 4 * N * D * (X + D),
        {"": equations.slstm},
    ),
    "cornn": Cell("cornn", FIRST_ORDER, plain, lambda X, H: H * (X + 2 * H), {"": equations.cornn}),
    "lstm_heads": Cell(
        SPECS / "lstm_heads.py",
        {"cuda": TWELVE_HEADS},
        with_heads,
        lambda X, N, D: 4 * N * D * (X + D),
        {"": equations.lstm_heads},
    ),
    "mlstm": Cell(
        "mlstm",
        MATRIX_STATE,
        with_heads,
        lambda X, N, D: N * ((4 * D + 2) * X + 2 * D * D),
        {
            read.__name__: partial(equations.mlstm, read=read)
            for read in (equations.read_by_product, equations.read_by_sum)
        },
    ),
    "highway": Cell(
        SPECS / "highway.py",
        {"cpu": FIRST_ORDER["cpu"]},
        plain,
        lambda X, H: 2 * H * (X + 3 * H),
        {"": equations.highway},
    ),
}
