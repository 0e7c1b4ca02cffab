"""The sides of each function that has more than one, and where each side is taken."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import sympy

from srngen.scalars import Surrogate
from srngen.verify.elementwise import operands_of

Values = list[np.ndarray]


@dataclass(frozen=True)
class Branch:
    # With a {} for the operand at `subject`.
    text: str
    # The elements that take it, from the values of the operands.
    taken: Callable[[Values], np.ndarray]
    subject: int = 0
    # The operand that it passes on, if there is one.
    chosen: int | None = None
    # Only an exact equality takes it.
    tie: bool = False


SIGNS = (
    Branch("where {} is positive", lambda values: values[0] > 0),
    Branch("where {} is negative", lambda values: values[0] < 0),
    Branch("where {} is exactly 0", lambda values: values[0] == 0, tie=True),
)


def branches_of(expr: sympy.Basic) -> list[Branch]:
    count = len(operands_of(expr))
    match expr:
        case sympy.Piecewise():
            texts = ["where {}"] * (count // 2 - 1) + ["where no condition holds"]
            return [Branch(text, partial(_is_first, n), 2 * n + 1, 2 * n) for n, text in enumerate(texts)]
        case sympy.Max() | sympy.Min():
            sign, word = (1, "largest") if isinstance(expr, sympy.Max) else (-1, "smallest")
            wins = [Branch(f"where {{}} is the {word}", partial(_wins, sign, n), n, n) for n in range(count)]
            tie = Branch(
                f"where two tie as the {word}", lambda x: _leaders(sign, x).sum(axis=0) > 1, tie=True
            )
            return [*wins, tie]
        case sympy.Abs() | sympy.sign() | sympy.Heaviside():
            return list(SIGNS)
        case sympy.Mod() | sympy.frac():
            return [
                Branch("where {} is in the first period", lambda values: _period(*values) == 0),
                Branch("where {} wraps around", lambda values: abs(_period(*values)) > 0),
            ]
        case sympy.sinc():
            return [Branch("where {} is not 0", lambda values: values[0] != 0), SIGNS[2]]
        case sympy.floor() | sympy.ceiling():
            return [Branch("in its slope", _everywhere)]
        case Surrogate():
            return [Branch("in its slope", _everywhere, chosen=1)]
    return []


def _is_first(piece: int, values: Values) -> np.ndarray:
    return np.argmax(np.broadcast_arrays(*values[1::2]), axis=0) == piece


def _leaders(sign: int, values: Values) -> np.ndarray:
    signed = sign * np.array(np.broadcast_arrays(*values))
    return signed == signed.max(axis=0)


def _wins(sign: int, position: int, values: Values) -> np.ndarray:
    leaders = _leaders(sign, values)
    return leaders[position] & (leaders.sum(axis=0) == 1)


def _period(dividend: np.ndarray, divisor: np.ndarray | int = 1) -> np.ndarray:
    return np.floor(dividend / divisor)


def _everywhere(values: Values) -> np.ndarray:
    return np.ones((), bool)
