"""Fusion of the jobs outside a loop kernel into as few launches as their dependences allow.

A job goes one level past the latest job that it needs, and each level is one launch. But if it needs only the
same rows of the jobs on that latest level, and all of them are small, it joins them in a chain instead. A
block takes its own rows through a whole chain, so a block barrier does what a new launch would.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from srngen.backends.cuda.jobs import Job
from srngen.backends.cuda.memory import DeviceBuffer, Ref

# The side of a tile of a matrix product.
TILE = 64
# The most elements, and multiply-adds, of one job that a block takes on alone. More would outlast a launch.
_ELEMENTS, _MULTIPLY_ADDS = 8192, 1 << 20


@dataclass(eq=False)
class FusionGroup:
    """One job, which all blocks share; or a chain of jobs, in which each block keeps to rows of its own."""

    level: int
    jobs: list[Job] = field(default_factory=list)

    @property
    def rows_per_block(self) -> int:
        """In a chain, enough rows to fill a product's tiles, or else to give each thread a few elements."""
        if self.jobs[0].rows == 1:
            return 1
        tiled = [TILE // job.count("m") for job in self.jobs if job.is_product]
        return max(1, *(tiled or [512 // max(job.count("ij") for job in self.jobs)]))

    @property
    def can_be_chain(self) -> bool:
        rows, first = self.rows_per_block, self.jobs[0]
        return all(
            (job.rows, job.extent) == (first.rows, first.extent)
            and not job.mixes_rows
            and rows * job.count("ijgmn") <= _ELEMENTS
            and rows * job.count("ijgmnk") <= _MULTIPLY_ADDS
            for job in self.jobs
        )


def in_levels(jobs: list[Job]) -> list[list[FusionGroup]]:
    """The fusion groups of one level do not depend on one another, and so can share a launch."""
    writers: dict[DeviceBuffer, list[tuple[Job, Ref]]] = defaultdict(list)
    fusion_of: dict[Job, FusionGroup] = {}
    for job in jobs:
        needs = [(ref, *writer) for ref in job.needs for writer in writers[ref.buffer]]
        level = max((fusion_of[writer].level for _, writer, _ in needs), default=-1)
        latest = {fusion_of[writer] for _, writer, _ in needs if fusion_of[writer].level == level}
        chain = FusionGroup(level, [*(other for other, each in fusion_of.items() if each in latest), job])
        same_rows = all(read.shift == written.shift for read, x, written in needs if fusion_of[x] in latest)
        if latest and same_rows and chain.can_be_chain:
            fusion_of |= dict.fromkeys(chain.jobs, chain)
        else:
            fusion_of[job] = FusionGroup(level + 1, [job])
        for ref in job.writes.values():
            writers[ref.buffer].append((job, ref))
    levels: dict[int, list[FusionGroup]] = defaultdict(list)
    for fusion in dict.fromkeys(fusion_of.values()):
        levels[fusion.level].append(fusion)
    return [levels[level] for level in sorted(levels)]
