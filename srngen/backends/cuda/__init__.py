"""The cuda backend: CUDA C++, and the Python that launches it through CuPy."""

from contextlib import AbstractContextManager
from functools import cache, partial
from typing import Any, Self

import numpy as np

from srngen.backends.base import Backend, Kernel
from srngen.backends.cuda.description import description
from srngen.backends.cuda.device import ARCHITECTURES, Device
from srngen.backends.cuda.files import render_files
from srngen.backends.cuda.launches import Launches
from srngen.backends.cuda.working import working_memory
from srngen.backends.names import identifier
from srngen.backends.options import STRATEGIES, checked_strategy
from srngen.backends.rendering import execute
from srngen.errors import InputError
from srngen.notices import building
from srngen.schedule.footprint import Footprint
from srngen.schedule.module import Capabilities, Module

__all__ = ["ARCHITECTURES", "STRATEGIES", "CudaBackend"]

# A watchdog allows a launch two seconds. In one, the slowest SM does about this many float64
# multiply-adds, or this many of the longest steps that fit on the chip.
_WATCHED_WORK, _WATCHED_STEPS = 2e9, 1 << 13


class CudaBackend(Backend):
    name = "cuda"
    capabilities = Capabilities(fuses=True, resident_loops=True)
    takes_absent_state = True
    segment_work = 1e12
    segment_bytes = 512 << 20

    def __init__(self, device: Device, strategy: str | None = None, number: int = 0) -> None:
        self.device, self.strategy, self.number = device, checked_strategy(strategy), number
        if device.watchdog:
            self.segment_work = min(self.segment_work, _WATCHED_WORK * device.sms)
            self.segment_steps = _WATCHED_STEPS

    @classmethod
    def for_arch(cls, arch: str, strategy: str | None = None) -> Self:
        """A backend that renders for a named architecture. It needs no CuPy, and cannot `load`."""
        return cls(Device.named(arch), strategy)

    @classmethod
    def on_device(cls, number: int | None = None, strategy: str | None = None) -> Self:
        """A backend for the numbered GPU, or the current one."""
        checked_strategy(strategy)
        try:
            import cupy

            number = cupy.cuda.runtime.getDevice() if number is None else number
            backend = cls(Device.probe(cupy, number), strategy, number)
        except ImportError as error:
            raise InputError(
                f"The cuda backend needs CuPy: install srngen[cuda12] or srngen[cuda13]. ({error})"
            ) from error
        except RuntimeError as error:
            raise InputError(f"The cuda backend needs a GPU, and CuPy finds none. ({error})") from error
        backend.xp = cupy
        return backend

    def activate(self) -> AbstractContextManager[Any]:
        return self.xp.cuda.Device(self.number)

    def free_memory(self) -> int:
        """What the driver and the current pool have free, within that pool's limit."""
        owner = getattr(self.xp.cuda.get_allocator(), "__self__", None)
        pool: Any = owner if hasattr(owner, "get_limit") else self.xp.get_default_memory_pool()
        with self.activate():
            free, limit = self.xp.cuda.runtime.memGetInfo()[0] + pool.free_bytes(), pool.get_limit()
            return max(min(free, limit - pool.used_bytes()), 0) if limit else free

    def render(self, module: Module, dtype: np.dtype) -> dict[str, str]:
        return render_files(module, self._functions(module, dtype), self.device, dtype)

    def load(self, module: Module, dtype: np.dtype) -> dict[str, Kernel]:
        functions = self._functions(module, dtype)
        files = render_files(module, functions, self.device, dtype)
        loaded = vars(execute(*next(iter(files.items()))))
        # There is no folder, so the launcher is given the texts that it would read from one.
        loaded["read_file"], loaded["WrongDeviceError"] = files.__getitem__, InputError
        # Every launch calls `build`, so the notice goes inside its cache, where only a real build meets it.
        loaded["build"] = cache(building(module.name)(loaded["build"].__wrapped__))
        return {
            name: Kernel(
                loaded[name], Footprint.largest(working_memory(x) for x in functions if x.entry is entry)
            )
            for name, entry in module.entry_points.items()
        }

    def describe(self, module: Module, dtype: np.dtype) -> str:
        return "\n".join(line for each in self._functions(module, dtype) for line in description(each))

    def _functions(self, module: Module, dtype: np.dtype) -> list[Launches]:
        functions = []
        for entry in module.entry_points.values():
            make = partial(Launches, entry, identifier(module.name), self.device, dtype, self.strategy)
            functions += [first := make(), *([make(first)] if first.largest_batch else [])]
        return functions
