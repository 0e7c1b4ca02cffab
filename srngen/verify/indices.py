"""How far the indices of a look-up are from valid ones."""

import numpy as np

from srngen.language.index_sources import Lookup
from srngen.language.tensors import Gather
from srngen.verify.layout import Layout


def index_errors(lookup: Lookup, index: np.ndarray, layout: Layout) -> np.ndarray:
    """A NaN or an infinity counts as 1."""
    rows = layout.rows(lookup)
    nearest = np.rint(index).clip(-rows if isinstance(lookup, Gather) else 0, rows - 1)
    return np.where(np.isfinite(index), abs(index - nearest), 1)
