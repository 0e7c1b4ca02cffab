"""A set of equations, checked as a whole."""

import pickle
from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from inspect import currentframe
from pathlib import Path
from traceback import walk_stack
from typing import Any

import sympy
from sympy.utilities.iterables import iterable

from srngen.errors import InputError, Location, SpecError
from srngen.language import limits
from srngen.language.agreement import (
    check_nothing_cancelled,
    check_parts,
    check_shapes,
    unique_declarations,
    unique_sizes,
)
from srngen.language.composite import walk
from srngen.language.declarations import Input, Param, Read, Signal, Static, Var
from srngen.language.display import latex

# Stored pickles name Equation by this module.
from srngen.language.equations import Equation, parse_equation
from srngen.language.pairs import Pairs, has_pairs
from srngen.language.rewriting import Rewrite
from srngen.language.sizes import evaluate, is_count, show, t
from srngen.language.source import here, line_of, user_frame
from srngen.language.sparse import Sparse, SparseProducts
from srngen.language.tensors import Constant, Window, tensors_in


class Recurrence:
    """One step of one sequence: an `Eq` for each Var, in any order, and the Vars to return.

    `written` has the equations as they were given. In all else, complex values are pairs of real ones, and
    products with sparse constants are gathers.
    """

    def __init__(
        self, *equations: Any, outputs: Iterable[Var] | Var | None = None, name: str | None = None
    ) -> None:
        self.where = here()
        if len(equations) > limits.EQUATIONS:
            raise SpecError(
                f"There are {len(equations)} equations; the limit is {limits.EQUATIONS}.", self.where
            )
        frame = user_frame()
        self.name = name or Path(self.where.path).stem
        self.doc: str = frame.f_globals.get("__doc__") or ""
        self.equations: dict[str, Equation] = {}
        for position, equation in enumerate(equations):
            self._define(parse_equation(equation, position))
        self.written = self.equations
        self.outputs = self._check_outputs(outputs)

        parts = self._parts()
        self.declarations = unique_declarations(parts)
        check_nothing_cancelled(self.declarations)
        self.dims = unique_sizes(parts, self.where)
        self.ordered(self.sizes())
        # The spec's own Python names for sub-expressions, which generated code reuses.
        used = set(parts)
        self.aliases = {
            value: alias
            for alias, value in frame.f_locals.items()
            if isinstance(value, sympy.Expr)
            and value in used
            and (value.args or getattr(value, "operands", ()) or isinstance(value, Constant))
        }
        # For messages: what each written sub-expression that was rewritten has become.
        self.became: dict[sympy.Basic, tuple[sympy.Basic, ...]] = {}
        if has_pairs(parts):
            self._rewrite(Pairs(), parts)
        if any(isinstance(part, Sparse) for part in parts):
            self._rewrite(SparseProducts(parts), parts)
        self.params = self._declared(Param)
        self.inputs = self._declared(Input)
        self.statics = self._declared(Static)
        self.vars = self._declared(Var)

    def __repr__(self) -> str:
        return f"<Recurrence {self.name}>"

    def _repr_latex_(self) -> str:
        sides = ((each.var[t + each.offset], each.value) for each in self.written.values())
        names = {value: name for value, name in self.aliases.items() if isinstance(value, Constant)}
        rows = r" \\ ".join(" &= ".join(latex(side, names) for side in pair) for pair in sides)
        return rf"$$\begin{{aligned}} {rows} \end{{aligned}}$$"

    def __deepcopy__(self, memo: dict[int, Any]) -> "Recurrence":
        return self

    def __getstate__(self) -> bytes:
        import cloudpickle  # an `init` may be a lambda, or belong to a file that cannot be imported

        # Operands go first, or pickle would recurse as deep as the formulas are nested.
        values = [equation.value for each in (self.written, self.equations) for equation in each.values()]
        return cloudpickle.dumps((tensors_in(*values), vars(self)))

    def __setstate__(self, state: bytes) -> None:
        # The state is a pickle of its own, which a restricted unpickler cannot see into.
        callers = (frame.f_globals.get("__name__") for frame, _ in walk_stack(currentframe()))
        if "torch._weights_only_unpickler" in callers:
            raise pickle.UnpicklingError("A Recurrence may hold any code, so weights_only cannot load one.")
        vars(self).update(pickle.loads(state)[1])
        vars(self).setdefault("written", self.equations)
        vars(self).setdefault("became", {})

    def with_outputs(self, names: Iterable[str | Var] | str | Var) -> "Recurrence":
        """The same equations, returning these Vars."""
        listed: Any = names if iterable(names, exclude=str) else [names]
        given = [each.name if isinstance(each, Var) else each for each in listed]
        for name in given:
            if not isinstance(name, str) or name not in self.vars:
                raise InputError(f"{self.name} has no Var {name!r} to output; it has {', '.join(self.vars)}.")
            if given.count(name) > 1:
                raise InputError(f"outputs names {name!r} twice.")
        return self.with_fields(outputs=tuple(self.vars[name] for name in given))

    def with_fields(self, **changes: Any) -> "Recurrence":
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), **changes)
        return twin

    def sizes(self, overrides: Mapping[str, int] | None = None) -> dict[str, int]:
        """The default sizes, with some replaced."""
        sizes = {name: size.default for name, size in self.dims.items()}
        if not isinstance(overrides, Mapping | None):
            raise InputError(f"sizes must be a dict by name, such as {sizes}, not {overrides!r}.")
        for key, value in (overrides or {}).items():
            if (name := str(key)) not in sizes:
                raise InputError(
                    f"{self.name} has no size {name!r}; its sizes are {', '.join(sizes) or 'fixed'}."
                )
            if not is_count(value):
                raise InputError(f"The size {name} must be a positive integer, not {value!r}.")
            sizes[name] = int(value)
        return sizes

    @property
    def formulas(self) -> list[sympy.Expr]:
        """The right sides and the initial values."""
        return [*(x.value for x in self.equations.values()), *(var.initial for var in self.vars.values())]

    def offset(self, name: str) -> int:
        """The step, relative to t, of the newest value of an Input or a Var."""
        return self.equations[name].offset if name in self.equations else 0

    def lag(self, read: Read, sizes: Mapping[str, int], where: Location) -> int:
        """How many steps ago the value that is read was computed."""
        name = read.declaration.name
        lag = self.offset(name) - evaluate(read.offset, sizes, where)
        if lag < 0:
            newest = f"{name}[t + 1]" if self.offset(name) else f"{name}[t]"
            raise SpecError(
                f"{read.name} reads the future.", where, f"The newest value of {name} is {newest}."
            )
        if lag > limits.LAG:
            raise SpecError(f"{read.name} looks {lag:,} steps back; the limit is {limits.LAG:,}.", where)
        return lag

    def ordered(self, sizes: Mapping[str, int]) -> list[Equation]:
        """The equations, each after those whose new values it reads. It checks what depends on sizes."""
        written = self.written.values()
        check_shapes(((x.var, x.value, x.where) for x in written), sizes)
        check_shapes(((x.var, x.var.initial, x.var.where) for x in written), sizes)
        needs: dict[str, list[str]] = {}
        for name, equation in self.equations.items():
            needs[name] = []
            for window in (x for x in walk(equation.value) if isinstance(x, Window)):
                self._check_window(window, sizes, equation)
            for read in equation.reads:
                signal = read.declaration
                if isinstance(signal, Var) and signal.name not in self.equations:
                    raise _undefined(signal, equation.where)
                if self.lag(read, sizes, equation.where) == 0 and isinstance(signal, Var):
                    needs[name].append(signal.name)
        try:
            return [self.equations[name] for name in TopologicalSorter(needs).static_order()]
        except CycleError as error:
            cycle = error.args[1][::-1]
            mistake = f"There is a cycle within one step: {' needs '.join(cycle)}."
            fix = "Read one of them at an earlier step."
            raise SpecError(mistake, self.equations[cycle[0]].where, fix) from None

    def _check_window(self, window: Window, sizes: Mapping[str, int], equation: Equation) -> None:
        name, where = window.operands[0].declaration.name, equation.where
        start, last = (evaluate(read.offset, sizes, where) for read in window.operands)
        if last < start:
            raise SpecError(f"The window {show(window)} is empty at the sizes {dict(sizes)}.", where)
        # A Var's own equation cannot read the value that it defines.
        if last >= (stop := self.offset(name) + (name != equation.var.name)):
            fix = f"It leaves out its end, which here can be {show(t + stop)} at the latest."
            raise SpecError(f"The window {show(window)} reads the future.", where, fix)

    def _rewrite(self, rewrite: Rewrite, parts: list[sympy.Basic]) -> None:
        self.equations = {name: each.rewritten(rewrite) for name, each in self.equations.items()}
        self.declarations = {name: rewrite.of(each) for name, each in self.declarations.items()}
        self.outputs = tuple(map(rewrite.of, self.outputs))
        self.aliases |= rewrite.aliases(self.aliases)
        made = {x: sum(map(rewrite.made_of, self.became.get(x, (x,))), ()) for x in parts}
        self.became = {part: new for part, new in made.items() if new != (part,)}

    def _define(self, equation: Equation) -> None:
        if (first := self.equations.setdefault(equation.var.name, equation)) is not equation:
            fix = f"Its first equation is {line_of(first.where, equation.where)}; a Var has exactly one."
            raise SpecError(f"{equation.var.name} is defined twice.", equation.where, fix)

    def _check_outputs(self, given: Any) -> tuple[Var, ...]:
        if given is None:
            fix = "List some Vars, as in outputs=[h], or write outputs=[] for the state alone."
            raise SpecError("The Recurrence has no outputs.", self.where, fix)
        outputs = list(given) if iterable(given) else [given]
        if not outputs and not self.equations:
            raise SpecError("The Recurrence has no equations.", self.where, "Give an Eq for each Var.")
        for output in outputs:
            if not isinstance(output, Var):
                fix = "List Vars without an index, as in outputs=[h]."
                text = repr(output) if isinstance(output, str) else show(output)
                raise SpecError(f"The output {text} is not a Var.", self.where, fix)
            if output.name not in self.equations:
                raise _undefined(output, self.where)
        return tuple(dict.fromkeys(outputs))

    def _parts(self) -> list[sympy.Basic]:
        defined = [equation.var for equation in self.equations.values()]
        reads = [read.declaration for equation in self.equations.values() for read in equation.reads]
        signals: list[Signal] = [*defined, *self.outputs, *reads]
        values = [equation.value for equation in self.equations.values()]
        parts = list(walk(*signals, *values, *(signal.initial for signal in signals)))
        check_parts(parts, self.where)
        return parts

    def _declared(self, kind: type) -> dict[str, Any]:
        return {name: each for name, each in self.declarations.items() if isinstance(each, kind)}


def _undefined(var: Var, where: Location) -> SpecError:
    fix = f"It is declared {line_of(var.where, where)}; add Eq({var.name}[t], ...)."
    return SpecError(f"The Var {var.name} is undefined: no equation gives its value.", where, fix)
