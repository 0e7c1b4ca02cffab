"""The sensitivities of the state to the weights: their layout, and the gradient that they give."""

import math
from types import ModuleType
from typing import Any

import numpy as np

from srngen.backends.base import Array, Arrays
from srngen.derive.tangent import Direction
from srngen.ir.masks import OwnNames
from srngen.ir.nodes import Source
from srngen.ir.program import Lowered
from srngen.online.fixed import fixed_indices
from srngen.online.sparsity import Pattern, pattern_of, ranks
from srngen.runtime.arrays import move


class Sensitivity:
    """Those to one weight. Each sequence is run once for each colour, with the rows of that colour seeded."""

    def __init__(self, pattern: Pattern, names: OwnNames) -> None:
        self.pattern, self.weight = pattern, pattern.weight
        name = self.weight.name
        columns = tuple(size for axis, size in enumerate(self.weight.shape) if axis not in pattern.rows)
        self.direction = Direction(names.of(name), ((name, pattern.rows),), columns)
        self.colours = int(pattern.colours.max()) + 1
        self.blocks = max(int(blocks.max()) for blocks in pattern.states.values()) + 1
        self.per_element = self.colours * math.prod(columns)
        # The elements that one sequence takes.
        self.size = self.per_element * sum(x.depth * math.prod(x.shape) for x in pattern.states)

    def working(self, batch: int) -> int:
        """The elements that `gradient` makes: the sums for a state, twice, and those sorted into blocks."""
        states = self.pattern.states.values()
        largest = max(x.size + self.blocks * int(np.bincount(x.ravel()).max()) // 2 for x in states)
        depth = max(state.depth for state in self.pattern.states)
        sums = batch * depth if self.blocks == 1 else 2 * largest + 1
        return self.per_element * (sums + 4 * self.blocks) + self.weight.size

    def seeds(self, xp: ModuleType, batch: int, dtype: np.dtype) -> Arrays:
        seeded = np.equal.outer(np.tile(np.arange(self.colours), batch), self.pattern.colours)
        return {self.direction.of(self.weight.name): move(seeded, xp, dtype)}

    def tables(self, xp: ModuleType) -> dict[str, Any]:
        """For `gradient`: where each row's sum ends up, and the elements of each state in each block."""
        pattern = self.pattern
        tables = {
            "": move(np.where(pattern.blocks < 0, -1, pattern.colours * self.blocks + pattern.blocks), xp)
        }
        for state, blocks in pattern.states.items():
            places = ranks(blocks.ravel())
            members = np.full((self.blocks, places.max() + 1), -1)
            members[blocks.ravel(), places] = np.arange(blocks.size)
            tables[state.name] = move(members, xp)
        return tables

    def gradient(
        self, xp: ModuleType, tables: Arrays, tangents: Arrays, d_state: Arrays, guard: bool = False
    ) -> tuple[Array, Array]:
        """The weight's gradient, given the cotangent of the state with these tangents, and if it is finite.

        An element of the state that the next step discards may have any sensitivity, even an infinite one.
        `guard` leaves those out, at the cost of a copy.
        """
        sums: Any = 0
        for state, blocks in self.pattern.states.items():
            cotangent = d_state[state.name].reshape(-1, blocks.size, 1)
            tangent = tangents[self.direction.of(state.name)].reshape(-1, self.per_element, blocks.size)
            if guard:
                tangent = xp.where(cotangent.transpose(0, 2, 1) == 0, 0, tangent)
            if self.blocks == 1:
                sums = sums + (tangent @ cotangent).sum(axis=0)
            else:
                weighted = xp.einsum("bqe,be->eq", tangent, cotangent[..., 0])
                sums = sums + _picked(xp, weighted, tables[state.name]).sum(axis=1).T
        finite = xp.isfinite(sums).all()
        columns, rows = self.direction.columns, self.pattern.rows
        by_row = sums.reshape(self.colours, -1, self.blocks).transpose(0, 2, 1).reshape(-1, *columns)
        return xp.moveaxis(_picked(xp, by_row, tables[""]), tuple(range(len(rows))), rows), finite


def find_sensitivities(lowered: Lowered, weights: list[Source], names: OwnNames) -> list[Sensitivity]:
    fixed = fixed_indices(lowered)
    patterns = [pattern_of(lowered, weight, fixed) for weight in weights]
    return [Sensitivity(pattern, names) for pattern in patterns if pattern and pattern.colours.max() >= 0]


def _picked(xp: ModuleType, rows: Array, places: Array) -> Array:
    """Rows by their places, where -1 stands for a row of zeros."""
    return xp.concatenate([rows, xp.zeros_like(rows[:1])])[places]
