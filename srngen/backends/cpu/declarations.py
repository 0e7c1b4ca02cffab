"""What a C or C++ caller sees: a struct for each collection of arrays, with the spec's names in it."""

import re
from dataclasses import dataclass

from srngen.backends.names import Names, identifier
from srngen.ir.program import TAPE
from srngen.ir.signature import Argument, Collection, Signature
from srngen.schedule.module import Module

# The keywords of C and C++, and the macros of compilers and of the usual headers that `_MACRO` misses.
_RESERVED = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t
    class co_await co_return co_yield compl concept const const_cast consteval constexpr constinit continue
    decltype default delete do double dynamic_cast else enum explicit export extern false float for friend
    goto if inline int long mutable namespace new noexcept not not_eq nullptr operator or or_eq private
    protected public register reinterpret_cast requires restrict return short signed sizeof static
    static_assert static_cast struct switch template this thread_local throw true try typedef typeid
    typename typeof typeof_unqual union unsigned using virtual void volatile wchar_t while xor xor_eq
    complex errno far i386 linux near sched_priority stderr stdin stdout unix I M_E M_PI
"""
# Other macros start with three capitals or more, as NULL and PTHREAD_STACK_MIN do.
_MACRO = re.compile(r"[A-Z][A-Z0-9]{2}[A-Z0-9_]*")


@dataclass(frozen=True)
class Struct:
    name: str
    members: dict[str, Argument]
    read_only: bool

    def member(self, key: str) -> str:
        return next(member for member, argument in self.members.items() if argument.name == key)


class Declarations:
    """The collections of the state share one struct, so that a caller can swap the old and the new."""

    def __init__(self, module: Module) -> None:
        self.stem = identifier(module.name)
        self.structs: dict[str, Struct] = {}
        for entry in module.entry_points.values():
            for collection in collections(entry.signature):
                if collection.kind != TAPE:
                    is_state = collection.kind == "state"
                    name = f"{self.stem}_{'states' if is_state else collection.name}"
                    read_only = collection in entry.signature.reads and not is_state
                    self.structs[collection.name] = Struct(name, _members(collection), read_only)

    @property
    def distinct(self) -> list[Struct]:
        return list({each.name: each for each in self.structs.values()}.values())

    def parameters(self, signature: Signature, real: str) -> list[str]:
        """The declaration of each collection. `real` is the name of the elements' type."""
        tape = f"const {real}" if signature.reads_tape else real
        return [
            f"{tape if each.kind == TAPE else f'const {self.structs[each.name].name}'} *{each.name}"
            for each in collections(signature)
        ]


def collections(signature: Signature) -> tuple[Collection, ...]:
    """All that an entry point reads and writes, in the order of its C function's parameters."""
    return signature.reads + signature.writes


def _members(collection: Collection) -> dict[str, Argument]:
    names, members = Names({}), {}
    for argument in collection.arguments:
        name = names.get(argument, argument.name)
        members[name + "_" * bool(name in _RESERVED.split() or _MACRO.fullmatch(name))] = argument
    return members
