"""One step of a kernel's time loop, as the difference between two values of its argument `T`.

The set-up drops out of the difference, and the work of each chunk of steps is spread over those steps.
"""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from benchmarks.sass.compiler import compile_cuda
from benchmarks.sass.execution import Block
from benchmarks.sass.instructions import Instruction, parse
from benchmarks.sass.timing import MODELS, Replay

# The address of a kernel's first argument in the constant bank.
FIRST_ARGUMENT = {"sm_75": 0x160, "sm_80": 0x160, "sm_86": 0x160, "sm_89": 0x160, "sm_90": 0x210}


@dataclass(frozen=True)
class Step:
    warps: int
    registers: int
    spilled_bytes: int
    # Of the busiest warp: each instruction that it runs with the times a step, and their totals by kind.
    listing: list[tuple[float, Instruction]]
    instructions: dict[str, float]
    # Of the whole block. `bank_conflicts` is the part of `wavefronts` that other addresses could avoid.
    issued: float
    wavefronts: float
    bank_conflicts: float
    # The counts are exact if both of these are empty.
    guessed_branches: list[str]
    unknown_addresses: list[str]
    # A model's estimate, never a speed: in all, and leading up to each barrier in the order of the code.
    cycles: float | None
    phases: list[int]

    @property
    def barriers(self) -> float:
        """Those of the step itself, and its share of those between chunks of steps."""
        return self.instructions.get("BAR", 0.0)


def analyse(
    source: str,
    arch: str,
    kernel: str,
    batch: int = 16,
    blocks: int = 1,
    defines: Iterable[str] = (),
    model: str | None = "mid",
    steps: tuple[int, int] = (16, 32),
) -> Step:
    """With `blocks` blocks sharing an SM, and `defines` such as "MOST_SEQUENCES=4".

    `model` names the latencies in `timing.MODELS`; None only counts. `steps` should differ by whole chunks.
    """
    if arch not in FIRST_ARGUMENT:
        raise ValueError(f"The SASS of {arch} cannot be read; choose from {', '.join(FIRST_ARGUMENT)}.")
    binary = compile_cuda(source, arch, *(f"-D{each}" for each in defines))
    if kernel not in binary.kernels:
        raise ValueError(f"There is no kernel {kernel}; choose from {', '.join(binary.kernels)}.")
    code, (threads, arguments) = parse(binary.sass, kernel), _signature(source, kernel)
    short, long = (Block(code, threads, _constants(arch, threads, arguments, T, batch)) for T in steps)
    span = steps[1] - steps[0]

    each_warp = [
        Counter(issue.instruction for issue in more) - Counter(issue.instruction for issue in fewer)
        for fewer, more in zip(short.traces, long.traces, strict=True)
    ]
    busiest = max(each_warp, key=Counter.total)
    kinds = Counter[str]()
    for x, count in busiest.items():
        kinds[x.kind] += count
    wavefronts, fewest = (b - a for a, b in zip(_wavefronts(short), _wavefronts(long), strict=True))

    cycles, phases = None, []
    if model:
        before, after = (Replay(block.traces, blocks, MODELS[model], arch) for block in (short, long))
        cycles, waits = (after.cycles - before.cycles) / span, after.phases - before.phases
        phases = [round(waits[x] / span) for x in code if waits[x] > span]
    return Step(
        warps=threads // 32,
        registers=binary.kernels[kernel].registers,
        spilled_bytes=binary.kernels[kernel].spilled_bytes,
        listing=[(busiest[x] / span, x) for x in code if busiest[x]],
        instructions={kind: count / span for kind, count in kinds.most_common()},
        issued=sum(each.total() for each in each_warp) / span,
        wavefronts=wavefronts / span,
        bank_conflicts=(wavefronts - fewest) / span,
        guessed_branches=sorted(long.guessed_branches),
        unknown_addresses=sorted(long.unknown_addresses),
        cycles=cycles,
        phases=phases,
    )


def _signature(source: str, kernel: str) -> tuple[int, list[str]]:
    """The threads of a block, and the names of the arguments."""
    if not (found := re.search(rf"__launch_bounds__\((\d+)[^)]*\)\s*{kernel}\(([^)]*)\)", source)):
        raise ValueError(f"{kernel} must give its number of threads in __launch_bounds__.")
    return int(found[1]), [re.findall(r"\w+", each)[-1] for each in found[2].split(",")]


def _constants(arch: str, threads: int, arguments: list[str], T: int, B: int) -> dict[int, int]:
    # blockDim, and a gridDim.x so large that a block has one group of sequences.
    constants = {0: threads, 4: 1, 8: 1, 0xC: 1 << 20}
    # Every argument has eight bytes, and each pointer gets an aligned address of its own.
    for n, name in enumerate(arguments):
        constants[FIRST_ARGUMENT[arch] + 8 * n] = {"T": T, "B": B}.get(name, n + 1 << 24)
    return constants


def _wavefronts(block: Block) -> tuple[int, int]:
    accesses = [issue.access for trace in block.traces for issue in trace]
    return sum(each.wavefronts for each in accesses), sum(each.fewest for each in accesses)
