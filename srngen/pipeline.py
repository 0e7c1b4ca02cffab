"""From a spec to the Programs that a backend renders: lower, mask, derive and schedule."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from srngen.derive.tangent import Direction, with_tangents
from srngen.ir.lowering import Lowered, concrete_shape, lower
from srngen.ir.masks import OwnNames, with_lengths, with_resets
from srngen.ir.nodes import Rank, Source
from srngen.language.recurrence import Recurrence
from srngen.schedule.passes import Habits, Passes, make_programs


class Variant(NamedTuple):
    """All that tells one compiled form of a network from another. T and B are not among it."""

    # The Inputs and Statics that come as one-hot symbols.
    symbols: frozenset[str] = frozenset()
    lengths: bool = False
    resets: bool = False
    # The Params, Inputs and Statics to differentiate by; None for all.
    wrt: frozenset[str] | None = None
    # For RTRL: the changes of weights whose tangents are carried, in place of outputs and gradients.
    directions: tuple[Direction, ...] = ()


def lower_variant(
    spec: Recurrence, sizes: Mapping[str, int], variant: Variant
) -> tuple[Lowered, list[Source]]:
    """The masked Program, and the sources whose gradients are wanted."""
    lowered = lower(spec, sizes, variant.symbols)
    if variant.directions:
        lowered = with_tangents(lowered, variant.directions)
    names = OwnNames.beside(spec.declarations)
    step = with_resets(lowered.step, lowered.initial, names) if variant.resets else lowered.step
    step = with_lengths(step, names) if variant.lengths else step
    trainable = {name: param for name, param in spec.params.items() if param.trainable}
    groups = [
        ("params", Rank.CONSTANT, trainable),
        ("inputs", Rank.STEP, spec.inputs),
        ("inputs", Rank.SEQUENCE, spec.statics),
    ]
    wanted = [
        step.graph.source(group, name, concrete_shape(declaration, sizes), rank)
        for group, rank, declarations in groups
        for name, declaration in declarations.items()
        if name not in variant.symbols and (variant.wrt is None or name in variant.wrt)
    ]
    return replace(lowered, step=step), wanted


def make_passes(spec: Recurrence, lowered: Lowered, wanted: list[Source] | None, habits: Habits) -> Passes:
    return Passes(spec.name, spec.doc, make_programs(lowered.step, wanted, habits))
