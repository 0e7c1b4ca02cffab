"""How a team of lanes shares a weight that stays on the chip. `Weights` in the templates follows it."""

from dataclasses import dataclass
from functools import lru_cache

from srngen.backends.cuda.costs import LOAD, SHUFFLE, Cost
from srngen.backends.cuda.device import WARP, ceil_div, powers_of_two
from srngen.backends.cuda.tasks import Task

# A thread keeps at most about this many sums at once.
SUMS = 16


@dataclass(frozen=True)
class Tiling:
    """A team of `lanes` threads has `height` rows. Each lane takes `run` neighbours of each row in a turn."""

    height: int
    lanes: int
    run: int
    turns: int
    # Into how many sets of rows the team's lanes fall once the sums are complete.
    owners: int

    @property
    def runs(self) -> int:
        return self.height * self.turns

    @property
    def widest(self) -> int:
        """The most sequences that are multiplied at once."""
        return powers_of_two(1, min(max(SUMS // self.height, 1), 8))[-1]

    def cost(self, sequences: int, overflow: int = 0) -> Cost:
        """The cost for the sequences of one team, with `overflow` runs in shared memory."""
        width, levels = min(sequences, self.widest), self.lanes.bit_length() - 1
        halvings = (self.owners * width).bit_length() - 1
        shuffles = sum(width * self.height >> min(level + 1, halvings) for level in range(levels))
        instructions = width * self.turns * (self.height * self.run + 2) + 2 * overflow + 3 * shuffles
        # A wide load takes half the wavefronts where neighbouring threads read the same address, as those of
        # two teams do.
        reads = width * self.turns * (self.run if self.lanes == WARP else ceil_div(self.run, 2))
        once = (LOAD + SHUFFLE * levels, instructions, reads + overflow * self.run + shuffles)
        return Cost(*(ceil_div(sequences, width) * each for each in once))


def tiling_of(task: Task, threads: int, sequence_lanes: int, vector: int, room: int) -> Tiling:
    """A product's best tiling. `vector` elements fill 16 bytes, and registers have `room` for weights."""
    ref = next(iter(task.reads.values()))
    starts = [
        ref.offset,
        ref.shard_stride,
        *(spacing for role in "um" for _, spacing in task.runs(role, ref.strides)),
    ]
    dense = [spacing for _, spacing in task.runs("k", ref.strides)] == [1]
    run = vector if dense and not any(start % vector for start in starts) else 1
    # All of a team multiplies the same vector, so "u" is the same throughout it.
    team = min(WARP, task.deals["u"].stride if "u" in task.deals else threads)
    rows, stride = task.deals.get("v", (1, team))
    shape = (task.trips("vn"), task.count("k"), stride, min(team, rows * stride))
    return _best_tiling(*shape, run, threads // WARP, sequence_lanes, room)


@lru_cache(maxsize=4096)
def _best_tiling(
    rows: int, depth: int, stride: int, team: int, run: int, warps: int, sequence_lanes: int, room: int
) -> Tiling:
    """Lanes that are `stride` apart own different rows. A wider team reads less, and shuffles more."""
    options = [
        Tiling(
            rows * max(lanes // stride, 1),
            lanes,
            each,
            ceil_div(depth, lanes * each),
            max(lanes // stride, 1),
        )
        for lanes in powers_of_two(1, team)
        for each in powers_of_two(1, run)
    ]

    def cost(tiling: Tiling) -> tuple[float, int]:
        overflow = max(0, tiling.runs - room // tiling.run)
        # The same tiling serves groups of one sequence and of several, and padding takes scarce room.
        several = ceil_div(4 * min(tiling.lanes, sequence_lanes), sequence_lanes)
        one, four = (tiling.cost(count, overflow).cycles(warps) for count in (1, several))
        return one + four / 8 + tiling.runs * tiling.run / 2, -tiling.run

    return min(options, key=cost)
