"""A model of one SM that replays warps' paths, obeying ptxas's stall counts and scoreboards.

Its cycles are an estimate, never a speed. It has not been compared with hardware: it can rank resident
kernels that differ by a tenth, and says little about grid barriers.
"""

from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field

from benchmarks.sass.execution import Issue, Trace
from benchmarks.sass.instructions import Instruction


@dataclass(frozen=True)
class Latencies:
    """In cycles. The first six are near published microbenchmarks, and the last three are rough guesses."""

    shared: int
    shuffle: int
    special: int
    barrier: int
    jump: int
    l2: int
    fence: int
    poll: int
    l2_bytes_per_cycle: int


MODELS = {
    "low": Latencies(21, 22, 15, 10, 4, 230, 400, 350, 56),
    "mid": Latencies(24, 25, 18, 16, 8, 280, 650, 550, 36),
    "high": Latencies(30, 31, 24, 26, 14, 400, 1100, 900, 24),
}
_HALF_RATE = {
    *("IADD3", "LOP3", "SHF", "SEL", "ISETP", "LEA", "FSEL", "FSETP", "FMNMX", "PRMT", "MOV"),
    *("VIMNMX", "IMNMX", "VIADDMNMX", "PLOP3"),
}
_MEMORY = ("LDS", "STS", "SHFL", "global", "local")
_NEVER = 1 << 60


@dataclass(eq=False)
class Warp:
    """Every time is the cycle at which the thing is free, or done."""

    trace: Trace
    block: int
    at: int = 0
    ready: int = 0
    scoreboards: list[int] = field(default_factory=lambda: [0] * 8)
    # Its latest asynchronous copy, the groups of copies that it has committed, and its latest store.
    copied: int = 0
    copy_groups: list[int] = field(default_factory=list)
    stored: int = 0
    # The register that is kept for each operand slot and bank.
    reuse_cache: dict[tuple[int, int], int | None] = field(default_factory=dict)

    @property
    def running(self) -> bool:
        return self.at < len(self.trace)


@dataclass
class Scheduler:
    """A quarter of the SM, which issues one instruction a cycle."""

    warps: list[Warp]
    pipes: Counter[str | None] = field(default_factory=Counter)
    register_banks: list[int] = field(default_factory=lambda: [0, 0])
    memory_queue: deque[int] = field(default_factory=lambda: deque([0] * 5, 5))


class Replay:
    """`blocks` copies of a block share the SM."""

    def __init__(self, traces: list[Trace], blocks: int, latencies: Latencies, arch: str) -> None:
        self._latencies, self._narrow_fma = latencies, arch in ("sm_75", "sm_80")
        self._warps = [Warp(trace, block) for block in range(blocks) for trace in traces]
        self._at_barrier: dict[int, list[Warp]] = defaultdict(list)
        self._shared_banks = self._l2_link = self._last_release = 0
        self.cycles = 0
        # For each barrier of block 0, the cycles in all since the barrier before.
        self.phases = Counter[Instruction]()
        schedulers = [Scheduler(self._warps[n::4]) for n in range(4)]
        while any(each.warps for each in schedulers):
            self.cycles = max(min(map(self._tick, schedulers)), self.cycles + 1)

    def _tick(self, scheduler: Scheduler) -> int:
        """Issues from the first warp that can, and returns the next cycle at which one might."""
        soonest = _NEVER
        for warp in scheduler.warps:
            if warp.ready <= self.cycles:
                x = warp.trace[warp.at].instruction
                pipe, reads = self._pipe(x), _bank_reads(warp, x)
                if (start := _earliest_start(scheduler, warp, x, pipe, reads)) <= self.cycles:
                    self._issue(scheduler, warp, pipe, reads)
                    return self.cycles + 1
                warp.ready = start
            soonest = min(soonest, warp.ready)
        return soonest

    def _pipe(self, x: Instruction) -> str | None:
        """The pipe that it keeps busy for more than a cycle, if any."""
        if x.opcode == "IMAD" or (self._narrow_fma and x.opcode in ("FFMA", "FADD", "FMUL")):
            return "fma"
        return "alu" if x.opcode in _HALF_RATE else "MMA" if x.kind == "MMA" else None

    def _issue(self, scheduler: Scheduler, warp: Warp, pipe: str | None, reads: list[int]) -> None:
        issue, now = warp.trace[warp.at], self.cycles
        x = issue.instruction
        for bank, count in enumerate(reads):
            scheduler.register_banks[bank] = max(scheduler.register_banks[bank], now) + count
        for slot, number, reused in x.reads:
            warp.reuse_cache[slot, number & 1] = number if reused else None
        if pipe:
            scheduler.pipes[pipe] = now + (2 if pipe != "MMA" else 8 if "1684" in x.modifiers else 16)
        warp.ready = now + x.stall + self._latencies.jump * issue.jumped

        begun, done = now, now + self._latencies.shared
        if x.kind in _MEMORY:
            begun, done = self._access(scheduler, warp, issue)
        elif x.kind == "MUFU":
            begun = max(now, scheduler.pipes["special"])
            scheduler.pipes["special"], done = begun + 8, begun + self._latencies.special
        elif x.opcode == "LDGDEPBAR":
            warp.copy_groups = [*warp.copy_groups[-15:], warp.copied]
        elif x.opcode == "MEMBAR" and "CTA" not in x.modifiers:
            warp.ready += self._latencies.fence
        elif x.opcode == "BAR":
            warp.stored, warp.ready = max(warp.stored, warp.ready), _NEVER
            self._at_barrier[warp.block].append(warp)
        warp.scoreboards[x.write_scoreboard] = max(warp.scoreboards[x.write_scoreboard], done)
        warp.scoreboards[x.read_scoreboard] = max(warp.scoreboards[x.read_scoreboard], begun + 10)

        # The warp that has just issued is the first to be asked again.
        warp.at += 1
        scheduler.warps.remove(warp)
        if warp.running:
            scheduler.warps.insert(0, warp)
        if x.opcode == "BAR" or not warp.running:
            self._release(warp.block, x)

    def _access(self, scheduler: Scheduler, warp: Warp, issue: Issue) -> tuple[int, int]:
        """The cycles at which it starts through the banks, and has its result."""
        (x, access, _), latencies = issue, self._latencies
        queued = max(self.cycles, scheduler.pipes["memory"])
        scheduler.pipes["memory"] = queued + 4
        begun = max(queued, self._shared_banks)
        scheduler.memory_queue.append(begun + 4)
        passes = -(-access.global_bytes // 128) + access.wavefronts + (x.kind == "SHFL")
        self._shared_banks = warp.stored = begun + passes
        done = self._shared_banks - 1 + (latencies.shuffle if x.kind == "SHFL" else latencies.shared)
        if x.opcode in ("LDG", "LDGSTS") and access.global_bytes:
            self._l2_link = max(self._l2_link, begun) - (-access.global_bytes // latencies.l2_bytes_per_cycle)
            done = self._l2_link + (latencies.poll if "STRONG" in x.modifiers else latencies.l2)
            if x.opcode == "LDGSTS":
                warp.copied = done
        return begun, done

    def _release(self, block: int, barrier: Instruction) -> None:
        waiting = self._at_barrier[block]
        if not waiting or len(waiting) != sum(warp.block == block and warp.running for warp in self._warps):
            return
        release = max(warp.stored for warp in waiting) + self._latencies.barrier + len(waiting)
        for warp in self._at_barrier.pop(block):
            warp.ready = release
        if block == 0:
            self.phases[barrier] += release - self._last_release
            self._last_release = release


def _bank_reads(warp: Warp, x: Instruction) -> list[int]:
    reads = [0, 0]
    for slot, number, _ in x.reads:
        reads[number & 1] += warp.reuse_cache.get((slot, number & 1)) != number
    return reads


def _earliest_start(
    scheduler: Scheduler, warp: Warp, x: Instruction, pipe: str | None, reads: list[int]
) -> int:
    pending = int(x.operands[1], 16) if x.opcode == "DEPBAR" else len(warp.copy_groups)
    return max(
        scheduler.pipes[pipe],
        scheduler.memory_queue[0] if x.kind in _MEMORY else 0,
        # Each of the two banks of registers is read once a cycle, within three cycles of the issue.
        scheduler.register_banks[0] + reads[0] - 3,
        scheduler.register_banks[1] + reads[1] - 3,
        *[warp.scoreboards[n] for n in x.awaited],
        *warp.copy_groups[: max(len(warp.copy_groups) - pending, 0)],
    )
