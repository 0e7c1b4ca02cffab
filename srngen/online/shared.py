"""What the learners of one network share, so that a new one for each string or episode is cheap."""

from functools import lru_cache

from srngen.backends.base import Backend
from srngen.compiled import Compiled
from srngen.online.reserve import Reserves
from srngen.online.sensitivities import find_sensitivities
from srngen.online.tangents import Tangents
from srngen.pipeline import Variant, lower_variant


class Shared:
    def __init__(self, net: Compiled) -> None:
        self.net, self.weights = net, frozenset(net.spec.params)
        lowered, sources = lower_variant(net.spec, net.sizes, Variant(wrt=self.weights))
        self.sensitivities = find_sensitivities(lowered, sources, net.own_names)
        self.tangents = lru_cache(maxsize=1)(self._tangents)

    def _tangents(self, backend: Backend, batch: int) -> tuple[Tangents, Reserves]:
        tangents = Tangents(self.net, backend, self.sensitivities, batch)
        return tangents, Reserves(tangents, self.net.memory_limit)
