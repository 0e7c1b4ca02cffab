"""One row's data, and the shape of a contestant that computes it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import srngen
from benchmarks.cells import CELLS, Cell
from benchmarks.rows import Row

MODES = ("inference", "training")


class Problem:
    """A cell at one size, with the weights, input and cotangent that every contestant gets."""

    def __init__(self, name: str, row: Row, mode: str, device: str) -> None:
        self.name, self.row, self.device, self.training = name, row, device, mode == "training"
        self.cell: Cell = CELLS[name]
        self.sizes = self.cell.sizes(row)
        net = srngen.compile(self.cell.spec, sizes=self.sizes, backend="numpy")
        self.input = self.cell.input or next(iter(net.spec.inputs))
        self.output, *self.other_outputs = (output.name for output in net.spec.outputs)
        # What has a gradient, besides the input.
        self.trainable = [
            *(name for name, param in net.spec.params.items() if param.trainable),
            *net.spec.statics,
        ]
        rng = np.random.default_rng(0)
        leading = dict.fromkeys(net.spec.inputs, (row.T, row.B)) | dict.fromkeys(net.spec.statics, (row.B,))
        given = {
            name: rng.standard_normal((*axes, *net.shapes[name]), np.float32)
            for name, axes in leading.items()
        }
        self.cotangent = rng.standard_normal((row.T, row.B, *net.shapes[self.output]), np.float32)
        given |= net.init(seed=0)
        given |= {name: value.astype(np.float32) for name, value in self.cell.draw(rng, net, given).items()}
        self.x = given.pop(self.input)
        self.params = {name: given.pop(name) for name in net.spec.params}
        self.other_inputs = given

    @property
    def operations(self) -> int:
        """Floating-point operations in matrix products. A gradient adds two products for each."""
        forward = 2 * self.cell.multiply_adds(**self.sizes) * self.row.T * self.row.B
        return 3 * forward if self.training else forward


@dataclass(frozen=True)
class Contestant:
    """`run` returns when the work is done, with "output" and, in training, the gradients by name.

    The input's gradient is called "input". Further outputs have no cotangent, and go by their names.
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
    shortcut: str = ""
