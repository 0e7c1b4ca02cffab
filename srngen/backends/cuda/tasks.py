"""A Task is one block's share of a loop's Job, together with the thread that takes each of its elements."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

from srngen.backends.cuda.device import ceil_div
from srngen.backends.cuda.jobs import Job
from srngen.backends.cuda.memory import Ref
from srngen.backends.cuda.partition import Origin, Partition, Replica
from srngen.ir.axes import Run, is_digit
from srngen.ir.nodes import Node, Shape, row_major
from srngen.schedule.access import joined


class Deal(NamedTuple):
    """Thread n takes index `n // stride % threads`, and then every `threads`-th one after it, a trip each."""

    threads: int
    stride: int

    @property
    def bits(self) -> int:
        """The bits of a thread's number that choose its index."""
        return (self.threads - 1) * self.stride


class Digit(NamedTuple):
    """`index // inner % size`, of the index along one of the Job's axes."""

    axis: int
    inner: int
    size: int
    role: str

    def spacing(self, strides: Shape) -> int:
        """How far a Ref moves with this digit. A sum's result has no stride for the axis of partial sums."""
        return strides[self.axis] * self.inner if self.axis < len(strides) else 0


# For each Deal that moves through a replica, from the lowest up: the elements that it runs over.
Ownership = tuple[tuple[Deal, tuple[Run, ...]], ...]


class Bound(NamedTuple):
    """Where the blocks' shares add up to more units than there are, the last block's end early."""

    axis: int
    each: int
    units: int


@dataclass(frozen=True)
class LocalRef(Ref):
    """A Ref into a block's replica, with the one into global memory. What is used there has no replica."""

    replica: Replica | None = None
    in_global: Ref | None = None
    symbol: "LocalRef | None" = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Task(Job):
    """Its axes are digits of the Job's, whose strides its Refs keep.

    The roles "u" and "v" are dealt to the threads. A thread runs through all of every other role by itself.
    """

    reads: dict[Node, LocalRef]  # type: ignore[assignment]
    writes: dict[Node, LocalRef]  # type: ignore[assignment]
    job: Job
    # The shape of the block's share of the Job.
    shape: Shape
    digits: tuple[Digit, ...]
    bound: Bound | None
    deals: Mapping[str, Deal] = field(default_factory=dict)
    # The roles that its totals run over.
    summed: str = "j"

    @cached_property
    def replica_reads(self) -> list[LocalRef]:
        """Its operands, with a look-up's symbol in place of the table and without a product's weight."""
        return [ref.symbol or ref for ref in self.reads.values() if ref.symbol or ref.replica]

    @cached_property
    def unreplicated(self) -> list[LocalRef]:
        """What its threads use in global memory at every step: tables, windows and fixed-point sums."""
        refs = [*self.reads.values(), *self.writes.values()]
        return [ref for ref in refs if not ref.replica and (ref.symbol or ref.pick or ref.direct)]

    def reads_of(self, origin: Origin) -> list[Node]:
        """The operands that come from replicas of one origin, or are looked up by a symbol that does."""
        return [
            node
            for node, ref in self.reads.items()
            if not ref.pick and (replica := (ref.symbol or ref).replica) and replica.origin == origin
        ]

    @cached_property
    def loops(self) -> list[str]:
        """The roles that have more than one element, in the order in which a thread nests them."""
        return sorted(
            (role for role in "wumvnij" if role in self.roles), key=lambda role: role in self.summed
        )

    def runs(self, role: str, strides: Shape) -> list[Run]:
        return _runs(self.digits, strides).get(role, [])

    def varying(self, ref: Ref) -> list[str]:
        """The loops along which a Ref moves."""
        runs = _runs(self.digits, ref.strides)
        return [role for role in self.loops if any(stride for _, stride in runs[role])]

    def trips(self, roles: Iterable[str]) -> int:
        """How many elements of these roles one thread takes."""
        return math.prod(self._trips.get(role, 1) for role in roles)

    @cached_property
    def _trips(self) -> dict[str, int]:
        return {
            x: ceil_div(self.count(x), self.deals[x].threads if x in self.deals else 1) for x in self.roles
        }

    def bits(self, roles: Iterable[str]) -> int:
        return sum(self.deals[role].bits for role in roles if role in self.deals)

    @property
    def shuffled_bits(self) -> int:
        """The bits of their numbers by which the threads that add up one total differ."""
        return self.bits(self.summed) & ~self.bits("w")

    def dealt(self, ref: Ref) -> list[str]:
        """The dealt roles along which a Ref moves, from the lowest bits of a thread's number up."""
        return sorted((x for x in self.varying(ref) if x in self.deals), key=lambda x: self.deals[x].stride)

    def ownership(self, ref: Ref) -> Ownership | None:
        """Two Refs of one Ownership reach each element from the same threads. None means irregular."""
        return (
            None
            if ref.shard_stride or ref.pick
            else _ownership(self.digits, (*self.deals.items(),), ref.strides, ref.offset)
        )

    def uneven(self, ref: LocalRef) -> list[str]:
        """The dealt roles whose trips are unevenly spaced in global memory, and so each need an address."""
        return [role for role in self.deals if len(self.runs(role, (ref.in_global or ref).strides)) > 1]

    def dense_strides(self, axes: Collection[int]) -> tuple[Shape, int]:
        """The strides and size of a new buffer for a value that varies along these axes."""
        shape = tuple(size if axis in axes else 1 for axis, size in enumerate(self.shape))
        return row_major(shape), math.prod(shape)

    def with_digits(self, digits: Iterable[Digit], **changes: object) -> "Task":
        kept = tuple(digit for digit in digits if digit.size > 1)
        sizes, roles = tuple(x.size for x in kept), "".join(x.role for x in kept)
        return replace(self, digits=kept, sizes=sizes, roles=roles, **changes)  # type: ignore[arg-type]


# The planner asks these of the same few digits and strides for thousands of tasks.
@lru_cache(maxsize=1 << 14)
def _runs(digits: tuple[Digit, ...], strides: Shape) -> dict[str, list[Run]]:
    spaced = [(x.role, x.size, x.spacing(strides)) for x in digits]
    return {
        x.role: joined((size, spacing) for role, size, spacing in spaced if role == x.role) for x in digits
    }


@lru_cache(maxsize=1 << 14)
def _ownership(
    digits: tuple[Digit, ...], deals: tuple[tuple[str, Deal], ...], strides: Shape, offset: int
) -> Ownership | None:
    runs = _runs(digits, strides)
    owned = [(deal, tuple(runs[role])) for role, deal in deals if any(stride for _, stride in runs[role])]
    everything = [run for each in runs.values() for run in each]
    regular = all(is_digit(run, everything, offset) for _, each in owned for run in each)
    return tuple(sorted(owned, key=lambda pair: pair[0].stride)) if regular else None


def block_share(job: Job, partition: Partition, shards: int) -> Task:
    """The units of a Job that one of so many blocks takes, all on one thread."""
    shape = tuple(ceil_div(size, shards) if axis == job.unit else size for axis, size in enumerate(job.sizes))

    def local(ref: Ref, replica: Replica | None) -> LocalRef:
        skipped = ref.strides[job.unit] * shape[job.unit] if job.unit and any(ref.strides) else 0
        in_block = in_global = replace(ref, shard_stride=ref.shard_stride + skipped)
        if replica and replica.sharding:
            period, run = (
                replica.sharding.stride * units
                for units in (replica.sharding.units, ceil_div(replica.sharding.units, shards))
            )
            picking = ref.pick.stride if ref.pick and isinstance(ref.pick.stride, int) else 0
            offset, picking, *strides = (
                spacing // period * run + spacing % period for spacing in (ref.offset, picking, *ref.strides)
            )
            pick = ref.pick and ref.pick._replace(stride=picking)
            in_block = Ref(ref.buffer, tuple(strides), offset, ref.shift, pick=pick)
        symbol = local(ref.symbol, partition.replica(job, ref.symbol)) if ref.symbol else None
        return LocalRef(
            ref.buffer,
            in_block.strides,
            in_block.offset,
            ref.shift,
            symbol,
            ref.symbol_stride,
            in_block.shard_stride,
            in_block.pick,
            ref.direct,
            replica,
            in_global,
        )

    replicas = {id(ref): replica for ref, replica in partition.inputs(job)}
    ragged = job.unit is not None and job.sizes[job.unit] % shards
    return Task(
        shape,
        job.roles,
        job.nodes,
        extent=job.extent,
        rows=job.rows,
        reads={node: local(ref, replicas.get(id(ref))) for node, ref in job.reads.items()},
        writes={
            node: local(ref, None if ref.direct else partition.made(ref.buffer))
            for node, ref in job.writes.items()
        },
        job=job,
        shape=shape,
        digits=(),
        bound=Bound(job.unit, shape[job.unit], job.sizes[job.unit]) if job.unit and ragged else None,
    ).with_digits(Digit(axis, 1, size, job.roles[axis]) for axis, size in enumerate(shape))
