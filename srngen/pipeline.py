"""The compiler on one page: from a spec to the Module that a backend renders and `explain` prints.

    Recurrence --lower--> Program --optimise, derive--> Programs --schedule--> Plans, with their buffers

Each stage takes a Program and returns one, which is checked before the next stage runs.
"""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple, Protocol

import numpy as np

from srngen.derive.adjoint import adjoint
from srngen.derive.ensemble import as_ensemble, as_static
from srngen.derive.tangent import Direction, with_tangents
from srngen.ir.annotations import annotate
from srngen.ir.masks import OwnNames, with_lengths, with_resets
from srngen.ir.nodes import Shape, Source
from srngen.ir.program import Lowered, Program
from srngen.ir.signature import Signature, adjoint_signature, forward_signature
from srngen.language.recurrence import Recurrence
from srngen.lowering.equations import lower
from srngen.schedule.array_operations import fuse_products, repeat_biases
from srngen.schedule.buffers import BufferAssignment, TapeBuffers, tape_of
from srngen.schedule.checkpoints import with_replay
from srngen.schedule.composites import expand_composites
from srngen.schedule.contractions import has_choice_of_order, merge_contractions, order_contractions
from srngen.schedule.gathers import gather_in_shape
from srngen.schedule.lanes import fold_batch
from srngen.schedule.layouts import reorder_states
from srngen.schedule.module import Capabilities, EntryPoint, Module
from srngen.schedule.plan import make_plan
from srngen.schedule.planes import split_into_planes
from srngen.schedule.powers import expand_powers
from srngen.schedule.products import lower_products
from srngen.schedule.resident import copy_oldest_rows, make_resident_plan
from srngen.schedule.rows import chain_deposits
from srngen.schedule.scatters import simplify_scatters
from srngen.schedule.single_steps import add_products_last, first_rows, make_step_plan
from srngen.schedule.slices import push_slices
from srngen.schedule.storage import place_parts, separate_results
from srngen.schedule.sums import merge_sums, reduce_as_stored
from srngen.schedule.tape import cut_tape
from srngen.schedule.tiles import find_nests


class Form(NamedTuple):
    """A network derived from the spec's own. It is called as any other is, with more or larger arrays."""

    # Forward mode, once for each order. Each adds a tangent for every state and output, and for its seeds.
    tangents: tuple[Direction, ...] = ()
    # The Params, and tangents of Params, of which each sequence has its own. They are passed as Statics.
    per_sequence: frozenset[str] = frozenset()
    # Those that all sequences share, but whose gradients come apart, as those of Statics do.
    separate: frozenset[str] = frozenset()
    # (n,) if each sequence is itself a batch of n, along an axis in front of every input, state and output.
    inner_batch: Shape = ()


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
    form: Form = Form()
    # Whether the tape has a copy of the weights that the adjoint reads. Otherwise `backward` is given them.
    tapes_params: bool = True


class Planner(Hashable, Protocol):
    """What a backend says of the code that it wants."""

    capabilities: Capabilities

    def by_batch(self, step: Program, dtype: np.dtype) -> tuple[float, Capabilities]: ...


class Pipeline:
    """A spec at fixed sizes, which is lowered once for all the modules that take the same symbols."""

    def __init__(self, spec: Recurrence, sizes: Mapping[str, int], dtype: np.dtype, form: Form) -> None:
        self.spec = spec
        self._lowered = cache(partial(lower, spec, sizes))
        self._by_batch = cache(lambda x: x.by_batch(self.lowered(Variant(form=form))[0].step, dtype))

    def lowered(self, variant: Variant) -> tuple[Lowered, list[Source]]:
        """In a graph of its own, since the names in generated code follow a graph's history."""
        once = self._lowered(variant.symbols)
        graph = once.step.graph.fork()
        own = replace(once, step=replace(once.step, graph=graph), initial=replace(once.initial, graph=graph))
        return as_variant(self.spec, own, variant)

    def capabilities(self, backend: Planner, batch: int) -> Capabilities:
        min_batch, for_many = self._by_batch(backend)
        return for_many if batch >= min_batch else backend.capabilities

    def module(
        self, variant: Variant, capabilities: Capabilities, training: bool = True
    ) -> tuple[Module, Lowered, list[Source] | None]:
        """With the Programs that it was made from, and the sources whose gradients it gives."""
        lowered, sources = self.lowered(variant)
        wanted, spec = sources if training else None, self.spec
        module = make_module(
            lowered.step, lowered.declared, wanted, capabilities, spec.name, spec.doc, variant.tapes_params
        )
        return module, lowered, wanted


def lower_variant(
    spec: Recurrence, sizes: Mapping[str, int], variant: Variant
) -> tuple[Lowered, list[Source]]:
    """One step as a Program, with its tangents and masks, and the sources whose gradients are wanted."""
    return as_variant(spec, lower(spec, sizes, variant.symbols), variant)


def as_variant(spec: Recurrence, lowered: Lowered, variant: Variant) -> tuple[Lowered, list[Source]]:
    """The same, from a spec that has been lowered."""
    form = variant.form
    for direction in form.tangents:
        lowered = with_tangents(lowered, [direction], outputs=True)
    if variant.directions:
        lowered = with_tangents(lowered, variant.directions)
    step, names = lowered.step, OwnNames.beside(spec.declarations)
    if variant.resets:
        step = with_resets(step, lowered.initial, names)
    if variant.lengths:
        step = with_lengths(step, names)
    lowered = replace(lowered, step=step)
    if form.per_sequence or form.inner_batch:
        # Products are ordered first, while weights and one-hot symbols can still be told from other values.
        ordered = replace(lowered, step=_run(step, order_contractions))
        lowered = as_ensemble(ordered, form.per_sequence, form.inner_batch)
    fixed = variant.symbols.union(name for name, param in spec.params.items() if not param.trainable)
    asked = [x for x in lowered.declared if variant.wrt is None or x.name in variant.wrt]
    return lowered, [
        as_static(step.graph, x) if x.name in form.separate else x for x in asked if x.name not in fixed
    ]


def make_module(
    step: Program,
    declared: Sequence[Source],
    wanted: Collection[Source] | None,
    backend: Capabilities,
    name: str,
    doc: str = "",
    tapes_params: bool = True,
) -> Module:
    """The entry point `infer`, and `forward` and `backward` unless no gradients are wanted."""
    # The order of products that suits inference would have the adjoint compute one of them again.
    two_orders = backend.chunks_time and has_choice_of_order(step)
    optimised = optimise(step, backend, for_inference=two_orders)
    infer = _folded(_run(optimised, expand_composites), backend)
    entries = [schedule("infer", infer, forward_signature(step, declared, tape=False), {}, backend)]
    if wanted is not None:
        optimised = optimise(step, backend) if two_orders else optimised
        derived = adjoint(optimised, wanted)
        pair = _run(optimised, expand_composites), _run(derived, expand_composites)
        forward, backward = cut_tape(*(with_replay(*pair) if backend.tiles else pair), tapes_params)
        signature = forward_signature(step, declared, tape=True)
        reverse = adjoint_signature(backward, signature, tapes_params)
        forward, backward = _folded(forward, backend), _folded(backward, backend)
        tape = tape_of(forward)
        entries.append(schedule("forward", forward, signature, tape, backend))
        entries.append(schedule("backward", backward, reverse, tape, backend))
    return Module(name, doc, {entry.name: entry for entry in entries})


def make_stream(lowered: Lowered, name: str, doc: str = "") -> Module:
    """The entry points of real-time C: `run`, a step at a time, and `reset`, which starts its delays."""
    backend = Capabilities(fuses=True, chunks_time=True, single_steps=True)

    def entry(name: str, program: Program) -> EntryPoint:
        optimised = _run(optimise(program, backend, for_inference=True), expand_composites, add_products_last)
        return schedule(name, optimised, forward_signature(program, lowered.declared, False), {}, backend)

    run = entry("run", lowered.step)
    reset = entry("reset", first_rows(lowered.initial, list(run.program.feeds)))
    return Module(name, doc, {"run": run, "reset": reset})


def optimise(program: Program, backend: Capabilities, for_inference: bool = False) -> Program:
    """The passes that come before differentiation, so that the adjoint gains from them too."""
    program = _run(program, partial(order_contractions, for_inference=for_inference), merge_contractions)
    if backend.tiles:
        program = _run(program, split_into_planes, reorder_states)
    return _run(program, push_slices) if backend.fuses else program


def schedule(
    name: str, program: Program, signature: Signature, tape: TapeBuffers, backend: Capabilities
) -> EntryPoint:
    """The passes that come after it, and then what runs when and where each value is kept."""
    if backend.chunks_time:
        program = _run(program, expand_powers, gather_in_shape, merge_sums, chain_deposits)
    if backend.chunks_time and backend.batch_lanes == 1:
        # Lanes along the batch have to stay last, though the caller's arrays have them first.
        program = _run(program, reduce_as_stored)
    if backend.resident_loops:
        program = _run(program, simplify_scatters, copy_oldest_rows)
    if backend.fuses:
        # Products that run over a chunk need evenly spaced rows, which the caller's arrays do not have.
        products = partial(lower_products, chunked=backend.chunks_time)
        results = partial(separate_results, copy_all=backend.chunks_time)
        program = _run(program, products, results, place_parts)
    else:
        program = _run(program, fuse_products, repeat_biases, separate_results)
    if backend.resident_loops:
        plan = make_resident_plan(program)
    elif backend.single_steps:
        plan = make_step_plan(program)
    else:
        plan = make_plan(
            program,
            fused=backend.fuses,
            chunked=backend.chunks_time,
            nests=find_nests(program) if backend.tiles else (),
        )
    buffers = BufferAssignment(plan.program, signature, tape, backend.fuses, backend.batch_lanes)
    return EntryPoint(name, signature, plan, buffers, annotate(plan.program), backend.batch_lanes)


def _folded(program: Program, backend: Capabilities) -> Program:
    if backend.batch_lanes == 1:
        return program
    # Sums merge first, since folding puts a sum across the lanes between each and their total.
    return _run(program, merge_sums, partial(fold_batch, lanes=backend.batch_lanes))


def _run(program: Program, *passes: Callable[[Program], Program]) -> Program:
    for each in passes:
        program = each(program).checked()
    return program
