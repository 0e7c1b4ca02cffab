"""The registers of all a block's threads, and what each integer or predicate instruction writes to them."""

import re
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from benchmarks.sass.instructions import Instruction

WORD = 0xFFFFFFFF
UNKNOWN = -1
# A value for each thread.
Values = NDArray[np.int64]
Mask = NDArray[np.bool_]
# By register; None where the value is not worked out, as for every floating-point result and load.
Results = dict[str, Values | None]


class Registers:
    """Those of block 0. `tainted` gathers the threads that have read an unknown value."""

    def __init__(self, threads: int, constants: dict[int, int]) -> None:
        self.zero: Values = np.zeros(threads, np.int64)
        self.tainted: Mask = self.zero != 0
        self._constants = constants
        self._values: dict[str, Values] = {}

    def clear_taint(self) -> None:
        self.tainted = self.zero != 0

    def read(self, name: str) -> Values:
        if name[0] in "-~!":
            value = self.read(name[1:])
            return value ^ 1 if name[0] == "!" else (value ^ WORD) + (name[0] == "-")
        if name in ("RZ", "URZ", "SRZ", "PT", "UPT"):
            return self.zero + name.endswith("T")
        if name.startswith("0x"):
            return self.zero + int(name, 16)
        if name.startswith("SR_"):
            return np.arange(len(self.zero)) % {"SR_TID.X": 1024, "SR_LANEID": 32}.get(name, 1)
        if name.startswith("c[0x0][0x"):
            return self.zero + self._constants.get(int(name[7:-1], 16), 0)
        value = self._values.get(name, self.zero + UNKNOWN)
        self.tainted = self.tainted | (value < 0)
        return value & WORD

    def execute(self, instruction: Instruction, active: Mask) -> None:
        semantics = _SEMANTICS.get(instruction.opcode.removeprefix("U"), _opaque)
        for name, value in semantics(self, instruction).items():
            new = UNKNOWN if value is None else np.where(self.tainted, UNKNOWN, value & WORD)
            # A uniform register belongs to the whole warp.
            mask = np.repeat(active.reshape(-1, 32).any(1), 32) if name[0] == "U" else active
            self._values[name] = np.where(mask, new, self._values.get(name, UNKNOWN))


Semantics = Callable[[Registers, Instruction], Results]
_SEMANTICS: dict[str, Semantics] = {}


def _runs(*opcodes: str) -> Callable[[Semantics], Semantics]:
    def register(semantics: Semantics) -> Semantics:
        _SEMANTICS.update(dict.fromkeys(opcodes, semantics))
        return semantics

    return register


def _after(name: str, words: int = 1) -> str:
    """The register or constant that holds a later word of the same value."""
    if name.startswith("c[0x0][0x"):
        return f"c[0x0][{int(name[7:-1], 16) + 4 * words:#x}]"
    return re.sub(r"R(\d+)$", lambda found: f"R{int(found[1]) + words}", name)


def _signed(value: Values) -> Values:
    return (value ^ 0x80000000) - 0x80000000


def _typed(value: Values, x: Instruction) -> Values:
    return value & WORD if "U32" in x.modifiers else _signed(value & WORD)


def _sum(registers: Registers, names: list[str]) -> Values:
    return sum(map(registers.read, names), registers.zero)


def _truth_table(table: str, a: Values, b: Values, c: Values) -> Values:
    rows = (n for n in range(8) if int(table, 16) >> n & 1)
    return sum(((a if n & 4 else ~a) & (b if n & 2 else ~b) & (c if n & 1 else ~c) for n in rows), 0 * a)


def _carries_and_sources(x: Instruction) -> tuple[list[str], list[str]]:
    carries = [each for each in x.operands[1:3] if re.fullmatch(r"U?P.", each)]
    return carries, x.operands[1 + len(carries) :]


def _with_carries(x: Instruction, carries: list[str], total: Values) -> Results:
    return {x.operands[0]: total, **{each: (total >> 32 > n) * 1 for n, each in enumerate(carries)}}


def _opaque(registers: Registers, x: Instruction) -> Results:
    return {_after(x.operands[0], n): None for n in range(x.words)} if x.operands else {}


@_runs("SHFL", "FSETP")
def _two_opaque(registers: Registers, x: Instruction) -> Results:
    return dict.fromkeys(x.operands[:2])


@_runs("MOV", "S2R", "S2UR", "R2UR")
def _move(registers: Registers, x: Instruction) -> Results:
    return {x.operands[0]: registers.read(x.operands[1])}


@_runs("LDC", "CS2R")
def _move_words(registers: Registers, x: Instruction) -> Results:
    to, source = x.operands[:2]
    words = 2 if x.opcode == "CS2R" else x.words
    return {_after(to, n): registers.read(_after(source, n)) for n in range(words)}


@_runs("HFMA2")
def _move_halves(registers: Registers, x: Instruction) -> Results:
    """ptxas loads some integers as two halves that are added to zero."""
    if x.operands[1:3] != ["-RZ", "RZ"]:
        return _opaque(registers, x)
    halves = np.array([x.operands[4], x.operands[3]], np.float16)
    return {x.operands[0]: registers.zero + int(halves.view(np.uint32)[0])}


@_runs("IADD3", "VIADD")
def _add(registers: Registers, x: Instruction) -> Results:
    carries, sources = _carries_and_sources(x)
    return _with_carries(x, carries, _sum(registers, sources))


@_runs("LEA")
def _shift_and_add(registers: Registers, x: Instruction) -> Results:
    carries, (first, addend, *rest) = _carries_and_sources(x)
    low = registers.read(first)
    if "HI" not in x.modifiers:
        return _with_carries(x, carries, (low << int(rest[0], 16) & WORD) + registers.read(addend))
    high = _signed(low) >> 31 if "SX32" in x.modifiers else registers.read(rest.pop(0))
    shift = int(rest.pop(0), 16)
    shifted = (high << shift | (low & WORD) >> 32 - shift) & WORD
    return _with_carries(x, carries, shifted + _sum(registers, [addend, *rest]))


@_runs("IMAD")
def _multiply_and_add(registers: Registers, x: Instruction) -> Results:
    carries, (first, second, *addends) = _carries_and_sources(x)
    a, b = registers.read(first), registers.read(second)
    if "WIDE" not in x.modifiers and "HI" not in x.modifiers:
        return _with_carries(x, carries, a * b + _sum(registers, addends))
    addend = registers.read(addends[0]) | registers.read(_after(addends[0])) << 32
    wide, to = _typed(a, x) * _typed(b, x) + addend, x.operands[0]
    halves = {to: wide >> 32} if "HI" in x.modifiers else {to: wide, _after(to): wide >> 32}
    return {**halves, **dict.fromkeys(carries, registers.zero)}


@_runs("LOP3")
def _logic(registers: Registers, x: Instruction) -> Results:
    flag, to, a, b, c, table, *_ = x.operands if "P" in x.operands[0] else ["PT", *x.operands]
    value = _truth_table(table, *map(registers.read, (a, b, c))) & WORD
    return {to: value, flag: (value != 0) * 1}


@_runs("PLOP3")
def _predicate_logic(registers: Registers, x: Instruction) -> Results:
    return {x.operands[0]: _truth_table(x.operands[5], *map(registers.read, x.operands[2:5])) & 1}


@_runs("SHF")
def _funnel_shift(registers: Registers, x: Instruction) -> Results:
    low, count, high = map(registers.read, x.operands[1:4])
    wide, count = low | high << 32, count & 63
    if "L" in x.modifiers:
        wide = wide << count
    elif any(each[0] == "S" for each in x.modifiers):
        wide = wide >> count
    else:
        wide = (wide.view(np.uint64) >> count.view(np.uint64)).view(np.int64)
    return {x.operands[0]: wide >> 32 if "HI" in x.modifiers else wide}


@_runs("SEL")
def _select(registers: Registers, x: Instruction) -> Results:
    a, b, condition = map(registers.read, x.operands[1:4])
    return {x.operands[0]: np.where(condition, a, b)}


@_runs("VIMNMX", "IMNMX", "VIADDMNMX")
def _min_or_max(registers: Registers, x: Instruction) -> Results:
    to, *terms, other, smaller = x.operands
    a, b = _typed(_sum(registers, terms), x), _typed(registers.read(other), x)
    return {to: np.where(registers.read(smaller), np.minimum(a, b), np.maximum(a, b))}


@_runs("ISETP")
def _compare(registers: Registers, x: Instruction) -> Results:
    a, b = (_typed(registers.read(each), x) for each in x.operands[2:4])
    test = {"LT": a < b, "LE": a <= b, "GT": a > b, "GE": a >= b, "EQ": a == b, "NE": a != b}[x.modifiers[0]]
    # These are the upper halves of 64-bit values: where they are equal, the lower halves have decided.
    holds = np.where(a == b, registers.read(x.operands[5]), test) if "EX" in x.modifiers else test * 1
    join = (
        np.bitwise_and if "AND" in x.modifiers else np.bitwise_or if "OR" in x.modifiers else np.bitwise_xor
    )
    other = registers.read(x.operands[4])
    return {x.operands[0]: join(holds, other), x.operands[1]: join(holds ^ 1, other)}


@_runs("PRMT")
def _permute_bytes(registers: Registers, x: Instruction) -> Results:
    to, low, selector, high = x.operands[:4]
    if not selector.startswith("0x"):
        return _opaque(registers, x)
    wide, result = registers.read(low) | registers.read(high) << 32, registers.zero
    for n in range(4):
        pick = int(selector, 16) >> 4 * n & 15
        byte = wide >> 8 * (pick & 7) & 255
        result = result + (((byte >> 7) * 255 if pick & 8 else byte) << 8 * n)
    return {to: result}


@_runs("IDP")
def _dot_product(registers: Registers, x: Instruction) -> Results:
    if x.modifiers != ["2A", "LO", "U16", "U8"]:
        return _opaque(registers, x)
    a, b, c = map(registers.read, x.operands[1:4])
    return {x.operands[0]: (a & 0xFFFF) * (b & 255) + (a >> 16) * (b >> 8 & 255) + c}


@_runs("R2P")
def _bits_to_predicates(registers: Registers, x: Instruction) -> Results:
    bits, chosen = registers.read(x.operands[1]), int(x.operands[2], 16)
    return {f"P{n}": bits >> n & 1 for n in range(7) if chosen >> n & 1}


@_runs("P2R")
def _predicates_to_bits(registers: Registers, x: Instruction) -> Results:
    if x.modifiers:
        return _opaque(registers, x)
    chosen = int(x.operands[3], 16)
    bits = (registers.read(f"P{n}") << n for n in range(7) if chosen >> n & 1)
    return {x.operands[0]: sum(bits, registers.read(x.operands[2]) & ~chosen)}
