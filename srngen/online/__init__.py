"""Real-time recurrent learning.

`sparsity` finds which sensitivities can be non-zero, and `sensitivities` lays those out. `tangents` carries
them through some steps, by the Programs of `derive.tangent`, in the memory that `reserve` counts. `learner`
is what a user holds.
"""

from srngen.online.learner import Online
from srngen.online.sensitivities import Sensitivity
from srngen.online.shared import Shared

__all__ = ["Online", "Sensitivity", "Shared"]
