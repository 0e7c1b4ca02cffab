"""The equations, run as they read: one sequence at a time, one step at a time."""

from dataclasses import dataclass
from functools import partial
from operator import itemgetter

import numpy as np
import sympy

from srngen.language.declarations import Declaration, Read
from srngen.language.tensors import Tensor, Window, tensors_in
from srngen.verify.arithmetic import Arithmetic
from srngen.verify.dual import Dual
from srngen.verify.elementwise import Known, compute
from srngen.verify.layout import Layout
from srngen.verify.operations import evaluate
from srngen.verify.trial import TANGENT, Arrays, Trial, outcome


@dataclass(frozen=True)
class Trace:
    """A whole batch, in the numbers of one arithmetic."""

    # The Params, Inputs and Statics, and the state that it started from.
    given: Arrays
    start: Arrays
    outputs: Arrays
    state: Arrays


def interpret(trial: Trial, numbers: Arithmetic) -> Trace:
    given = {name: numbers.watch(numbers.constant(x)) for name, x in (trial.params | trial.dense).items()}
    state = trial.state and {name: numbers.constant(x) for name, x in trial.state.items()}
    if trial.seeded is None:
        return _run(trial, numbers, given, state)
    dual = Dual(numbers)

    def paired(arrays: Arrays) -> Arrays:
        return {name: dual.pair(x, arrays.get(TANGENT.format(name))) for name, x in arrays.items()}

    def parted(pairs: Arrays) -> Arrays:
        primals = {name: x["primal"] for name, x in pairs.items()}
        return primals | {TANGENT.format(name): x["tangent"] for name, x in pairs.items()}

    trace = _run(trial, dual, paired(given), state and paired(state))
    return Trace(given, parted(trace.start), parted(trace.outputs), parted(trace.state))


def _run(trial: Trial, numbers: Arithmetic, given: Arrays, state: Arrays | None) -> Trace:
    layout, spec = trial.layout, trial.layout.spec
    params = {name: given[name] for name in spec.params}

    def zeros(*shape: int) -> np.ndarray:
        return numbers.constant(np.zeros(shape))

    def lags(arrays: Arrays, name: str) -> np.ndarray:
        return arrays[name] if name in layout.stacked else arrays[name][None]

    outputs = {var.name: zeros(trial.steps, trial.batch, *layout.shapes[var.name]) for var in spec.outputs}
    start, final = ({n: zeros(*layout.state_shape(n, trial.batch)) for n in layout.depths} for _ in range(2))
    constants: Known = {size: numbers.constant(layout.sizes[name]) for name, size in spec.dims.items()}
    for row in range(trial.batch):
        statics = {name: given[name][row, ...] for name in spec.statics}
        sequence = Sequence(layout, numbers, params | statics, constants)
        for name, initial in sequence.initial.items():
            past = initial if state is None else lags(state, name)[:, row]
            lags(start, name)[:, row] = sequence.past[name] = numbers.watch(past)
        for step in range(trial.steps if trial.lengths is None else trial.lengths[row]):
            if trial.resets is not None and trial.resets[step, row]:
                sequence.past, sequence.age = dict(sequence.initial), 0
            inputs = {name: given[name][step, row, ...] for name in spec.inputs}
            for name, value in sequence.step(inputs).items():
                outputs[name][step, row] = value
        for name, past in sequence.past.items():
            lags(final, name)[:, row] = past
    return Trace(given, start, outputs, final)


def values(trial: Trial) -> Arrays:
    """A trial's outputs and final state."""
    trace = interpret(trial, Arithmetic())
    return outcome(trace.outputs, trace.state)


class Sequence:
    """One sequence in progress. `fixed` holds its Params and Statics; all sequences share `constants`."""

    def __init__(self, layout: Layout, numbers: Arithmetic, fixed: Arrays, constants: Known) -> None:
        self.layout, self.numbers, self.fixed, self.constants = layout, numbers, fixed, constants
        # The steps since its start, or its last reset.
        self.age = 0
        self.fresh: Arrays = {}
        # For each name, its earlier values, oldest first.
        self.initial: Arrays = {}
        for name, depth in layout.depths.items():
            initial = layout.spec.declarations[name].initial
            value = self._define(name, initial, tensors_in(initial), dict(constants))
            self.initial[name] = np.broadcast_to(value, (depth, *value.shape))
        self.past = dict(self.initial)

    def step(self, inputs: Arrays) -> Arrays:
        """Advance, and return the outputs."""
        layout, known = self.layout, dict(self.constants)
        self.fresh = dict(inputs)
        for equation, tensors in zip(layout.equations, layout.tensors, strict=True):
            self.fresh[equation.var.name] = self._define(equation.var.name, equation.value, tensors, known)
        outputs = {
            var.name: self._read(var.name, layout.spec.offset(var.name)) for var in layout.spec.outputs
        }
        self.past = {name: np.concatenate([x[1:], self.fresh[name][None]]) for name, x in self.past.items()}
        self.constants.update((expr, known[expr]) for expr in layout.constants & known.keys())
        self.age += 1
        return outputs

    def _read(self, name: str, lag: int) -> np.ndarray:
        return self.past[name][-lag, ...] if lag else self.fresh[name]

    def _define(self, name: str, value: sympy.Expr, tensors: list[Tensor], known: Known) -> np.ndarray:
        for tensor in tensors:
            if tensor in known:
                continue
            if isinstance(tensor, Read | Declaration | Window):
                operands = [known[read] for read in tensor.operands]
                known[tensor] = self.numbers.follow(tensor, partial(self._given, tensor), operands)
            else:
                known[tensor] = evaluate(tensor, self.layout, known, self.numbers)
        return np.broadcast_to(compute(value, known, self.numbers), self.layout.shapes[name])

    def _given(self, tensor: Read | Declaration | Window, operands: list[np.ndarray]) -> np.ndarray:
        if isinstance(tensor, Read):
            value = self._read(tensor.declaration.name, lag := self.layout.lag(tensor))
            return self.numbers.follow(tensor, itemgetter(0), [value]) if 0 < lag <= self.age else value
        if isinstance(tensor, Declaration):
            return self.fixed[tensor.name]
        oldest, newest = map(self.layout.lag, tensor.operands)
        if oldest == newest:
            return operands[0][None]
        past = self.past[tensor.operands[0].declaration.name]
        between = past[len(past) - oldest + 1 : len(past) - newest]
        return np.concatenate([operands[0][None], between, operands[1][None]])
