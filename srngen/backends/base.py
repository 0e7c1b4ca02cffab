"""What a backend offers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from srngen.backends import caps
from srngen.ir.program import Program
from srngen.schedule.footprint import Footprint, Working
from srngen.schedule.module import Capabilities, Module

# A NumPy or a CuPy array.
Array = Any
Arrays = dict[str, Array]
# What a user passes: anything like an array, by name.
Given = Mapping[str, Any]

_NO_CONTEXT = nullcontext()


@dataclass(frozen=True)
class Kernel:
    """A loaded entry point. `run` takes the collections that its Signature reads, and then T and B.

    Each is a dict of contiguous arrays of the network's dtype, which may hold more than is needed. T and B
    are at least 1. It returns the collections that the Signature writes, and none of the arrays given.
    """

    run: Callable[..., tuple[Any, ...]]
    working: Working
    # The size of the tape that it writes, where that is one array with padding.
    tape: Footprint | None = None


class Backend(ABC):
    name: str
    capabilities = Capabilities()
    # Whether its kernels take an array that the state lacks as zeros, which saves filling one.
    takes_absent_state = False
    # Whether its kernels work on others' memory: they take an address in place of an array that they read,
    # and `into`, which has for any collection that they write the arrays to write it to.
    takes_foreign_memory = False
    # The array module of the arrays that it runs on.
    xp: ModuleType = np
    # A longer call runs in segments of at most this many multiply-adds, so that Ctrl-C is heard between them,
    # and of about this much working memory.
    segment_work: float
    segment_bytes: int
    # The most steps in one segment, however cheap they are.
    segment_steps = math.inf
    # Past this, a tape that is cheap to compute again is not kept.
    tape_bytes = math.inf
    # How many threads share a segment's sequences.
    workers = 1

    @abstractmethod
    def render(self, module: Module, dtype: np.dtype) -> dict[str, str]:
        """The generated files, by name. It never probes the machine."""

    @abstractmethod
    def load(self, module: Module, dtype: np.dtype) -> dict[str, Kernel]:
        """Build and load the text that `render` gives: a Kernel for each entry point."""

    @abstractmethod
    def describe(self, module: Module, dtype: np.dtype) -> str:
        """How the loops run, and why, for `srngen explain`."""

    def by_batch(self, step: Program, dtype: np.dtype) -> tuple[float, Capabilities]:
        """From how many sequences on a network should be compiled with other capabilities, and those."""
        return math.inf, self.capabilities

    def free_memory(self) -> int:
        return caps.free_memory()

    def activate(self) -> AbstractContextManager[Any]:
        """The context, such as a current device, in which its arrays are made and its kernels run."""
        return _NO_CONTEXT
