"""The loop kernels that a generated launcher starts for a batch, found by running it on a mock of CuPy."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from unittest import mock

from benchmarks.sass.step import Step, analyse
from srngen.backends.cuda import CudaBackend
from srngen.backends.cuda.device import Device, ceil_div
from srngen.backends.rendering import execute
from srngen.export.build import Build
from srngen.language.loading import Spec, load


@dataclass(frozen=True)
class LoopLaunch:
    source: str
    arch: str
    kernel: str
    batch: int
    defines: tuple[str, ...]
    # The sequences that a block takes together, and the blocks that share an SM.
    sequences: int
    blocks: int
    # The times that an SM goes through all the steps, which is 1 if the whole batch starts at once.
    waves: int

    def analyse(self, model: str | None = "mid") -> Step:
        return analyse(self.source, self.arch, self.kernel, self.batch, self.blocks, self.defines, model)


def loop_launches(
    spec: Spec, sizes: Mapping[str, int], arch: str = "sm_90", batch: int = 16, strategy: str | None = None
) -> dict[str, list[LoopLaunch]]:
    """For "forward" and "backward", in float32. A stepwise loop has no such kernel, and is left out."""
    recurrence = load(spec)
    files = Build(recurrence, recurrence.sizes(sizes)).render(CudaBackend.for_arch(arch, strategy))
    sms, cupy = Device.named(arch).sms, mock.MagicMock()
    cupy.cuda.Device().attributes = {"MultiProcessorCount": sms}
    with mock.patch.dict(sys.modules, cupy=cupy):
        module = vars(execute(*next(iter(files.items()))))
    module["read_file"] = files.__getitem__
    started: list[LoopLaunch] = []

    def raw_kernel(code: str, name: str, options: tuple[str, ...], **_: Any) -> mock.Mock:
        def record(grid: tuple[int, ...], *_: Any, **__: Any) -> None:
            loop = module["LOOPS"][name]
            defines = tuple(each.removeprefix("-D") for each in options if each.startswith("-D"))
            (asked,) = (int(each.partition("=")[2]) for each in defines if each.startswith("MOST_SEQUENCES="))
            sequences = min(asked, max(loop.shared_bytes))
            blocks = min(ceil_div(grid[0], sms), loop.blocks_per_sm[sequences])
            waves = ceil_div(ceil_div(batch, sequences) * loop.shards, min(grid[0], blocks * sms))
            started.append(LoopLaunch(code, arch, name, batch, defines, sequences, blocks, waves))

        return mock.Mock(side_effect=record if name in module["LOOPS"] else None)

    cupy.RawKernel = raw_kernel
    arrays = mock.MagicMock()
    arrays.device.id = cupy.cuda.runtime.getDevice()
    module["forward"](arrays, arrays, arrays, 1, batch)
    forward = len(started)
    module["backward"](arrays, arrays, arrays, arrays, 1, batch)
    return {"forward": started[:forward], "backward": started[forward:]}
