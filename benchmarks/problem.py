"""One row's data, and the shape of a contestant that computes it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import srngen
from benchmarks.cells import CELLS, Cell, Row

MODES = ("inference", "training")


class Problem:
    """A cell at one size, with the weights, input and cotangent that every contestant gets."""

    def __init__(self, name: str, row: Row, mode: str, device: str) -> None:
        self.name, self.row, self.device, self.training = name, row, device, mode == "training"
        self.cell: Cell = CELLS[name]
        self.sizes = self.cell.sizes(row)
        net = srngen.compile(self.cell.spec, sizes=self.sizes, backend="numpy")
        (self.input,) = net.spec.inputs
        (output,) = net.spec.outputs
        self.output = output.name
        self.params = net.init(seed=0)
        self.trainable = [name for name, param in net.spec.params.items() if param.trainable]
        rng = np.random.default_rng(0)
        self.x = rng.standard_normal((row.T, row.B, row.X), np.float32)
        self.cotangent = rng.standard_normal((row.T, row.B, *net.shapes[self.output]), np.float32)

    @property
    def operations(self) -> int:
        """Floating-point operations in matrix products. A gradient adds two products for each."""
        forward = 2 * self.cell.multiply_adds(**self.sizes) * self.row.T * self.row.B
        return 3 * forward if self.training else forward


@dataclass(frozen=True)
class Contestant:
    """`run` returns when the work is done, with "output" and, in training, the gradients by name.

    The input's gradient is called "input".
    """

    run: Callable[[], dict[str, Any]]
    to_numpy: Callable[[Any], np.ndarray] = np.asarray
    planned_bytes: int | None = None  # from a library that knows its own peak


@dataclass(frozen=True)
class Entry:
    """A way to build a contestant. One in TF32 is shown, but does not count in the ratio."""

    peer: str
    variant: str
    build: Callable[[Problem], Contestant]
    tf32: bool = False
