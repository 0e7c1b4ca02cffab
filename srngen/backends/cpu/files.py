"""The generated files: the network's header and source, its scalar functions, and the runtime's header."""

import math

import numpy as np
import sympy

from srngen.backends.cpu.blocking import Limits
from srngen.backends.cpu.declarations import Declarations, collections
from srngen.backends.cpu.function import Function
from srngen.backends.cpu.products import Panel
from srngen.backends.cpu.sums import LONGEST_SUM
from srngen.backends.cpu.target import LIBMVEC_FUNCTIONS, Target
from srngen.backends.printer import CPrinter
from srngen.backends.rendering import render_template
from srngen.backends.scalar_functions import definitions, used_primitives
from srngen.schedule.module import Module

# With more products than this, a copy of the one-row tile in each takes too long to compile.
_FEW_PRODUCTS = 20


def render_files(
    module: Module, functions: list[Function], target: Target, dtype: np.dtype
) -> dict[str, str]:
    """The source comes first. The runtime depends on nothing but the target and the dtype."""
    declarations, single = Declarations(module), dtype == np.float32
    machine = {"target": target, "single": single, "lanes": target.lanes(dtype)}
    stem, runtime = declarations.stem, f"srngen_{target.name}_{dtype.name}"
    panels = [
        Panel(vectors + 1, masked) for vectors in range(target.widest_panel) for masked in (False, True)
    ]
    context = {
        "module": module,
        "declarations": declarations,
        "collections": collections,
        "functions": functions,
        "stem": stem,
        "runtime": runtime,
        "real": "float" if single else "double",
        "inline_rows": max(len(each.products) for each in functions) <= _FEW_PRODUCTS,
        "limits_of": limits_of,
    }
    return {
        f"{stem}.c": render_template("cpu/kernels.c.j2", **context, **machine),
        f"{stem}.h": render_template("cpu/network.h.j2", **context),
        **header(f"{stem}_scalars", render_scalars(module, target, dtype)),
        **header(
            runtime, render_template("cpu/runtime.h.j2", panels=panels, longest_sum=LONGEST_SUM, **machine)
        ),
    }


def limits_of(function: Function, functions: list[Function]) -> Limits:
    """The tape is laid out by group, so all entry points that use it divide the sequences alike."""
    alike = [x.blocking.limits for x in functions if x.entry.uses_tape == function.entry.uses_tape]
    return Limits(*map(max, zip(*alike, strict=True)))


def header(stem: str, text: str) -> dict[str, str]:
    return {f"{stem}.h": render_template("header.j2", guard=f"{stem}_h", text=text)}


def render_scalars(module: Module, target: Target, dtype: np.dtype, real_time: bool = False) -> str:
    """The functions that a module calls. In `real_time`, none of srngen's own branches on its argument."""
    return definitions(
        used_primitives(module, "c"),
        "cpu/math.c.j2",
        target=target,
        single=dtype == np.float32,
        lanes=target.lanes(dtype),
        real_time=real_time,
        libmvec_functions=LIBMVEC_FUNCTIONS,
        number=CPrinter(dtype).number,
        factorial=math.factorial,
        bernoulli=sympy.bernoulli,
        pi=sympy.pi,
        digits=_digits,
    )


def _digits(fraction: sympy.Expr, bits: int, count: int) -> list[int]:
    """The first digits of a number below 1, in base 2**bits."""
    whole = int(fraction.evalf(bits * count) * 2 ** (bits * count))
    return [whole >> (bits * place) & (2**bits - 1) for place in reversed(range(count))]
