"""Which jobs of a loop need a barrier between them for the sake of what stays in global memory."""

from collections.abc import Iterable

from srngen.backends.cuda.jobs import Job
from srngen.backends.cuda.memory import DeviceBuffer


def hazards(job: Job, earlier: Iterable[Job]) -> set[DeviceBuffer]:
    """The buffers that a job may use only once every thread has finished some earlier jobs.

    Only its direct Refs count: any other write to such a buffer is to a history's new row, as yet unused.
    """
    found: set[DeviceBuffer] = set()
    if used := {ref.buffer for ref in job.direct_refs}:
        changed = {ref.buffer for ref in job.writes.values() if ref.direct}
        for other in earlier:
            found |= used.intersection(ref.buffer for ref in other.writes.values())
            found |= changed.intersection(ref.buffer for ref in other.direct_refs)
    return found
