"""Complex values, rewritten as pairs of real ones. What is stored has a last axis of 2."""

from collections.abc import Iterable
from functools import reduce
from itertools import product

import sympy
from sympy import S
from sympy.codegen.cfunctions import expm1, hypot

from srngen.language.complex_values import REAL_VALUED, is_complex
from srngen.language.composite import walk
from srngen.language.declarations import Declaration, Read, Var
from srngen.language.expressions import shape_of
from srngen.language.functions import as_tensor, broadcast_to
from srngen.language.reductions import Guard, guard
from srngen.language.rewriting import Rewrite
from srngen.language.tensors import Concat, Einsum, Elementwise, Tensor, Window, tensors_in
from srngen.scalars import Surrogate

# The real and the imaginary part. Either may have fewer axes than the value, or be the number 0.
Pair = tuple[sympy.Expr, sympy.Expr]


def has_pairs(parts: Iterable[sympy.Basic]) -> bool:
    return any(isinstance(x, sympy.arg) or (not x.args and is_complex(x)) for x in parts)


class Pairs(Rewrite):
    """`of` takes what is real or is stored, and `parts` any value."""

    def __init__(self) -> None:
        super().__init__()
        self.pairs: dict[sympy.Expr, Pair] = {}

    def value_of(self, var: Var, value: sympy.Expr) -> sympy.Expr:
        for tensor in tensors_in(value):
            self.parts(tensor)
        if var.is_real or value == 0:
            return self.of(value)
        shape = shape_of(value)
        columns = tuple(broadcast_to(part, shape)[..., None] for part in self.parts(value))
        return Concat.make((*shape, 2), operands=columns, axis=len(shape), notation="{}", arguments=(value,))

    def aliases(self, written: dict[sympy.Expr, str]) -> dict[sympy.Expr, str]:
        return super().aliases(written) | {
            part: f"{name}_{suffix}"
            for value, name in written.items()
            for part, suffix in zip(self.pairs.get(value, ()), ("re", "im"), strict=False)
            if isinstance(part, Tensor) and f"{name}_{suffix}" not in written.values()
        }

    def made_of(self, part: sympy.Basic) -> tuple[sympy.Basic, ...]:
        return self.pairs.get(part) or super().made_of(part)

    def made(self, part: sympy.Basic) -> sympy.Basic:
        if isinstance(part, Var) and not part.is_real:
            return part.rewritten((*part.shape, 2), pairs=True, initial=self.value_of(part, part.initial))
        if isinstance(part, Declaration) and not part.is_real:
            return part.rewritten((*part.shape, 2), pairs=True)
        if isinstance(part, Window) and not part.is_real:
            return part.rewritten((*part.shape, 2), operands=tuple(map(self.of, part.operands)))
        if (value := self._real_value(part)) is not None:
            return Elementwise.make(shape_of(part), operands=(value,), notation="{}", arguments=(part,))
        return super().made(part)

    def _real_value(self, part: sympy.Basic) -> sympy.Expr | None:
        """Of an operation that makes a real value from complex ones."""
        if isinstance(part, sympy.arg):
            return _angle(self.parts(part.args[0]))
        if (
            part.is_Pow
            and isinstance(part.base, sympy.Abs)
            and part.exp == 2
            and is_complex(part.base.args[0])
        ):
            # Unlike a square of hypot, this has its curvature at 0.
            return sum(x**2 for x in self.parts(part.base.args[0]))
        if not isinstance(part, (*REAL_VALUED, sympy.Add, sympy.Mul)) or not any(map(is_complex, part.args)):
            return None
        if not isinstance(part, REAL_VALUED):
            return self._of_formula(part)[0]
        pair = self.parts(part.args[0])
        return hypot(*pair) if isinstance(part, sympy.Abs) else pair[isinstance(part, sympy.im)]

    def parts(self, value: sympy.Expr) -> Pair:
        if value not in self.pairs:
            if not is_complex(value):
                return self.of(value), S.Zero
            real, imaginary = self._of_tensor(value) if isinstance(value, Tensor) else self._of_formula(value)
            self.pairs[value] = _shown(real, "re({})", value), _shown(imaginary, "im({})", value)
        return self.pairs[value]

    def _of_tensor(self, tensor: Tensor) -> Pair:
        if isinstance(tensor, Read | Declaration | Window):
            return self.of(tensor)[..., 0], self.of(tensor)[..., 1]
        pairs, shapes = list(map(self.parts, tensor.operands)), list(map(shape_of, tensor.operands))

        def applied(operands: Iterable[sympy.Expr]) -> Tensor:
            operands = tuple(map(broadcast_to, operands, shapes))
            return tensor.rewritten(tensor.shape, operands=operands, arguments=tensor.shown)

        if isinstance(tensor, Einsum):
            terms: list[list[sympy.Expr]] = [[], []]
            for choice in product(*([side for side in (0, 1) if pair[side] != 0] for pair in pairs)):
                term = applied(pair[side] for pair, side in zip(pairs, choice, strict=True))
                terms[sum(choice) % 2].append((-1) ** (sum(choice) // 2) * term)
            return sympy.Add(*terms[0]), sympy.Add(*terms[1])
        # The rest are linear in all operands but an index.
        real, imaginary = zip(*pairs, strict=True)
        return applied(real), applied(imaginary if isinstance(tensor, Concat) else (imaginary[0], *real[1:]))

    def _of_formula(self, expr: sympy.Expr) -> Pair:
        if expr is sympy.I:
            return S.Zero, S.One
        if expr.is_Mul:
            return reduce(_times, map(self.parts, _slowest_first(expr.args)))
        if isinstance(expr, sympy.Piecewise):
            branches = [[(part, self.of(when)) for part in self.parts(value)] for value, when in expr.args]
            return tuple(sympy.Piecewise(*side) for side in zip(*branches, strict=True))
        first, *others = pairs = list(map(self.parts, expr.args))
        if expr.is_Add or isinstance(expr, Surrogate | sympy.UnevaluatedExpr):
            return tuple(expr.func(*side) for side in zip(*pairs, strict=True))
        if isinstance(expr, sympy.conjugate):
            return first[0], -first[1]
        if function := {sympy.exp: _exp, expm1: _expm1, sympy.log: _log, sympy.sign: _sign}.get(expr.func):
            return function(first)
        if expr.exp.is_Number and expr.exp % 1 in (0, 0.0):
            return _power(_reciprocal(first) if expr.exp < 0 else first, abs(int(expr.exp)))
        return _exp(_times(others[0], _log(first)))


def _shown(part: sympy.Expr, notation: str, value: sympy.Expr) -> sympy.Expr:
    if part.is_number:
        return part
    return Elementwise.make(shape_of(part), operands=(part,), notation=notation, arguments=(value,))


def _slowest_first(factors: tuple[sympy.Expr, ...]) -> list[sympy.Expr]:
    """Those that no step changes go first, so that their product can leave the loop."""
    timed = {factor: any(isinstance(x, Read) for x in walk(factor)) for factor in factors}
    ordered = []
    for pace in False, True:
        group = [factor for factor in factors if timed[factor] == pace]
        ordered += [sympy.Mul(*(x for x in group if not is_complex(x))), *filter(is_complex, group)]
    return ordered


def _kept(real: sympy.Expr, imaginary: sympy.Expr) -> Pair:
    """Each part computed once, and as written."""
    first, second = (part if part.is_Atom else as_tensor(part) for part in (real, imaginary))
    return first, second


def _times(left: Pair, right: Pair) -> Pair:
    (a, b), (c, d) = left, right
    return _kept(a * c - b * d, a * d + b * c)


def _power(base: Pair, count: int) -> Pair:
    if count < 2:
        return base if count else (S.One, S.Zero)
    even = _power(_times(base, base), count // 2)
    return _times(even, base) if count % 2 else even


def _reciprocal(pair: Pair) -> Pair:
    """Scaled, so that no square overflows. Any scale gives the same result, so it needs no slope."""
    largest = Surrogate(sympy.Max(*map(abs, pair)), 0)
    scale = Guard.make(shape_of(largest), operands=(largest,), notation="{}")
    a, b = _kept(pair[0] / scale, pair[1] / scale)
    square = as_tensor(a**2 + b**2)
    a, b = _kept(a / square, -b / square)
    return _kept(a / scale, b / scale)


def _exp(pair: Pair) -> Pair:
    size, angle = _kept(sympy.exp(pair[0]), pair[1])
    return size * sympy.cos(angle), size * sympy.sin(angle)


def _expm1(pair: Pair) -> Pair:
    return expm1(pair[0]) * sympy.cos(pair[1]) - 2 * sympy.sin(pair[1] / 2) ** 2, _exp(pair)[1]


def _log(pair: Pair) -> Pair:
    return _kept(sympy.log(hypot(*pair)), _angle(pair))


def _sign(pair: Pair) -> Pair:
    size = as_tensor(hypot(*pair))
    divisor = guard((size, sympy.Ne(size, 0)), (1, True))
    return _kept(pair[0] / divisor, pair[1] / divisor)


def _angle(pair: Pair) -> sympy.Expr:
    return sympy.atan2(*map(as_tensor, pair[::-1]))
