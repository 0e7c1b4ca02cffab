"""Runs one block of a kernel, for the path that each warp takes and what it asks of memory."""

import re
from collections import Counter
from functools import cache
from typing import NamedTuple

import numpy as np

from benchmarks.sass.instructions import Instruction
from benchmarks.sass.integers import WORD, Mask, Registers

_MOST_INSTRUCTIONS = 500_000
# A forward branch over fewer instructions than this, with a call among them, guards a slow path.
_SLOW_PATH = 12


class Access(NamedTuple):
    # Of shared memory: the passes through its banks, and the fewest that the active lanes could take.
    wavefronts: int = 0
    fewest: int = 0
    global_bytes: int = 0


class Issue(NamedTuple):
    instruction: Instruction
    access: Access
    jumped: bool


Trace = list[Issue]


class Block:
    def __init__(self, code: list[Instruction], threads: int, constants: dict[int, int]) -> None:
        """`constants` holds the words of the constant bank by address: dimensions, and arguments."""
        self._code, self._registers = code, Registers(threads, constants)
        self.traces: list[Trace] = [[] for _ in range(threads // 32)]
        # The text of instructions whose condition, or shared address, hangs on an unknown value.
        self.guessed_branches: set[str] = set()
        self.unknown_addresses: set[str] = set()
        self._run()

    def _run(self) -> None:
        """Of diverged threads, those furthest behind go first."""
        counters, end = self._registers.zero.copy(), len(self._code)
        for _ in range(_MOST_INSTRUCTIONS):
            if (at := int(counters.min())) >= end:
                return
            x, here = self._code[at], counters == at
            active = self._active(at, here)
            counters[here] += 1
            accesses = self._accesses(x, active)
            if x.opcode in ("BRA", "EXIT"):
                counters[active] = end if x.opcode == "EXIT" else x.target
            elif x.has_result:
                self._registers.execute(x, active)
            jumped = set(np.flatnonzero(active) // 32) if x.opcode == "BRA" else set()
            for warp in np.flatnonzero(here.reshape(-1, 32).any(1)):
                self.traces[warp].append(Issue(x, accesses[warp], warp in jumped))
        raise RuntimeError("The kernel did not end: a loop depends on an instruction that integers.py lacks.")

    def _active(self, at: int, here: Mask) -> Mask:
        x, registers = self._code[at], self._registers
        registers.clear_taint()
        active = here & (registers.read(x.guard) == 1) if x.guard else here
        if x.opcode == "BRA" and len(x.operands) > 1:
            active = active & ("DIV" not in x.modifiers and registers.read(x.operands[0]) == 1)
        if not (unsure := registers.tainted & here).any():
            return active
        # A spin ends at once, a call to a slow path is skipped, and everything else is run.
        skips = False
        if x.opcode == "BRA":
            self.guessed_branches.add(x.text)
            skips = x.target - at < _SLOW_PATH and any(y.opcode == "CALL" for y in self._code[at : x.target])
        return np.where(unsure, skips or x.kind != "branch", active)

    def _accesses(self, x: Instruction, active: Mask) -> list[Access]:
        """One for each warp."""
        if x.kind == "global":
            return [Access(global_bytes=4 * x.words * int(lanes)) for lanes in active.reshape(-1, 32).sum(1)]
        if x.kind not in ("LDS", "STS"):
            return [Access()] * len(self.traces)
        registers = self._registers
        registers.clear_taint()
        address = registers.zero
        for term in re.findall(r"\[(.*?)\]", x.text)[0].replace(".reuse", "").split("+"):
            name, _, scale = term.partition(".X")
            address = address + registers.read(name) * int(scale or 1)
        if (registers.tainted & active).any():
            self.unknown_addresses.add(x.text)
            return [Access(x.words, x.words)] * len(self.traces)
        warps = np.where(active, (address & WORD) >> 2, -1).reshape(-1, 32).tolist()
        return [shared_access(tuple(words), x.words, x.opcode == "LDS") for words in warps]


@cache
def shared_access(words: tuple[int, ...], width: int, loading: bool) -> Access:
    """For each lane's first word, which is -1 in an idle lane.

    A wide access serves 32 / width lanes at once, or twice that if a load's lanes share addresses in pairs.
    """
    paired = any(all(a < 0 or words[n ^ d] in (a, -1) for n, a in enumerate(words)) for d in (1, 2))
    lanes = min(32, 32 // width * (2 if paired and loading else 1))
    phases = [set(words[n : n + lanes]) - {-1} for n in range(0, 32, lanes)]
    deepest = (max(Counter(word % 32 for word in phase).values(), default=0) for phase in phases)
    return Access(sum(deepest), sum(map(bool, phases)))
