"""The thread assignment: which thread of a block takes each element of a loop's tasks.

A value can stay in a register only if the thread that makes it is the one that uses it. So one task, the
seed, deals its elements to the threads as cards are dealt. Every task that shares a value with the seed then
deals the same elements to the same threads, and so do the neighbours of those tasks in turn. All the gates of
one unit thus end up in one thread. A task that this does not reach, or that it would overload, becomes the
seed of another round. Several first seeds are tried, and the planner compares the results.

A task may have fewer elements than there are threads. The spare threads then repeat the same work, which is
cheaper than waiting for one of them: every thread computes a scalar for itself. In a product they share the
summed axis instead. The lowest bits of a thread's number, up to `sequence_lanes`, are never dealt, because
they tell the sequences of a group apart.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from srngen.backends.cuda.costs import task_cost
from srngen.backends.cuda.device import WARP, ceil_div, next_power_of_two, powers_of_two
from srngen.backends.cuda.elements import Spelling
from srngen.backends.cuda.partition import Origin, Replica
from srngen.backends.cuda.tasks import Deal, Digit, LocalRef, Ownership, Task
from srngen.ir.nodes import Node

# So many tasks are tried as the first seed, each in its cheapest few ways.
_SEEDS, _WAYS = 3, 2
# A task follows a neighbour if a thread then has at most this many elements, or twice its fair share.
_FEW = 4
# The most rows of a product that a thread takes by choice.
_ROWS = 16
# Reading this many partial sums from shared memory is quicker than the shuffles that would add them up.
_PARTIAL_SUMS = 16

_Users = dict[Replica | None, list[tuple[Task, LocalRef]]]


class Block(NamedTuple):
    """A block's size, and how many neighbouring threads take different sequences of a group."""

    threads: int
    sequence_lanes: int

    @property
    def places(self) -> int:
        """The threads that one sequence's elements can be dealt to."""
        return self.threads // self.sequence_lanes


def assignments(tasks: list[Task], block: Block, spelling: Spelling) -> Iterator[list[Task]]:
    """The tasks, dealt to the threads, once for each first seed."""
    ways = {task: _ways(task, block) for task in tasks}
    if not all(ways.values()):
        return
    # A product's rows often stack several gates, so it is better that it follows a map than leads it.
    order = sorted(tasks, key=lambda task: (task.is_product, -task.count("gmnij")))
    first_of_kind: dict[tuple, Task] = {}
    for task in order:
        first_of_kind.setdefault((task.sizes, task.roles), task)
    leaders = list(first_of_kind.values())
    seeds = [*leaders[:_SEEDS], *[task for task in leaders[_SEEDS:] if task.is_product][:1]]
    users: _Users = defaultdict(list)
    for task in tasks:
        for ref in _made(task):
            users[ref.replica].append((task, ref))
    seen = []
    for first in ((seed, way) for seed in seeds for way in ways[seed][: None if seed.is_product else _WAYS]):
        dealt: dict[Task, Task] = {}
        for task, own in [first, *((task, ways[task][0]) for task in order)]:
            if task not in dealt:
                _spread(task, own, users, dealt, block)
        if (key := [(dealt[task].digits, dealt[task].deals) for task in tasks]) not in seen:
            seen.append(key)
            yield [half for task in tasks for half in _across_warps(dealt[task], spelling)]


def _ways(task: Task, block: Block) -> list[Task]:
    """The ways in which a task may deal its elements by itself, the cheapest first."""

    def max_threads(role: str, taken: int = 1) -> int:
        return min(next_power_of_two(task.count(role)), block.places // taken)

    if task.is_product:
        # A thread holds rows of one matrix only.
        matrices = next_power_of_two(task.count("g"))
        if matrices > block.places:
            return []
        rows = max_threads("n", matrices)
        role, teams = ("g", matrices) if matrices > 1 else ("m", max_threads("m", rows))
        stride = block.threads // teams
        # With fewer teams of more lanes, the rows may divide more evenly, which saves registers.
        padded = {x: x * ceil_div(task.count("n"), x) for x in powers_of_two(max(stride // WARP, 1), rows)}
        evener = [x for x in padded if x < rows and padded[x] < padded[2 * x] and padded[x] <= _ROWS * x]
        return [
            _dealing(task, u=(role, Deal(teams, stride)), v=("n", Deal(count, stride // count)))
            for count in [rows, *reversed(evener)]
        ]
    if not task.totals:
        return [_dealing(task, v=("i", Deal(max_threads("i"), block.threads // max_threads("i"))))]
    inner, outer = ("j", "i") if task.sums_neighbours else ("i", "j")
    low = block.sequence_lanes
    ways = [
        _dealing(task, u=(outer, Deal(across, low * along)), v=(inner, Deal(along, low)))
        for along in (powers_of_two(1, max_threads("j")) if inner == "j" else [max_threads("i")])
        for across in (
            powers_of_two(1, max_threads("j", along)) if inner == "i" else [max_threads("i", along)]
        )
    ]
    return sorted(ways, key=lambda way: task_cost(way).cycles(block.threads // WARP))


def _dealing(task: Task, **deals: tuple[str, Deal]) -> Task:
    """Deal all the axes of some roles, under new names."""
    names = {role: name for name, (role, deal) in deals.items() if deal.threads > 1}
    return task.with_digits(
        (digit._replace(role=names.get(digit.role, digit.role)) for digit in task.digits),
        deals={name: deals[name][1] for name in names.values()},
        summed="j" + names.get("j", ""),
    )


def _spread(seed: Task, way: Task, users: _Users, dealt: dict[Task, Task], block: Block) -> None:
    """Deal a task in this way, and likewise all that it reaches through the values that the block makes."""
    dealt[seed], waiting = way, [way]
    for leader in waiting:
        owned = [(ref.replica, ownership) for ref in _made(leader) if (ownership := leader.ownership(ref))]
        # A value that both Deals move through says the most about a neighbour.
        for replica, ownership in sorted(owned, key=lambda pair: -len(pair[1])):
            for task, ref in users[replica]:
                follower = None if task in dealt else _following(task, ref, ownership)
                fair = task.count("gmnij") / block.places
                if follower and follower.trips(follower.loops) <= max(_FEW, 2 * fair):
                    dealt[task] = follower
                    waiting.append(follower)


def _made(task: Task) -> list[LocalRef]:
    """A task's Refs that could be to registers. All threads read a product's input, so that never is."""
    refs = [*([] if task.is_product else task.replica_reads), *task.writes.values()]
    return [ref for ref in refs if ref.replica and ref.replica.origin == Origin.MADE]


def _following(task: Task, ref: LocalRef, ownership: Ownership) -> Task | None:
    """The task dealt so that one of its Refs has this Ownership, if it can be.

    If a neighbour deals 64 elements of stride 1, and this task writes 256, its one axis is split into 4 x 64.
    The digits that cover a Deal's runs are marked "*" as they are found. They must all have had one role, so
    that the Deal is either kept or summed.
    """
    digits, deals, summed = list(task.digits), dict[str, Deal](), "j"
    for deal, runs in ownership:
        roles = set()
        for size, stride in runs:
            while size > 1:
                if not (found := _split_off(digits, ref, size, stride)):
                    return None
                roles.add(found.role)
                size, stride = size // found.size, stride * found.size
        role, *mixed = roles
        name = "u" if role in "gm" or "v" in deals else "v"
        if mixed or name in deals or role == "k" or (task.is_product and name == "u" and role == "n"):
            return None
        digits = [digit._replace(role=name) if digit.role == "*" else digit for digit in digits]
        deals[name], summed = deal, summed + name * (role == "j")
    follower = task.with_digits(digits, deals=deals, summed=summed)
    one_matrix = task.count("g") == 1 or (follower.count("g"), follower.trips("u")) == (1, 1)
    return follower if one_matrix and follower.ownership(ref) == ownership else None


def _split_off(digits: list[Digit], ref: LocalRef, size: int, stride: int) -> Digit | None:
    """Give the role "*" to a digit that covers the start of a run. It is returned with its former role."""
    for position, digit in enumerate(digits):
        spacing = digit.spacing(ref.strides)
        if digit.role in "*uv" or not spacing or stride % spacing or digit.size % (low := stride // spacing):
            continue
        taken = min(size, digit.size // low)
        if taken > 1 and size % taken == 0 and digit.size % (low * taken) == 0:
            middle = digit._replace(inner=digit.inner * low, size=taken)
            outer = digit._replace(inner=middle.inner * taken, size=digit.size // (low * taken))
            digits[position : position + 1] = [outer, middle._replace(role="*"), digit._replace(size=low)]
            return middle
    return None


def _across_warps(task: Task, spelling: Spelling) -> list[Task]:
    """A sum across warps is two tasks: teams "w" write their own totals, and all threads add those up."""
    if task.shuffled_bits < WARP:
        return [task]
    kept = [digit for digit in task.digits if digit.role not in task.summed]
    each = len(task.totals) * task.trips({digit.role for digit in kept})
    bits = task.shuffled_bits
    high = 1 << bits.bit_length()
    stride = max(bits & -bits, min(WARP, high // next_power_of_two(max(_PARTIAL_SUMS // each, 1))))
    teams = Digit(len(task.shape), 1, high // stride, "w")

    axes = {digit.axis for digit in kept}
    strides, size = task.dense_strides(axes)
    own: dict[Node, LocalRef] = {}
    for node in task.totals:
        buffer = spelling.partial_sums(node, "warp", teams.size * size)
        own[node] = LocalRef(buffer, (*strides, size), replica=Replica(buffer, Origin.MADE))
    second = spelling.second_half(task, own).with_digits(
        [*kept, teams._replace(role="j")],
        shape=(*task.shape, teams.size),
        deals={role: deal for role, deal in task.deals.items() if role not in task.summed},
        summed="j",
        bound=task.bound if task.bound and task.job.roles[task.bound.axis] != "j" else None,
    )
    deals = {**task.deals, "w": Deal(teams.size, stride)}
    return [task.with_digits([*task.digits, teams], deals=deals, writes=task.writes | own), second]
