"""What the rewrites of a spec share. Each leaves equations that the compiler and `verify` can read."""

import sympy

from srngen.language.declarations import Read, Var
from srngen.language.sizes import t
from srngen.language.tensors import Tensor, tensors_in


class Rewrite:
    """A subclass replaces some parts in `made`, and all that holds them is built again. The rest is kept."""

    def __init__(self) -> None:
        self.done: dict[sympy.Basic, sympy.Basic] = {}

    def value_of(self, var: Var, value: sympy.Expr) -> sympy.Expr:
        """A right side, or an initial value."""
        # Innermost first, so that only SymPy's own operations recurse.
        for tensor in tensors_in(value):
            self.of(tensor)
        return self.of(value)

    def aliases(self, written: dict[sympy.Expr, str]) -> dict[sympy.Expr, str]:
        """The spec's names for what was rewritten, given to what it became."""
        return {self.done[value]: name for value, name in written.items() if value in self.done}

    def made_of(self, part: sympy.Basic) -> tuple[sympy.Basic, ...]:
        """What a part has become."""
        return (self.done.get(part, part),)

    def of(self, part: sympy.Basic) -> sympy.Basic:
        if part not in self.done:
            self.done[part] = self.made(part)
        return self.done[part]

    def made(self, part: sympy.Basic) -> sympy.Basic:
        if isinstance(part, Read):
            signal = self.of(part.declaration)
            return part if signal == part.declaration else signal[t + part.offset]
        if isinstance(part, Var):
            initial = self.value_of(part, part.initial)
            return part if initial == part.initial else part.rewritten(part.shape, initial=initial)
        if isinstance(part, Tensor):
            operands = tuple(map(self.of, part.operands))
            return part if operands == part.operands else part.rewritten(part.shape, operands=operands)
        arguments = tuple(map(self.of, part.args))
        return part if arguments == part.args else part.func(*arguments)
