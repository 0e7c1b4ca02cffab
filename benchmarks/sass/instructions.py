"""A kernel's disassembly as a list of instructions, with the scheduling that ptxas encodes in each."""

import re
from itertools import pairwise
from typing import NamedTuple

# Any other opcode is of the kind "integer".
_OPCODES = {
    "FFMA": "FFMA",
    "float": "FADD FMUL FSEL FSETP FMNMX FCHK FSET",
    "MUFU": "MUFU I2F F2I F2F FRND",
    "MMA": "HMMA",
    "LDS": "LDS LDSM",
    "STS": "STS STAS",
    "SHFL": "SHFL",
    "BAR": "BAR",
    "global": "LDG STG LDGSTS RED REDG ATOMG LD ST",
    "local": "LDL STL",
    "branch": "BRA BSSY BSYNC WARPSYNC CALL RET EXIT YIELD NOP",
    "fence": "MEMBAR ERRBAR CGAERRBAR CCTL DEPBAR LDGDEPBAR SYNCS",
}
_KINDS = {opcode: kind for kind, opcodes in _OPCODES.items() for opcode in opcodes.split()}
_STORES = {"STS", "STG", "STL", "ST", "STAS", "RED", "REDG", "LDGSTS"}


class RegisterRead(NamedTuple):
    slot: int
    number: int
    # The value stays in the slot's reuse cache for the next instruction.
    reused: bool


class Instruction:
    def __init__(self, text: str, control: int) -> None:
        """`control` is the encoding from bit 105 up."""
        self.text = text
        self.guard: str | None = text.split()[0][1:] if text.startswith("@") else None
        name, _, rest = (text.split(maxsplit=1)[1] if self.guard else text).partition(" ")
        self.opcode, *self.modifiers = name.split(".")
        # On sm_80, ptxas leaves some loops by a call to a label.
        if self.opcode == "CALL" and "(.L_" in rest:
            self.opcode = "BRA"
        written = [each.strip() for each in rest.split(",")] if rest else []
        self.operands = [each.replace(".reuse", "") for each in written]
        self.kind = "fence" if self.guard == "!PT" else _KINDS.get(self.opcode, "integer")
        self.words = 4 if "128" in self.modifiers else 2 if "64" in self.modifiers else 1
        # For a branch, the index of the instruction that it jumps to.
        self.target = 0

        self.stall = max(control & 15, 1)
        # The scoreboards that it holds until it has written its result and read its operands.
        self.write_scoreboard, self.read_scoreboard = control >> 5 & 7, control >> 8 & 7
        self.awaited = [n for n in range(6) if control >> 11 + n & 1]
        self.reads = [
            RegisterRead(slot, int(found[1]), "reuse" in operand)
            for slot, operand in enumerate(written[1:])
            if self.kind in ("FFMA", "float", "integer") and (found := re.match(r"[-|~]*R(\d+)", operand))
        ]

    @property
    def has_result(self) -> bool:
        return self.opcode not in _STORES and self.kind not in ("branch", "BAR", "fence")


def parse(sass: str, kernel: str) -> list[Instruction]:
    lines = sass.split(f".text.{kernel}:")[1].split("//-----")[0].splitlines()
    code: list[Instruction] = []
    labels = {}
    for line, following in pairwise(lines):
        if found := re.match(r"\s*/\*[0-9a-f]{4,}\*/\s+(.*?)\s*;", line):
            # The upper half of the encoding is alone on the next line.
            upper_half = int(re.findall(r"0x\w+", following)[0], 16)
            code.append(Instruction(found[1], upper_half >> 41))
        elif line.endswith(":"):
            labels[line.strip()[:-1]] = len(code)
    for each in code:
        if each.opcode == "BRA":
            each.target = labels[re.findall(r"`\((.*)\)", each.text)[0]]
    return code
