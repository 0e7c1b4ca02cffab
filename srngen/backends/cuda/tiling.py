"""How a block's threads share a weight that stays on the chip. `Weights` in the templates follows it."""

from dataclasses import dataclass
from functools import lru_cache

from srngen.backends.cuda.device import WARP, ceil_div, powers_of_two

# A thread keeps at most about this many sums at once.
SUMS = 16
SHUFFLE_CYCLES = 25


@dataclass(frozen=True)
class Tiling:
    """A team of `lanes` threads has `height` rows. Each lane takes `run` neighbours of each row in a turn."""

    warps: int
    height: int
    lanes: int
    run: int
    turns: int

    @property
    def runs(self) -> int:
        return self.height * self.turns

    @property
    def widest(self) -> int:
        """The most vectors that are multiplied at once."""
        return powers_of_two(1, min(max(SUMS // self.height, 1), 8))[-1]

    def cycles(self, vectors: int, overflow: int = 0, blocks: int = 1) -> float:
        """With `overflow` runs in shared memory, and so many blocks on the processor."""
        width, levels = min(vectors, self.widest), self.lanes.bit_length() - 1
        shuffles = sum(ceil_div(width * self.height, 2 << level) for level in range(levels))
        instructions = width * self.turns * (self.height * self.run + 1) + overflow + 4 * shuffles
        # Shared memory gives a warp 128 bytes a cycle, and somewhat more if its lanes read the same ones.
        reads = width * self.turns * (self.run if self.lanes > 8 else ceil_div(self.run, 2))
        traffic = self.warps * (reads + overflow * self.run + shuffles)
        chain = 4 * self.turns * self.run
        # Arithmetic and reads overlap, though never fully.
        loads = sorted([instructions * ceil_div(self.warps * blocks, 4), traffic * blocks, chain])
        busy = loads[-1] + loads[-2] / 5
        return ceil_div(vectors, width) * (busy + SHUFFLE_CYCLES * levels)


@lru_cache(maxsize=4096)
def best_tiling(shape: tuple[int, ...], run: int, threads: int, room: int) -> Tiling | None:
    """For a product whose input can be read `run` neighbours at a time, and `room` weights in registers."""
    groups, vectors, rows, depth = shape
    options = []
    for lanes in powers_of_two(1, min(WARP, threads // groups)):
        height = ceil_div(rows, threads // groups // lanes)
        warps = ceil_div(groups * ceil_div(rows, height) * lanes, WARP)
        for each in {run, 1}:
            options.append(Tiling(warps, height, lanes, each, ceil_div(depth, lanes * each)))

    def cost(tiling: Tiling) -> tuple[float, int]:
        overflow = max(0, tiling.runs - room // tiling.run)
        # The same tiling serves groups of one sequence and of several, and padding takes scarce room.
        cycles = 4 * tiling.cycles(vectors, overflow) + tiling.cycles(4 * vectors, overflow) / 2
        return cycles + 4 * tiling.runs * tiling.run, -tiling.run

    return min(options, key=cost, default=None)
