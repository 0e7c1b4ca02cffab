"""The C that the cpu backend writes for a spec."""

import srngen
from srngen.backends.cpu import TARGETS, CpuBackend
from srngen.export.build import Build


def c_source(spec, sizes):
    spec = srngen.load(spec)
    return Build(spec, spec.sizes(sizes)).render(CpuBackend(TARGETS["avx512"]))[f"{spec.name}.c"]
