"""The Programs of one network, ready for a backend to plan."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from srngen.derive.adjoint import adjoint
from srngen.ir.nodes import Contract, Source
from srngen.ir.program import Program
from srngen.schedule.composites import expand_composites
from srngen.schedule.contractions import merge_contractions, order_contractions
from srngen.schedule.slices import push_slices
from srngen.schedule.tape import cut_tape


@dataclass(frozen=True)
class Passes:
    name: str
    doc: str
    # "infer", and "forward" and "backward" too if there are gradients.
    programs: dict[str, Program]


class Habits(NamedTuple):
    """What the schedule has to know of a backend."""

    # It fuses maps into kernels of its own, rather than calling a library for each.
    fused: bool = False
    # What it computes before the loop is cheap to hand to the loop, however large: it is still in cache.
    hoists: bool = False


def make_programs(step: Program, wanted: Collection[Source] | None, habits: Habits) -> dict[str, Program]:
    def scheduled(hoist: bool) -> Program:
        program = merge_contractions(order_contractions(step, hoist))
        return push_slices(program) if habits.fused else program

    # The order of products that suits inference would have the adjoint compute one of them again.
    apart = habits.hoists and any(isinstance(x, Contract) and len(x.operands) > 2 for x in step.nodes)
    forward = scheduled(hoist=apart)
    programs = {"infer": expand_composites(forward)}
    if wanted is not None:
        forward = scheduled(hoist=False) if apart else forward
        backward = expand_composites(adjoint(forward, wanted))
        programs["forward"], programs["backward"] = cut_tape(expand_composites(forward), backward)
    return programs
