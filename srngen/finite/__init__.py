"""`check_finite`: where a NaN or an infinity among a call's results began.

The network's own kernels say whether there is one, and at which step. That step is then run alone, for one
sequence and with every value kept, and the element is followed back through its operands and the state.
"""

from srngen.finite.replay import Replay
from srngen.finite.search import find_non_finite

__all__ = ["Replay", "find_non_finite"]
