"""The global memory that an entry point takes besides its results and its tape."""

from srngen.backends.cuda.launches import Launches
from srngen.backends.cuda.library import LibraryCall
from srngen.schedule.buffers import WORK
from srngen.schedule.footprint import Footprint

# Each group of sequences counts its blocks' arrivals at a barrier in a cache line of its own.
_BARRIERS = Footprint(per_sequence=32)


def working_memory(function: Launches) -> Footprint:
    copies = [_copies(launch) for launch in function.launches if isinstance(launch, LibraryCall)]
    return Footprint.total([function.arenas[WORK].footprint, _BARRIERS, Footprint.largest(copies)])


def _copies(call: LibraryCall) -> Footprint:
    """`cupy.dot` goes through a contiguous copy of each matrix that has gaps between its lines."""
    gapped = [matrix for matrix in call.matrices if matrix.width < matrix.pitch]
    return Footprint.total(Footprint.of(x.height * x.width, x.ref.buffer.variability) for x in gapped)
