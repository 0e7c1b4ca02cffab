"""A spec's equations as they would stand on paper, which is not always as they are best computed.

Constants become named matrices, sparse ones too, and each complex value two real ones. A convolution and a
running sum become sums over the pairs of indices that meet a condition.
"""

from collections.abc import Collection
from dataclasses import replace
from string import ascii_letters
from typing import Any, NamedTuple

import sympy

from srngen.language import limits, tensors
from srngen.language.composite import walk
from srngen.language.declarations import Declaration, Input, Param, Read, Static, Var
from srngen.language.equations import Equation
from srngen.language.expressions import shape_of
from srngen.language.functions import as_tensor, broadcast_to, shaped
from srngen.language.pairs import Pair, Pairs
from srngen.language.recurrence import Recurrence
from srngen.language.reductions import guard, total
from srngen.language.rewriting import Rewrite
from srngen.language.sizes import t
from srngen.language.sparse import Sparse, SparseProducts
from srngen.language.tensors import Arange, Constant, Einsum, Reshape, Tensor

_ALONG_AXES = ("amax", "amin", "argmax", "logsumexp", "log_softmax", "softmax")


class Along(Tensor):
    """One of the functions above, of its one operand."""

    function: str
    axes: tuple[int, ...]


class Spread(Tensor):
    """Operands (values, index): a ScatterAdd along any axis, whose index broadcasts to the values."""

    axis: int


class Paper(NamedTuple):
    spec: Recurrence
    # What the frozen Params that are not the spec's own stand for.
    constants: dict[str, Constant]
    # For the real and the imaginary part of a complex declaration: its name, and 0 or 1.
    parts: dict[str, tuple[str, int]]


def on_paper(spec: Recurrence) -> Paper:
    equations, aliases = spec.written, spec.aliases
    found = list(walk(*(x for each in equations.values() for x in (each.value, each.var.initial))))
    too_large = any(isinstance(x, Sparse) and x.shape[0] * x.shape[1] > limits.ELEMENTS for x in found)
    taken = {*spec.declarations, *aliases.values()}
    functions, parts = _Functions(aliases, spec.declarations, taken), _Parts(taken)
    for rewrite in [SparseProducts(found)] * too_large + [functions]:
        equations = {name: each.rewritten(rewrite) for name, each in equations.items()}
        aliases = {x: name for x, name in rewrite.aliases(aliases).items() if not isinstance(x, Param)}
    equations = {x.var.name: x for each in equations.values() for x in parts.equations(each)}

    signals = [x for each in equations.values() for x in (each.var, *(y.declaration for y in each.reads))]
    formulas = [*(each.value for each in equations.values()), *(x.initial for x in signals)]
    used = {x.name: x for x in walk(*signals, *formulas) if isinstance(x, Declaration)}
    order = [half for name in spec.declarations for half in parts.names(name)] + list(functions.constants)
    declarations = {name: used[name] for name in order if name in used}
    kinds = {"params": Param, "inputs": Input, "statics": Static, "vars": Var}
    twin = spec.with_fields(
        equations=equations,
        declarations=declarations,
        outputs=tuple(declarations[half] for var in spec.outputs for half in parts.names(var.name)),
        aliases=parts.aliases(aliases),
        **{
            key: {x: y for x, y in declarations.items() if isinstance(y, kind)} for key, kind in kinds.items()
        },
    )
    halves = {x.name: (name, side) for name, pair in parts.halves.items() for side, x in enumerate(pair)}
    return Paper(twin, functions.constants, halves)


def _unused(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    taken.add(name)
    return name


class _Functions(Rewrite):
    def __init__(self, aliases: dict[sympy.Expr, str], declared: Collection[str], taken: set[str]) -> None:
        super().__init__()
        self.names = {
            x: name for x, name in aliases.items() if isinstance(x, Constant) and name not in declared
        }
        self.taken, self.constants, self._params = taken, dict[str, Constant](), dict[Any, Param]()

    def made(self, part: sympy.Basic) -> sympy.Basic:
        if isinstance(part, Constant):
            return self._param(part)
        function = getattr(part, "function", "")
        if function in _ALONG_AXES:
            v = broadcast_to(self.of(part.arguments[0]), part.across)
            value = Along.make(
                part.shape, operands=(v,), function=function, axes=part.axes, notation=part.notation
            )
            return part.rewritten(part.shape, operands=(value,))
        if function == "one_hot":
            index = broadcast_to(self.of(part.arguments[0]), part.shape[:-1])[..., None]
            return part.rewritten(part.shape, operands=(_spread(sympy.S.One, index, -1, part.shape),))
        part = super().made(part)
        match part:
            case tensors.Cumsum():
                return _as(part, _running_sum(part.operands[0], part.axis))
            case Einsum(operands=(tensors.Patches() as patches, kernel)):
                return _as(part, _convolution(patches, kernel, part.shape))
            case Reshape(operands=(tensors.Gather(operands=(table, Reshape(operands=(index,)))) as flat,)):
                before, after, own = flat.shape[: flat.axis], flat.shape[flat.axis + 1 :], shape_of(index)
                if own[1:] and part.shape == (*before, *own, *after):
                    table = shaped(table, *shape_of(table)[: flat.axis + 1], *[1] * len(own[1:]), *after)
                    index = shaped(index, *[1] * len(before), *own, *[1] * len(after))
                    return _as(part, flat.rewritten(part.shape, operands=(table, index)))
            case tensors.ScatterAdd(operands=(Reshape(operands=(values,)), Reshape(operands=(index,)))):
                size, *row = part.shape
                if (own := shape_of(index))[1:] and shape_of(values) == (*own, *row):
                    sums = _spread(values, shaped(index, *own, *[1] * len(row)), 0, (size, *own[1:], *row))
                    return _as(part, total(sums, axis=tuple(range(1, len(own)))))
        return part

    def _param(self, constant: Constant) -> Param:
        if (content := (constant.shape, constant.digest)) not in self._params:
            numbered = sum(x not in self.names for x in self.constants.values())
            name = self.names.get(constant) or _unused(f"C_{numbered + 1}", self.taken)
            self.constants[name], self._params[content] = (
                constant,
                Param(name, *constant.shape, trainable=False),
            )
        return self._params[content]


def _as(tensor: Tensor, value: sympy.Expr) -> Tensor:
    """A value that `grad` still knows for this tensor."""
    return tensors.Elementwise.make(
        tensor.shape, operands=(value,), notation=tensor.notation, arguments=tensor.shown
    )


def _spread(values: sympy.Expr, index: Tensor, axis: int, shape: tuple[Any, ...]) -> Tensor:
    return Spread.make(
        shape, operands=(values, index), axis=axis % len(shape), notation="scatter_add({}, {})"
    )


def _counters(*sizes: sympy.Expr) -> list[Tensor]:
    """An arange along each axis."""
    return [shaped(Arange.of(size), size, *[1] * len(sizes[axis + 1 :])) for axis, size in enumerate(sizes)]


def _sum_where(terms: list[tuple[sympy.Expr, str]], output: str, shape: tuple[Any, ...]) -> Tensor:
    """An einsum, in which a condition counts as 1 or 0."""
    operands = tuple(x if isinstance(x, sympy.Expr) else guard((1, x), (0, True)) for x, _ in terms)
    notation = f"einsum({', '.join(['{}'] * len(terms))})"
    return Einsum.make(
        shape, operands=operands, inputs=tuple(x for _, x in terms), output=output, notation=notation
    )


def _running_sum(v: sympy.Expr, axis: int) -> Tensor:
    shape = shape_of(v)
    (i, j), letters = _counters(shape[axis], shape[axis]), ascii_letters[: len(shape)]
    return _sum_where(
        [(j <= i, letters[axis] + "z"), (v, letters.replace(letters[axis], "z"))], letters, shape
    )


def _convolution(patches: tensors.Patches, kernel: sympy.Expr, shape: tuple[Any, ...]) -> Tensor:
    (v,), count = patches.operands, len(shape) - 1
    at, window, read = "xyz"[:count], "ijk"[:count], "uvw"[:count]
    terms = [(kernel, f"{window}cf"), (v, f"{read}c")]
    for axis, size in enumerate(shape_of(v)[:count]):
        taps = patches.shape[count + axis]
        i, k, j = _counters(shape[axis], taps, size)
        place = as_tensor(i + k - int(patches.padding != "valid") * sympy.floor((taps - 1) / 2))
        place = as_tensor(sympy.Mod(place, size)) if patches.padding == "circular" else place
        terms.append((sympy.Eq(place, j), at[axis] + window[axis] + read[axis]))
    return _sum_where(terms, f"{at}f", shape)


class _Parts(Pairs):
    """Each complex declaration becomes two, where the compiler has one with a last axis of 2."""

    def __init__(self, taken: set[str]) -> None:
        super().__init__()
        self.taken, self.halves = taken, dict[str, tuple[Any, ...]]()

    def names(self, name: str) -> list[str]:
        return [half.name for half in self.halves[name]] if name in self.halves else [name]

    def equations(self, equation: Equation) -> list[Equation]:
        reads = tuple(half[t + x.offset] for x in equation.reads for half in self._declared(x.declaration))
        pairs = zip(self._declared(equation.var), self._whole(equation.value), strict=False)
        return [replace(equation, var=var, value=value, reads=reads) for var, value in pairs]

    def _whole(self, value: sympy.Expr) -> Pair:
        for tensor in tensors.tensors_in(value):
            self.parts(tensor)
        return self.parts(value)

    def _declared(self, declaration: Declaration) -> tuple[Any, ...]:
        if declaration.is_real:
            return (self.of(declaration),)
        if declaration.name not in self.halves:
            options: list[dict[str, Any]] = [{}, {}]
            if isinstance(declaration, Var):
                options = [{"initial": part} for part in self._whole(declaration.initial)]
            elif isinstance(declaration, Param):
                options = [{"trainable": declaration.trainable}] * 2
            self.halves[declaration.name] = tuple(
                type(declaration)(
                    _unused(f"{declaration.name}_{part}", self.taken), *declaration.shape, **own
                )
                for part, own in zip(("re", "im"), options, strict=True)
            )
        return self.halves[declaration.name]

    def _of_tensor(self, tensor: Tensor) -> Pair:
        if isinstance(tensor, Declaration):
            return self._declared(tensor)
        if isinstance(tensor, Read):
            return tuple(half[t + tensor.offset] for half in self._declared(tensor.declaration))
        if isinstance(tensor, tensors.Window):
            oldest, newest = tensor.operands
            return tuple(
                x[t + oldest.offset : t + newest.offset + 1] for x in self._declared(oldest.declaration)
            )
        return super()._of_tensor(tensor)

    def _of_formula(self, expr: sympy.Expr) -> Pair:
        if not (expr.is_Pow and expr.exp.is_Integer and expr.exp < 0):
            return super()._of_formula(expr)
        # On paper no square overflows, so nothing is scaled.
        real, imaginary = self.parts(expr.base**-expr.exp)
        square = as_tensor(real**2 + imaginary**2)
        return as_tensor(real / square), as_tensor(-imaginary / square)
