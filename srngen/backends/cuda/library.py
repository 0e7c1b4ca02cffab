"""Large matrix products outside a kernel's loop go to cuBLAS, through `cupy.dot`."""

from dataclasses import dataclass
from itertools import permutations

from srngen.backends.affine import Affine, variable
from srngen.backends.cuda.jobs import Job
from srngen.backends.cuda.launch import Launch, array_of
from srngen.backends.cuda.memory import Arena, B, DeviceBuffer, Ref
from srngen.ir.nodes import CONSTANT, STEP

# Up to this many weights, a launch of its own costs more than the library's better kernel saves.
_LARGEST_FUSED = 1 << 16


@dataclass(frozen=True)
class _Matrix:
    """`height` lines of `width` neighbours, `pitch` apart, in each row of a buffer."""

    ref: Ref
    height: int
    width: int
    pitch: int
    transposed: bool

    def text(self, arenas: dict[str, Arena], rows: Affine | int, step: Affine | int) -> str:
        """A view, in Python, of so many rows of the buffer from this step on."""
        ref, buffer = self.ref, self.ref.buffer
        start = 0 if buffer.is_callers else arenas[buffer.collection].starts[buffer]
        skipped = (step + ref.shift) * B if buffer.variability == STEP else 0
        left = ref.offset % self.pitch
        start += skipped * buffer.size + ref.offset - left
        height = self.height if buffer.variability == CONSTANT else rows * self.height
        columns = f"[:, {left}:{left + self.width}]" * (self.width < self.pitch)
        return f"matrix({array_of(buffer)}, {start}, {height}, {self.pitch}){columns}{'.T' * self.transposed}"


class LibraryCall(Launch):
    kind = "library"

    def __init__(self, job: Job, matrices: list[_Matrix], note: str, stepwise: bool) -> None:
        super().__init__("cuBLAS")
        self.job, self.matrices, self.note, self.stepwise = job, matrices, note, stepwise

    @staticmethod
    def of(job: Job, note: str, stepwise: bool) -> "LibraryCall | None":
        """None unless the job is a large product whose operands and result are all plain matrices."""
        if not job.is_product or job.count("g") > 1:
            return None
        node, (left, right), (result,) = job.nodes[0], job.reads.values(), job.writes.values()
        reused = job.count("mn" if node.accumulates else "nk")
        if reused <= _LARGEST_FUSED or not (node.accumulates or right.buffer.variability == CONSTANT):
            return None
        # The rows lengthen the axis that is summed, or else the left operand's own.
        stacked = "k" if node.accumulates else "m"
        found = [
            _matrix(job, ref, roles, stacked) for ref, roles in [(left, "mk"), (right, "kn"), (result, "mn")]
        ]
        matrices = [each for each in found if each]
        return LibraryCall(job, matrices, note, stepwise) if len(matrices) == len(found) else None

    def accesses(self) -> list[tuple[DeviceBuffer, bool]]:
        return self.job.accesses

    def operands(self, arenas: dict[str, Arena]) -> list[str]:
        """The left and right operands and the result, in Python."""
        rows, step = (B, variable("t")) if self.stepwise else (self.job.rows, 0)
        return [matrix.text(arenas, rows, step) for matrix in self.matrices]


def _matrix(job: Job, ref: Ref, roles: str, stacked: str) -> _Matrix | None:
    varies = ref.buffer.variability != CONSTANT
    for outer, inner in permutations(roles):
        lines, columns = job.runs(outer, ref.strides), job.runs(inner, ref.strides)
        height, pitch = lines[0] if lines else (1, ref.buffer.size)
        width, stride = columns[0] if columns else (1, 1)
        even = len(lines) <= 1 and len(columns) <= 1 and stride == 1 and pitch >= width and not ref.symbol
        inside = even and ref.buffer.size % pitch == 0 and ref.offset % pitch + width <= pitch
        if inside and (not varies or (outer == stacked and height * pitch == ref.buffer.size)):
            return _Matrix(ref, height, width, pitch, transposed=outer != roles[0])
    return None
