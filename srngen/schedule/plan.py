"""The Plan: what runs once a call, once a sequence, for all steps at once, and step by step.

Only a node on a cycle through a delay has to run step by step. Each node gets a level: the earliest at which
all its operands are ready. Even levels run over all steps at once, and odd levels are loops, so a node on a
cycle rounds its level up to an odd one, and a product that no cycle needs rounds up to an even one. A delay
needs its feed, and all the nodes of a cycle get one level. Then a map moves down to its first reader, if that
saves storing it. The nodes of one level are a section.
A nest counts as one cycle, and has a section of its own at the end of its level.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from srngen.ir.nodes import (
    CONSTANT,
    SEQUENCE,
    STEP,
    Concat,
    Contract,
    Copy,
    Delay,
    Deposit,
    Gather,
    Lookup,
    Map,
    Node,
    Reduce,
    Scatter,
    Source,
    Variability,
    View,
)
from srngen.ir.program import Program, ancestors
from srngen.schedule.rows import better_after_loops
from srngen.schedule.tiles import Nest, components_with

# A level orders the sections. From 0 on, even levels run over all steps at once and odd ones are loops.
_SETUP, _START, _FINISH, _WRAP_UP = -2, -1, 1_000_000, 1_000_001
_PHASES = {_SETUP: "setup", _START: "start", _FINISH: "finish", _WRAP_UP: "wrap_up"}
_ONCE = {
    "setup": "once a call",
    "start": "once a sequence",
    "finish": "at a sequence's end",
    "wrap_up": "at the call's end",
}


@dataclass(frozen=True)
class Section:
    """Nodes that run together over the leading axes of `extent`: at once, or in a loop over the steps."""

    extent: Variability
    loop: bool
    nodes: list[Node]
    # "setup", "start", "steps", "finish" or "wrap_up".
    phase: str = "steps"
    # The sections of a nest run one after the other on each tile, for one sequence at a time.
    nest: Nest | None = None
    # Whether it is the loop that computes a state again from its checkpoint, in the direction of time.
    replays: bool = False


@dataclass(frozen=True)
class Plan:
    """Sections in order: once a call, once a sequence, the sections over the steps, then the first two again.

    Sources, delays and views are in no section: they are read where they are.
    """

    program: Program
    sections: list[Section]

    @cached_property
    def section_of(self) -> dict[Node, Section]:
        return {node: section for section in self.sections for node in section.nodes}

    @cached_property
    def readers(self) -> dict[Node, list[Node]]:
        """The computed nodes that read each node, directly or through views."""
        return _readers(self.program)

    def when(self, section: Section) -> str:
        """When a section runs, in words."""
        if section.phase in _ONCE:
            return _ONCE[section.phase]
        if section.replays:
            return "again, from a checkpoint"
        loops = sum(each.loop and not each.replays for each in self.sections)
        if not loops:
            return "all steps at once"
        begun = sum(
            each.loop and not each.replays for each in self.sections[: self.sections.index(section) + 1]
        )
        where = "in" if section.loop else "after" if begun else "before"
        return f"{where} the loop" if loops == 1 else f"{where} loop {begun or 1}"

    def is_local(self, node: Node, in_place: bool = True) -> bool:
        """Whether it is made and used up within one step of one loop.

        With `in_place`, the parts of a Concat are computed straight into it, so they must be made there too.
        """
        section = self.section_of[node]
        parts = node.operands if in_place and isinstance(node, Concat) else ()
        inside = all(self.section_of[other] is section for other in (*self.readers[node], *parts))
        return section.loop and inside and node not in self.program.roots


def reads(node: Node) -> Iterator[Node]:
    """A node's operands, with each view replaced by what it is a view of."""
    for operand in node.operands:
        yield from reads(operand) if isinstance(operand, View) else [operand]


def _is_computed(node: Node) -> bool:
    return not isinstance(node, Source | Delay | View)


def _readers(program: Program) -> dict[Node, list[Node]]:
    readers: dict[Node, list[Node]] = defaultdict(list)
    for node in filter(_is_computed, program.nodes):
        for operand in dict.fromkeys(reads(node)):
            readers[operand].append(node)
    return readers


def make_plan(
    program: Program,
    fused: bool,
    chunked: bool = False,
    nests: Sequence[Nest] = (),
    late: Collection[Node] = (),
) -> Plan:
    """A backend that fuses maps wants them beside what they feed; one that calls a library, out of the loop.

    A `chunked` one adds up plain sums over the steps where their terms are made. The `late` nodes, like those
    of a nest, can be read only after the loop that computes them.
    """
    nest_of = {node: nest for nest in nests for node in nest.nodes}
    levels = _earliest_levels(program, fused, chunked, nest_of, {*nest_of, *late})
    readers = _readers(program)
    for node in reversed(program.nodes):
        if isinstance(node, Map | Copy | Gather) and node.variability == STEP and node not in program.cycles:
            sources = [x for x in set(reads(node)) if x.variability == STEP or not isinstance(node, Gather)]
            expands = node.size > sum(x.size for x in sources)
            elementwise = all(isinstance(user, Map | Copy | Reduce | Scatter) for user in program.users[node])
            fusable = fused and elementwise and levels[node] % 2 == 0
            movable = node not in program.feeds.values() and node not in nest_of
            if readers[node] and movable and (expands or fusable):
                levels[node] = max(levels[node], min(levels[x] - (x in nest_of) for x in readers[node]))

    by_level: dict[int, list[Node]] = defaultdict(list)
    for node in filter(_is_computed, program.nodes):
        if node not in nest_of:
            by_level[levels[node]].append(node)
    sections = [
        Section(nodes[0].extent, 0 < level < _FINISH and level % 2 == 1, nodes, _PHASES.get(level, "steps"))
        for level, nodes in by_level.items()
    ]
    sections += [section for nest in nests for section in _sections_of(program, nest)]
    return Plan(program, sorted(sections, key=lambda section: levels[section.nodes[0]]))


def _sections_of(program: Program, nest: Nest) -> list[Section]:
    replayed = set(ancestors(program.feeds[x] for x in program.checkpoints if program.reverse))
    computed = list(filter(_is_computed, nest.nodes))
    sections = [
        Section(STEP, True, [x for x in computed if (x in replayed) == replays], nest=nest, replays=replays)
        for replays in (True, False)
    ]
    return [section for section in sections if section.nodes]


def _earliest_levels(
    program: Program, fused: bool, chunked: bool, nest_of: dict[Node, Nest], late: set[Node]
) -> dict[Node, int]:
    levels: dict[Node, int] = {}
    summed: set[Node] = set()
    after_loops = better_after_loops(program) if chunked else set()
    for component in components_with(program, [x.nodes for x in dict.fromkeys(nest_of.values())]):
        needed = [x for node in component for x in program.needs(node) if x.variability == STEP]
        ready = (levels[x] + (x in late and levels[x] % 2) for x in needed if x in levels)
        node, level = component[0], max([0, *ready])
        summed.update(x for x in component if x.accumulates or not summed.isdisjoint(x.operands))
        if node in nest_of:
            level |= 1
        elif node.extent == CONSTANT:
            level = _WRAP_UP if node in summed else _SETUP
        elif node.extent == SEQUENCE:
            level = _FINISH if node in summed else _START
        elif node in after_loops:
            # A history has to be whole before it is read.
            level += level % 2 or 2 * isinstance(node, Delay)
        elif node in program.cycles or isinstance(node, Delay | Deposit):
            level |= 1
        elif _leaves_loop(node, fused, chunked):
            level += level % 2
        levels |= dict.fromkeys(component, level)
    return levels


def _leaves_loop(node: Node, fused: bool, chunked: bool) -> bool:
    """Whether a node that the loop does not need runs better over many steps at once."""
    if isinstance(node, View) or (chunked and isinstance(node, Reduce) and node.accumulates):
        return False
    if node.accumulates or not fused:
        return True
    if isinstance(node, Contract | Reduce):
        # A varying matrix is cheaper to shrink where it is made than to keep for every step.
        matrices = [x for x in node.operands if x.variability == STEP and not isinstance(x, Lookup)]
        weighted = any(x.variability < STEP for x in node.operands)
        return weighted or not any(len(x.shape) > 1 and x.size > node.size for x in matrices)
    return False
