"""SymPy's `subs`, `xreplace`, `diff` and `has`, carried through what it takes for a single symbol."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from graphlib import TopologicalSorter
from typing import Any, TypeVar

import sympy

from srngen.errors import SpecError
from srngen.language.display import Displayed
from srngen.language.sizes import Shape, show
from srngen.language.source import here

Change = Callable[[sympy.Expr], sympy.Expr]
C = TypeVar("C", bound="Composite")

# The substitution or derivative in progress, and what it has made of each tensor so far.
_progress: ContextVar[tuple[object, dict["Composite", Any]]] = ContextVar("progress")
# The tensor that SymPy last asked to differentiate by.
_variable: ContextVar["Composite | None"] = ContextVar("variable", default=None)


class Composite(Displayed):
    """A symbol that stands for an operation on `operands`."""

    shape: Shape

    def changed(self, change: Change) -> sympy.Expr:
        """The same operation on what `change` makes of its operands."""
        raise NotImplementedError

    def derivative(self, variable: sympy.Expr) -> sympy.Expr:
        """By something that it is computed from."""
        raise NotImplementedError

    @property
    def sliced_from(self) -> tuple[sympy.Expr, ...]:
        """The values of which it is a slice, or a slice of a slice."""
        return ()

    @property
    def settings(self) -> tuple[Any, ...]:
        """What tells it from another of its kind that is shown the same."""
        return ()

    def has_row(self, part: sympy.Basic) -> bool:
        """Whether it is a window, and may have this reading among its rows."""
        return False

    def indivisible(self) -> SpecError:
        mistake = f"A substitution cannot change a single step of the window {show(self)}."
        return SpecError(mistake, here(), "Substitute for the whole window, or for its Input or Var.")

    def whole_of(self, variable: sympy.Expr) -> sympy.Expr | None:
        """A value that it uses all of, and of which `variable` is a slice."""
        wholes = variable.sliced_from if isinstance(variable, Composite) else ()
        used = walk(self, into_tensors=lambda tensor: not tensor.sliced_from) if wholes else ()
        return next((x for x in used if any(alike(x, whole) for whole in wholes)), None)

    def holds(self, part: sympy.Basic) -> bool:
        return any(alike(x, part) or (isinstance(x, Composite) and x.has_row(part)) for x in walk(self))

    @property
    def free_symbols(self) -> set[sympy.Basic]:
        symbols = {part for part in walk(self) if part.is_Symbol} if self.operands else {self}
        # SymPy answers 0 for a variable that is not among these, and `W @ v` is a new symbol each time.
        variable = _variable.get()
        if variable and (self.holds(variable) or self.whole_of(variable) is not None):
            symbols.add(variable)
        return symbols

    @property
    def _diff_wrt(self) -> bool:
        _variable.set(self)
        return True

    def _has_matcher(self) -> Callable[[sympy.Basic], bool]:
        return lambda other: isinstance(other, Composite) and other.holds(self)

    def has_free(self, *patterns: Any) -> bool:
        return any(part in patterns for part in walk(self))

    def matches(self, expr: sympy.Basic, repl_dict: Any = None, old: bool = False) -> Any:
        return dict(repl_dict or {}) if alike(self, expr) else None

    def match(self, pattern: Any, old: bool = False) -> Any:
        # A plain expression's `replace` asks each tensor only this.
        found = super().match(pattern, old)
        if found is None and _progress.get(None) is None and self.holds(pattern):
            raise SpecError(f"SymPy cannot reach {show(pattern)} inside {show(self)}.", here(), "Use subs.")
        return found

    def _eval_nseries(self, x: sympy.Symbol, *_: Any, **__: Any) -> sympy.Expr:
        if self != x and self.holds(x):
            fix = "Expand a formula of SymPy's own functions and symbols, then put tensors in with subs."
            raise SpecError(f"SymPy has no series or limit of {show(self)}.", here(), fix)
        return self

    _eval_as_leading_term = _eval_nseries
    # An atom's own answers 0.
    _eval_derivative_n_times = sympy.Basic._eval_derivative_n_times

    def _eval_derivative(self, variable: sympy.Expr) -> sympy.Expr:
        _variable.set(None)
        if (whole := self.whole_of(variable)) is not None:
            mistake = f"diff cannot find {show(variable)} inside {show(whole)}, which is used whole."
            raise SpecError(
                mistake, here(), "Write the formula in the slices, or differentiate by the whole."
            )
        if not self.holds(variable):
            return sympy.S.Zero

        def of(tensor: Composite) -> sympy.Expr:
            if alike(tensor, variable):
                return sympy.S.One
            return tensor.derivative(variable) if tensor.holds(variable) else sympy.S.Zero

        return self._innermost_first(("diff", variable), of)

    def _eval_subs(self, old: sympy.Basic, new: sympy.Basic) -> sympy.Expr:
        parts = list(walk(*old.args, into_tensors=False)) if isinstance(old, sympy.Basic) else []

        def of(tensor: Composite) -> sympy.Expr:
            if any(x != tensor and alike(x, tensor) for x in parts):
                mistake = f"subs cannot find {show(old)}, since {show(tensor)} was written out again for it."
                raise SpecError(mistake, here(), "Give that a Python name, and use the name in both places.")
            if tensor.has_row(old):
                raise tensor.indivisible()
            return new if alike(tensor, old) else tensor.changed(lambda expr: expr._subs(old, new))

        return self._innermost_first(("subs", old, new), of)

    # An atom's own looks no further than itself.
    xreplace = sympy.Basic.xreplace

    def _xreplace(self, rule: Mapping[Any, Any]) -> tuple[Any, bool]:
        def of(tensor: Composite) -> sympy.Expr:
            keys = [tensor] if tensor in rule else rule if isinstance(rule, dict) else ()
            twins = (rule[key] for key in keys if isinstance(key, Composite) and alike(tensor, key))
            found = next(twins, None)
            return tensor.changed(lambda expr: expr.xreplace(rule)) if found is None else found

        result = self._innermost_first(("xreplace", id(rule)), of)
        return result, result is not self

    def replace(self, *arguments: Any, **options: Any) -> Any:
        return replace_everywhere(self, *arguments, **options)

    def _innermost_first(self, task: object, of: Callable[["Composite"], Any]) -> Any:
        """`of(self)`, which asks SymPy for the same of its operands. Those go first, to bound recursion."""
        current, done = _progress.get((None, {}))
        if current != task or self not in done:
            with _doing(task, done := {}):
                for tensor in composites_in(Composite, self):
                    try:
                        done[tensor] = of(tensor)
                    except SpecError as error:
                        # It counts only if the result needs this tensor.
                        done[tensor] = error
        if isinstance(done[self], SpecError):
            raise done[self]
        return done[self]


def walk(
    *roots: sympy.Basic, into_tensors: bool | Callable[[Composite], bool] = True
) -> Iterator[sympy.Basic]:
    """Each distinct sub-expression once. SymPy's own traversals visit a shared one at every use."""
    seen, met, stack = set(), dict[int, sympy.Basic](), list(reversed(roots))
    while stack:
        # SymPy is slow to hash and compare, so the same object is passed over first.
        if id(expr := stack.pop()) not in met and met.setdefault(id(expr), expr) not in seen:
            seen.add(expr)
            yield expr
            if not isinstance(expr, Composite):
                stack += reversed(expr.args)
            elif into_tensors(expr) if callable(into_tensors) else into_tensors:
                stack += reversed(expr.operands)


def composites_in(kind: type[C], *exprs: sympy.Expr) -> list[C]:
    """Each after its operands."""
    needs = {
        tensor: [part for part in _outermost(tensor.operands) if isinstance(part, kind)]
        for tensor in walk(*exprs)
        if isinstance(tensor, kind)
    }
    return list(TopologicalSorter(needs).static_order())


@lru_cache(maxsize=4096)
def _outermost(formulas: tuple[sympy.Expr, ...]) -> list[Composite]:
    return [part for part in walk(*formulas, into_tensors=False) if isinstance(part, Composite)]


def replace_everywhere(expr: sympy.Expr, query: Any, value: Any, map: bool = False, **options: Any) -> Any:
    """SymPy's `replace`, which stops at a tensor, applied to the formula inside each tensor too."""
    new: dict[sympy.Basic, sympy.Expr] = {}
    replaced: dict[sympy.Basic, sympy.Basic] = {}

    def change(formula: sympy.Basic) -> sympy.Expr:
        result, found = sympy.Expr.replace(rebuilt(formula), query, value, map=True, **options)
        replaced.update(found)
        return result

    def rebuilt(part: sympy.Basic) -> sympy.Basic:
        if part not in new:
            arguments = tuple(rebuilt(argument) for argument in part.args)
            new[part] = part if arguments == part.args else part.func(*arguments)
        return new[part]

    with _doing("replace", {}):
        for tensor in composites_in(Composite, expr):
            new[tensor] = tensor.changed(change)
        result = change(expr)
    return (result, replaced) if map else result


@contextmanager
def _doing(task: object, done: dict[Composite, Any]) -> Iterator[None]:
    token = _progress.set((task, done))
    try:
        yield
    finally:
        _progress.reset(token)


@lru_cache(maxsize=4096)
def alike(first: sympy.Basic, second: sympy.Basic) -> bool:
    """Whether they were written the same. SymPy tells apart two tensors that were made apart."""
    if first == second or type(first) is not type(second):
        return first == second
    if isinstance(first, Composite):
        same = all(getattr(first, x) == getattr(second, x) for x in ("name", "notation", "shape", "settings"))
        pairs = zip(first.shown, second.shown, strict=False)
        return same and all(alike(*pair) for pair in pairs)
    if not first.args or len(first.args) != len(second.args):
        return False
    if first.is_Add or first.is_Mul:
        sides = (first.args, second.args), (second.args, first.args)
        return all(any(alike(x, y) for y in others) for own, others in sides for x in own)
    return all(map(alike, first.args, second.args))
