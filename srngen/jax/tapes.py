"""The cpu backend's tape as a JAX array, which XLA allocates and keeps from one pass to the other.

JAX takes it to have a row for each element of a vmap, but the kernels lay it out as a whole. So each row has
a stamp. Where JAX has mixed or repeated rows, as a mapped `cond` does, the stamps do not match, and the
backward pass runs the call again.
"""

import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from srngen.bridge.folding import Folding
from srngen.bridge.task import Key, Keyed, Task, blank, checked
from srngen.ir.program import TAPE

# Integers have no tangents, and `jax_debug_nans` does not look into their padding.
WORDS, STAMPS, _WORD = Key(TAPE, "words"), Key(TAPE, "stamps"), np.dtype(np.uint32)
# A later vmap may make an ensemble of the call, whose tape can be a little larger than the sum of theirs.
_ROOM = 9 / 8
_ALIGNMENT = 64
_serials = itertools.count()


def words_for(task: Task, arrays: Keyed) -> int:
    """The length of a row of a call's tape, or 0 if it keeps none."""
    if not task.wanted or jax.default_backend() != "cpu":
        return 0
    backend, _ = task.net.backend_for()
    if not backend.takes_foreign_memory:
        return 0
    folding = Folding(jnp, task, arrays)
    types = jax.eval_shape(
        folding.fold, {key: jax.ShapeDtypeStruct(x.shape, x.dtype) for key, x in arrays.items()}
    )
    folded, blanks = folding.task, {key: blank(x.shape, x.dtype) for key, x in types.items()}
    call = checked(folded.net, backend, blanks, folded.steps, folded.batch, convert=False)
    size = folded.net.runner(backend, call, folded.wrt).tape_size(call) * folded.net.dtype.itemsize
    return (
        size and math.ceil(_ROOM * size / math.prod(task.mapped) / _ALIGNMENT) * _ALIGNMENT // _WORD.itemsize
    )


def types(task: Task, words: int) -> Keyed:
    lengths = {WORDS: words, STAMPS: 2} if words else {}
    return {key: jax.core.ShapedArray((*task.mapped, length), _WORD) for key, length in lengths.items()}


def apart(arrays: Keyed) -> tuple[Keyed, Keyed]:
    """The others, and those of the tape."""
    tape = {key: x for key, x in arrays.items() if key.collection == TAPE}
    return {key: x for key, x in arrays.items() if key not in tape}, tape


def elements(tape: Keyed, dtype: np.dtype) -> np.ndarray:
    return tape[WORDS].reshape(-1).view(dtype)


def stamp(tape: Keyed, writer: Any) -> None:
    """`writer` is all that settles how the tape is laid out."""
    tape[STAMPS][...] = _stamps(tape, writer, next(_serials))


def is_stamped(tape: Keyed, writer: Any) -> bool:
    return np.array_equal(tape[STAMPS], _stamps(tape, writer, int(tape[STAMPS].flat[1])))


def _stamps(tape: Keyed, writer: Any, first: int) -> np.ndarray:
    # The kernels align their rows by the tape's address.
    words, shape = tape[WORDS], tape[STAMPS].shape
    stamps = np.empty(shape, np.int64)
    stamps[..., 0] = hash((writer, words.shape, words.ctypes.data % _ALIGNMENT))
    stamps[..., 1] = first + 2654435761 * np.arange(stamps.size // 2).reshape(shape[:-1])
    return stamps.astype(_WORD)
