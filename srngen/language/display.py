"""How a tensor prints: as the spec wrote it, in SymPy's plain, pretty and LaTeX printers."""

import re
from collections.abc import Mapping
from itertools import chain, count
from typing import Any

import sympy
from sympy.printing.latex import LatexPrinter
from sympy.printing.precedence import PRECEDENCE
from sympy.printing.pretty.stringpict import prettyForm, stringPict

# Sharing can make a formula's text exponentially long, so a printer opens this many tensors, this deep.
_TENSORS, _DEPTH = 300, 60
_ESCAPED = {"\\": r"\backslash ", "^": r"\hat{}", "~": r"\sim ", " ": r"\ ", "\n": r"\ "}
_ESCAPED |= {character: f"\\{character}" for character in "#$%&_{}"}


class Displayed(sympy.Dummy):
    """SymPy's printers would take a class called Tensor for their own."""

    operands: tuple[sympy.Expr, ...] = ()
    # How the spec wrote it, with a {} for each of `arguments`, or for each operand if there are none.
    notation: str = ""
    arguments: tuple[sympy.Expr, ...] = ()

    def _sympystr(self, printer: Any) -> str:
        if not self.operands:
            return self.name
        if _is_spent(printer):
            return "..."
        # A wrapper that shows only its operand needs no brackets when it is all that is printed.
        level = 0 if self.notation == "{}" and printer._print_level == 1 else self._level
        return self.notation.format(*(printer.parenthesize(x, level) for x in self.shown))

    def _pretty(self, printer: Any) -> prettyForm:
        if not self.operands or _is_spent(printer):
            return prettyForm("..." if self.operands else self.name)
        forms = [printer._print(x) for x in self.shown]
        forms = [
            prettyForm(*form.parens()) if self._level and form.binding >= prettyForm.MUL else form
            for form in forms
        ]
        pieces = chain.from_iterable(zip(self.notation.split("{}"), [*forms, ""], strict=True))
        binding = prettyForm.ADD if "@" in self.notation else prettyForm.ATOM
        return prettyForm(*stringPict.next(*pieces), binding=binding)

    def _latex(self, printer: Any) -> str:
        if not self.operands:
            return latex_name(vars(printer).get("names", {}).get(self, self.name))
        if _is_spent(printer):
            return r"\ldots"
        first, *texts = map(_latex_text, self.notation.split("{}"))
        shown = (printer.parenthesize(x, self._level, strict=not self._level) for x in self.shown)
        return "{" + first + "".join(chain.from_iterable(zip(shown, texts, strict=True))) + "}"

    @property
    def shown(self) -> tuple[sympy.Expr, ...]:
        return self.arguments or self.operands

    @property
    def _level(self) -> int:
        """What it shows is bracketed if that binds no tighter than this."""
        return int(PRECEDENCE["Mul"]) if self.notation.startswith("{}") else 0


def latex(expr: sympy.Expr, names: Mapping[sympy.Expr, str]) -> str:
    """With these names for tensors that have no operands."""
    printer = LatexPrinter()
    printer.names = names
    return str(printer.doprint(expr))


def latex_name(name: str) -> str:
    if re.fullmatch(r"[^\W_]+(_[^\W_]+)*", name):
        return str(sympy.latex(sympy.Symbol(name)))
    return r"\mathrm{" + "".join(_ESCAPED.get(character, character) for character in name) + "}"


def _latex_text(text: str) -> str:
    """A piece of a notation."""
    marks = {" @ ": r" \, ", ".T": r"^{\top}", "...": r"\ldots ", "->": r"\to ", '"': ""}
    marks |= {"(": r"\left(", ")": r"\right)", "[": r"\left[", "]": r"\right]"}

    def translated(token: re.Match[str]) -> str:
        return marks.get(token[0], r"\mathrm{" + token[0].replace("_", r"\_") + "}")

    return re.sub("|".join([*map(re.escape, marks), r"[^\W\d]\w+"]), translated, text)


def _is_spent(printer: Any) -> bool:
    return (
        next(vars(printer).setdefault("_tensors_opened", count())) > _TENSORS or printer._print_level > _DEPTH
    )
