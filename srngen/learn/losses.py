"""Losses. Each returns its value and its gradient, which is the cotangent that a pullback takes.

A loss is a weighted sum, never a mean, so the losses of chunks add up to the loss of the whole.
"""

import numpy as np

from srngen.backends.base import Array
from srngen.errors import InputError
from srngen.runtime.arrays import as_array, module_of


def squared_error(output: Array, target: Array, weight: Array = 1.0) -> tuple[float, Array]:
    """Half the squared distance to the target. A target of NaN means "don't care"."""
    return interval_error(output, target, target, weight)


def interval_error(output: Array, low: Array, high: Array, weight: Array = 1.0) -> tuple[float, Array]:
    """Half the squared distance to the interval `[low, high]`. A bound of NaN is no bound."""
    xp = module_of(output)
    low, high = _aligned(low, output, "target"), _aligned(high, output, "target")
    if (low > high).any():
        raise InputError("An interval's lower bound is above its upper bound.")
    below = xp.where(xp.isnan(low), 0, xp.minimum(output - low, 0))
    above = xp.where(xp.isnan(high), 0, xp.maximum(output - high, 0))
    error = below + above
    gradient = _aligned(weight, output, "weight") * error
    return float((gradient * error).sum()) / 2, gradient


def cross_entropy(logits: Array, labels: Array, weight: Array = 1.0) -> tuple[float, Array]:
    """Softmax cross-entropy over the last axis, for integer labels. A label of -1 means "don't care"."""
    xp = module_of(logits)
    labels, classes = xp.asarray(labels), logits.shape[-1]
    if labels.shape != logits.shape[:-1] or labels.dtype.kind not in "iu":
        found = f"{labels.dtype} of shape {labels.shape}"
        raise InputError(f"The labels must be integers of shape {logits.shape[:-1]}, not {found}.")
    if ((labels < -1) | (labels >= classes)).any():
        raise InputError(f"A label must be from 0 to {classes - 1}, or -1 for don't-care.")
    shifted = logits - logits.max(axis=-1, keepdims=True)
    log_softmax = shifted - xp.log(xp.exp(shifted).sum(axis=-1, keepdims=True))
    chosen = labels[..., None] == xp.arange(classes)
    weight = _aligned(weight, logits[..., 0], "weight")[..., None]
    loss = -xp.where(chosen, weight * log_softmax, 0).sum()
    return float(loss), xp.where(labels[..., None] >= 0, weight * (xp.exp(log_softmax) - chosen), 0)


def _aligned(value: Array, output: Array, role: str) -> Array:
    """`value` as the output's kind of array. It may not broadcast in a way that mixes up the axes."""
    # NumPy would read None as NaN, and so as "don't care".
    value = as_array(value, f"The {role}")
    value = module_of(output).asarray(value, dtype=np.result_type(output.dtype, np.float32))
    if value.ndim and (
        value.ndim != output.ndim
        or any(size not in (1, full) for size, full in zip(value.shape, output.shape, strict=True))
    ):
        raise InputError(
            f"The {role} has shape {value.shape}; it must be a number or have shape {output.shape}, "
            "with 1 for any axis that it is the same along."
        )
    return value
