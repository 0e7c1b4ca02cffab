"""Writes the text of a random spec, using the whole language.

Restricted functions get operands inside their domain, and whatever is fed back is bounded or damped.
"""

from dataclasses import dataclass
from functools import partial

from tests.support.random_forms import UNMIXING, forms_for, indexed_start

HEADER = """\
import numpy as np
from scipy import sparse
from sympy import *
from srngen import *

X, H, N, K = dims({})
"""
SHAPES = [("H",)] * 6 + [("X",)] * 2 + [(), ("1",), ("N",), ("2*H",), ("N", "H"), ("N", "H"), ("H", "X")]
SHAPES += [("N", "H", "X"), ("3",)]
AXES = ("H", "H", "H", "X", "N", "3")

BOUNDED = ("tanh({})", "tanh({})", "sigmoid({})", "sin({})", "atan({})", "erf({})", "Min(1, Max(-1, {}))")
SMOOTH = (
    *BOUNDED,
    *("softplus({})", "cos({})", "asinh({})", "({})**2", "exp(-({})**2)", "log(1 + ({})**2)", "-({})"),
    *("sqrt(1 + ({})**2)", "1/(1 + exp(-({})))", "log(1 + exp({}))", "exp(tanh({}) - 0.5)", "2**sin({})"),
    *("({})/sqrt(H)", "Rational(1, 3)*({})", "1 - ({})", "({})*pi/4", "sigmoid({})**1.5", "tanh({})**3"),
)
# as_tensor hides an operand's sign from SymPy, which might otherwise reduce the whole to a scalar.
KINKED = (
    *("relu({})", "relu({})", "Abs({})", "floor({} + 0.37)", "Mod({}, 0.75)", "Max(-0.25, {})"),
    *("sign(as_tensor({}))", "Heaviside(as_tensor({}))", "Min(0, as_tensor({}))"),
    *("sqrt(Max(0, as_tensor({}) - 0.125))", "stop_gradient({})"),
    "surrogate(Heaviside({0}), like=sigmoid(4*{0}))",
    "surrogate(sign({0}), like={0})",
    "Piecewise((log({0}), {0} > 0.4), ({0}, True))",
    "Piecewise((0, Eq({0}, 0)), (atan(1/{0}), True))",
    "Piecewise((-1, {0} < -0.6), (sqrt({0}), {0} >= 0.2), ({0}**2, True))",
)
BINARY = (
    *("{} + {}", "{} + {}", "{} + {}", "{} - 2*{}", "{}*{}", "{}*{}", "sigmoid({})*{}", "{}/(1 + {}**2)"),
    *("Max({}, {})", "Min({}, {}, 0.5)", "atan2({}, 2 + sin({}))", "(1 + sigmoid({}))**tanh({})"),
    "surrogate({}, like={})",
    "Piecewise(({0}, {1} > 0.1), ({1}, True))",
    "Piecewise(({0}*{1}, ({0} > 0) & ({1} <= 0.3) | ({1} < -0.7)), (0.5, True))",
)


@dataclass
class Signal:
    name: str
    shape: tuple
    # The step of its newest value, relative to t, and whether the equation being written may read that.
    offset: int = 0
    ready: bool = True


class Writer:
    """Writes one spec. Each expression is a tensor with exactly the shape that was asked for."""

    def __init__(self, random, sizes):
        self.random = random
        self.lines, self.equations = [], []
        # The text and shape of what the innermost `grad` being written differentiates by.
        self.variable_of_grad = None
        # The least and the greatest value of each declaration that holds indices.
        self.ranges = {}
        self.params, self.statics, self.signals, self.named = [], [], [], []
        # In some specs all signals have one shape and are seldom mixed, so that RTRL has zeros to leave out.
        self.only_shape = random.choice([("H",), ("2*H",), ("N", "H"), ("3",)]) if self.chance(0.2) else None
        chosen = {"X": random.choice(sizes), "H": random.choice(sizes)}
        self.sizes = chosen | {"N": random.randint(1, 3), "K": random.randint(1, 4)}

    def spec(self):
        random = self.random
        for number in range(random.choice([0, 1, 1, 1, 1, 1, 1, 2, 2, 3])):
            shape = self.only_shape or (("X",) if number == 0 else random.choice(SHAPES))
            self.signals.append(Signal(self.declare("Input", f"x{number}", shape), shape))
        variables = [self.variable(number) for number in range(random.choice([1, 1, 2, 2, 2, 3, 3, 4, 5]))]
        self.signals += variables
        equations = self.equations
        for var in variables:
            equations.append(f"Eq({var.name}[t{' + 1' * var.offset}], {self.right_side(var)})")
            var.ready = True
        random.shuffle(equations)
        outputs = [var.name for var in variables if var is variables[-1] or self.chance(0.3)]
        if self.chance(0.08) and any(f"{var.name}[t - 1]" in text for var in variables for text in equations):
            outputs = []
        body = "".join(f"    {equation},\n" for equation in equations)
        header = HEADER.format(", ".join(f"{name}={size}" for name, size in self.sizes.items()))
        return (
            header
            + "\n".join(self.lines)
            + f"\nspec = Recurrence(\n{body}    outputs=[{', '.join(outputs)}],\n)\n"
            + f"ranges = {{name: x for name, x in {self.ranges}.items() if name in spec.declarations}}\n"
        )

    def chance(self, probability):
        return self.random.randrange(100) >= 100 * (1 - probability)

    def axis(self):
        return self.random.choice(AXES)

    def number(self, size):
        return eval(size, {}, self.sizes)

    def declare(self, kind, name, shape, *options):
        self.lines.append(f"{name} = {kind}({', '.join([repr(name), *shape, *options])})")
        return name

    def name(self, text, shape):
        """Bind a sub-expression to a Python name, so that it can be used again."""
        name = f"e{len(self.named)}"
        self.lines.append(f"{name} = {text}")
        self.named.append((name, shape))
        return name

    def variable(self, number):
        shape = self.only_shape or self.random.choice(SHAPES)
        initial = self.random.choice(
            [
                *[lambda: "0"] * 4,
                lambda: "0.5",
                lambda: self.param(shape),
                lambda: self.static(shape),
                lambda: f"tanh({self.param((*shape, 'X'))} @ {self.static(('X',))})",
                lambda: f"{self.param(())}*{self.static(self.narrower(shape))} - 1",
                lambda: indexed_start(self, shape),
            ]
        )()
        self.declare("Var", f"v{number}", shape, f"initial={initial}")
        return Signal(f"v{number}", shape, offset=int(self.chance(0.25)), ready=False)

    def right_side(self, var):
        if self.chance(0.04):
            return self.random.choice(["0", "1.5", self.param(self.narrower(var.shape))])
        if self.chance(0.08):
            return self.leaf(var.shape)
        shape = self.narrower(var.shape) if self.chance(0.08) else var.shape
        value = self.expression(shape, self.random.randint(1, 3))
        if self.chance(0.6):
            value = f"{value} + {self.convert(*self.read(self.random.choice(self.signals)), var.shape)}"
        if self.chance(0.15):
            return f"{self.read(var)[0]}/2 + tanh({value})"
        return self.random.choice([*BOUNDED, "({})/4"]).format(value)

    def narrower(self, shape):
        """A shape that broadcasts to this one."""
        kept = shape[self.random.randint(0, len(shape)) :]
        return tuple("1" if self.chance(0.3) else size for size in kept)

    def param(self, shape):
        if (same := [name for name, each in self.params if each == shape]) and self.chance(0.25):
            return self.random.choice(same)
        options = self.random.choice([[]] * 7 + [["trainable=False"], ["init=0.25"]])
        self.params.append((self.declare("Param", f"W{len(self.params)}", shape, *options), shape))
        return self.params[-1][0]

    def static(self, shape):
        if not (same := [name for name, each in self.statics if each == shape]):
            self.statics.append((self.declare("Static", f"s{len(self.statics)}", shape), shape))
        return same[0] if same else self.statics[-1][0]

    def weight(self, shape):
        """A Param, or something derived from Params."""
        form = self.random.choice(
            ["plain"] * 10 + ["masked", "transposed", "low rank", "sliced", "normalised"]
        )
        if form == "masked":
            return self.name(f"Abs({self.param(shape)})*{self.param(self.narrower(shape))}", shape)
        if form == "transposed" and len(shape) == 2:
            return f"{self.param(shape[::-1])}.T"
        if form == "low rank" and shape:
            return f"({self.param((*shape[:-1], '2'))} @ {self.param(('2', shape[-1]))})"
        if form == "sliced" and shape:
            return f"{self.param((f'2*({shape[0]})', *shape[1:]))}[{shape[0]}:]"
        if form == "normalised" and shape:
            return f"softmax({self.param(shape)})"
        return self.param(shape)

    def read(self, signal):
        lag = self.random.choice(
            ["0"] * 6 * signal.ready + ["1"] * (2 if signal.ready else 8) + ["2", "5", "K"]
        )
        return f"{signal.name}[t{' + 1' * signal.offset}{f' - {lag}' * (lag != '0')}]", signal.shape

    def leaf(self, shape):
        if self.variable_of_grad and self.chance(0.6):
            return self.convert(*self.variable_of_grad, shape)
        if not self.signals or self.chance(0.08):
            return self.random.choice([self.param, self.static])(shape)
        if (same := [name for name, each in self.named if each == shape]) and self.chance(0.2):
            return self.random.choice(same)
        fitting = [signal for signal in self.signals if signal.shape == shape and self.chance(0.6)]
        return self.convert(*self.read(self.random.choice(fitting or self.signals)), shape)

    def convert(self, text, old, new):
        """Any shape to any other, by a weight."""
        if old == new and (self.only_shape or self.chance(0.6)):
            return text
        if len(old) == 2 and len(new) == 2 and old[0] == new[0]:
            return f'einsum("nij,nj->ni", {self.weight((*new, old[1]))}, {text})'
        while len(old) > 1 and (len(old) + len(new) > 3 or self.chance(0.5)):
            text, old = f"matmul({text}, {self.weight(old[-1:])})", old[:-1]
        if len(new) > 2:
            column = self.convert(text, old, new[-1:])
            return f'einsum("ij,k->ijk", {self.weight(new[:-1])}, {column})'
        if len(old) == 1 and self.chance(0.2):
            return f"matmul({text}, {self.weight((*old, *new))})"
        if len(old) == 1:
            return f"matmul({self.weight((*new, *old))}, {text})"
        to, of = "ijk"[: len(new)], "abc"[: len(old)]
        return f'einsum("{to}{of},{of}->{to}", {self.weight((*new, *old))}, {text})'

    def expression(self, shape, depth):
        if depth == 0:
            return self.leaf(shape)
        forms = [self.smooth, self.kinked, self.binary, self.binary, self.binary, self.affine, self.reduced]
        if len(shape) < 3:
            forms += [self.product, self.contraction]
        if shape:
            forms += [self.normalised, self.sliced, self.gated, self.joined, self.reshaped]
        if self.chance(0.45):
            forms = [partial(form, self) for form in forms_for(shape)]
        if shape == self.only_shape and self.chance(0.8):
            forms = [self.smooth, self.binary, *(partial(form, self) for form in UNMIXING)]
        return self.name(self.random.choice(forms)(shape, depth - 1), shape)

    def smooth(self, shape, depth):
        return self.random.choice(SMOOTH).format(self.expression(shape, depth))

    def kinked(self, shape, depth):
        return self.random.choice(KINKED).format(self.expression(shape, depth))

    def binary(self, shape, depth):
        other = self.narrower(shape) if self.chance(0.3) else shape
        operands = [self.expression(shape, depth), self.expression(other, self.random.randint(0, depth))]
        self.random.shuffle(operands)
        return self.random.choice(BINARY).format(*operands)

    def affine(self, shape, depth):
        terms = [self.leaf(shape) for _ in range(self.random.randint(1, 3))]
        return " + ".join([*terms, self.param(self.narrower(shape))])

    def reduced(self, shape, depth):
        if len(shape) > 1:
            return self.smooth(shape, depth)
        operand = self.expression((*shape, self.axis()), depth)
        return self.random.choice(["total({})/2", "mean({})", "mean({}**2)"]).format(operand)

    def product(self, shape, depth):
        """A contraction of a computed value, or of several joined."""
        axes = [self.axis() for _ in range(self.random.choice([1, 1, 2, 3]))]
        parts = [self.expression((axis,), depth if axis is axes[0] else 0) for axis in axes]
        operand = parts[0] if len(parts) == 1 else f"concat({', '.join(parts)})"
        return f"matmul({self.weight((*shape, ' + '.join(axes)))}, {operand})"

    def contraction(self, shape, depth):
        """An einsum of any order: an index may be summed, a head, repeated, or on one operand alone."""
        sizes = dict(zip("ij", shape, strict=False))
        output = "".join(sizes)
        sizes |= {letter: self.axis() for letter in "ab"[: self.random.randint(not shape, 2)]}
        inputs, operands = [], []
        for _ in range(self.random.randint(1, 3)):
            letters = "".join(self.random.sample(list(sizes), self.random.randint(1, min(2, len(sizes)))))
            inputs.append(letters * 2 if len(letters) == 1 and self.chance(0.05) else letters)
            operands.append(
                self.expression(tuple(sizes[each] for each in inputs[-1]), min(depth, len(operands)))
            )
        if set(output) - set("".join(inputs)) or self.chance(0.5):
            summed = [letter for letter in sizes if letter not in output and self.chance(0.8)]
            letters = [*output, *summed][:3]
            self.random.shuffle(letters)
            inputs.insert(0, "".join(letters))
            operands.insert(0, self.weight(tuple(sizes[letter] for letter in letters)))
        return f'einsum("{",".join(inputs)}->{output}", {", ".join(operands)})'

    def normalised(self, shape, depth):
        return self.random.choice(["softmax({})", "layer_norm({}, 0.01)"]).format(
            self.expression(shape, depth)
        )

    def sliced(self, shape, depth):
        first, *rest = shape
        form = self.random.choice(["start", "end", "column", "row", "last"])
        if form == "last" and len(shape) < 3:
            return f"as_tensor({self.expression((*shape, 'N'), depth)})[..., -1]"
        if form == "row" and len(shape) < 3:
            return f"softplus({self.expression(('3', *shape), depth)})[1]"
        if form == "column" and rest:
            return f"sigmoid({self.expression((first, f'{rest[0]} + 2', *rest[1:]), depth)})[:, 1:-1]"
        whole = f"as_tensor({self.expression((f'{first} + X', *rest), depth)})"
        return f"{whole}[:{first}]" if form == "start" else f"{whole}[X:]"

    def gated(self, shape, depth):
        count = self.random.randint(2, 4)
        whole = self.expression((f"{count}*({shape[0]})", *shape[1:]), min(depth, 1))
        parts = [f"g{len(self.lines)}_{number}" for number in range(count)]
        self.lines.append(f"{', '.join(parts)} = split({whole}, {count})")
        gate, value = self.random.sample(parts, 2)
        return f"sigmoid({gate})*tanh({value})" + f" + {parts[-1]}" * self.chance(0.5)

    def joined(self, shape, depth):
        first, *rest = shape
        if first == "2*H":
            return f"concat({self.expression(('H', *rest), depth)}, {self.expression(('H', *rest), 0)})"
        # A shift register: the cut falls inside one of the parts.
        return f"concat({self.expression(('1', *rest), 0)}, {self.expression(shape, depth)})[:{first}]"

    def reshaped(self, shape, depth):
        if len(shape) == 1:
            heads = self.expression(("N", *shape), depth)
            return f"reshape({heads}, N*({shape[0]}))[-({shape[0]}):]"
        if len(shape) == 2 and self.chance(0.4):
            return f'einsum("ij->ji", {self.expression(shape[::-1], depth)})'
        if len(shape) == 2 and self.chance(0.4):
            column, row = (self.expression((size,), depth) for size in shape)
            return f"as_tensor({column})[:, None]*{row}"
        merged = (f"({shape[0]})*({shape[1]})", *shape[2:])
        return f"reshape({self.expression(merged, depth)}, {', '.join(shape)})"
