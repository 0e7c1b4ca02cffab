"""The Programs of one network, ready for a backend to plan."""

from collections.abc import Collection
from dataclasses import dataclass

from srngen.derive.activity import without_surrogates
from srngen.derive.adjoint import adjoint
from srngen.ir.nodes import Source
from srngen.ir.program import Program
from srngen.schedule.contractions import merge_contractions, order_contractions
from srngen.schedule.slices import push_slices
from srngen.schedule.tape import cut_tape


@dataclass(frozen=True)
class Passes:
    name: str
    doc: str
    # "infer", and "forward" and "backward" too if there are gradients.
    programs: dict[str, Program]


def make_programs(step: Program, wanted: Collection[Source] | None, fused: bool) -> dict[str, Program]:
    step = merge_contractions(order_contractions(step))
    if fused:
        step = push_slices(step)
    programs = {"infer": without_surrogates(step)}
    if wanted is not None:
        backward = without_surrogates(adjoint(step, wanted))
        programs["forward"], programs["backward"] = cut_tape(programs["infer"], backward)
    return programs
