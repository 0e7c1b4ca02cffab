"""The second oracle: finite differences, with the step taken along the imaginary axis.

`f(x + ih).imag / h` subtracts nothing, so the step can be too small to feel curvature, to be amplified
by chaos, or to cross a kink. It also lets a surrogate move as its smooth stand-in does.
"""

from dataclasses import replace
from functools import reduce

import numpy as np
from numpy.typing import ArrayLike

from srngen.verify.arithmetic import Arithmetic, numeric
from srngen.verify.expansion import gradient_norms
from srngen.verify.interpreter import interpret
from srngen.verify.trial import GRADIENT, STATE_GRADIENT, Arrays, Trial, outcome

STEP = 1e-200
DIRECTIONS = 3
SLOPES = "slope along random directions"


class ComplexStep(Arithmetic):
    def __init__(self) -> None:
        super().__init__(np.complex128)

    def value(self, array: np.ndarray) -> np.ndarray:
        return array.real

    def blend(self, value: np.ndarray, like: np.ndarray) -> np.ndarray:
        return as_complex(value.real, like.imag)

    def apply(self, function: type, *operands: np.ndarray) -> np.ndarray:
        compute = numeric(function, len(operands))
        # The real function keeps its own domain, and what has overflowed, or is at rest, does not move.
        value = compute(*(operand.real for operand in operands))
        moves = np.isfinite(value) & reduce(np.logical_or, (x.imag != 0 for x in operands))
        return as_complex(value, np.where(moves, compute(*operands).imag, 0))


def as_complex(real: ArrayLike, imaginary: ArrayLike) -> np.ndarray:
    result = np.empty(np.broadcast(real, imaginary).shape, np.complex128)
    result.real, result.imag = real, imaginary
    return result


def _directions(trial: Trial) -> list[tuple[Arrays, Arrays]]:
    """Random moves of everything that has a gradient, and of the starting state.

    Each array moves by the inverse of its gradient's norm, so that all have an equal share in the slope.
    """
    rng, arrays, norms = np.random.default_rng(0), trial.params | trial.inputs, gradient_norms(trial)

    def move(label: str, array: np.ndarray) -> np.ndarray:
        return rng.standard_normal(array.shape) / norms.get(label, 1)

    return [
        (
            {name: move(GRADIENT.format(name), arrays[name]) for name in trial.differentiable},
            {name: move(STATE_GRADIENT.format(name), array) for name, array in (trial.state or {}).items()},
        )
        for _ in range(DIRECTIONS)
    ]


def differences(trial: Trial) -> Arrays:
    """A trial's values, and the slopes of its loss."""

    def moved(arrays: Arrays, moves: Arrays) -> Arrays:
        return arrays | {name: as_complex(arrays[name], STEP * moves[name]) for name in arrays.keys() & moves}

    slopes = []
    for moves, state_moves in _directions(trial):
        state = trial.state and moved(trial.state, state_moves)
        shifted = replace(trial, params=moved(trial.params, moves), inputs=moved(trial.inputs, moves))
        trace = interpret(replace(shifted, state=state), ComplexStep())
        terms = trial.loss_terms(trace.outputs, trace.state)
        slopes.append(sum(np.vdot(values.imag / STEP, weights) for values, weights in terms))
    outputs, state = (
        {name: each.real for name, each in arrays.items()} for arrays in (trace.outputs, trace.state)
    )
    return outcome(outputs=outputs, state=state) | {SLOPES: np.array(slopes)}


def projected(trial: Trial, result: Arrays) -> Arrays:
    """A network's result, with the slopes that its gradients predict."""
    slopes = [
        sum(np.vdot(result[GRADIENT.format(name)], move) for name, move in moves.items())
        + sum(np.vdot(result[STATE_GRADIENT.format(name)], move) for name, move in state_moves.items())
        for moves, state_moves in _directions(trial)
    ]
    return result | {SLOPES: np.array(slopes)}
