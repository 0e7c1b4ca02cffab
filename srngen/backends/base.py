"""What a backend offers, and the template machinery that all of them use."""

import linecache
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import jinja2
import numpy as np

from srngen.backends import caps
from srngen.backends.footprint import Footprint, Working
from srngen.backends.names import comment, quoted
from srngen.schedule.passes import Habits, Passes
from srngen.schedule.plan import Plan

# A NumPy or a CuPy array.
Array = Any
Arrays = dict[str, Array]
# What a user passes: anything like an array, by name.
Given = Mapping[str, Any]

_NO_CONTEXT = nullcontext()


def _no_gradients(*arguments: Any) -> Any:
    raise AssertionError("These kernels were built for inference alone.")


@dataclass(frozen=True, kw_only=True)
class Kernels:
    """The three passes, on contiguous arrays of the network's dtype, with T and B at least 1.

    None of them writes to an array that it is given, or returns one. `inputs` holds the Statics too, and
    each dict may hold more than is needed. The tape has its own copy of the parameters.
    """

    # By pass.
    working: Mapping[str, Working]
    # The tape's size, where it is one array with padding. Otherwise it is as large as its entries.
    tape: Footprint | None = None
    # Whether the passes take an array that `state` or `d_state` lacks as zeros, which saves filling one.
    takes_absent_state: bool = False
    # (params, inputs, state, T, B) -> outputs, state
    infer: Callable[[Arrays, Arrays, Arrays, int, int], tuple[Arrays, Arrays]]
    # (params, inputs, state, T, B) -> outputs, state, tape
    forward: Callable[[Arrays, Arrays, Arrays, int, int], tuple[Arrays, Arrays, Any]] = _no_gradients
    # (tape, inputs, d_outputs, d_state, T, B) -> d_params, d_inputs, d_state
    backward: Callable[[Any, Arrays, Arrays, Arrays, int, int], tuple[Arrays, Arrays, Arrays]] = _no_gradients


class Backend(ABC):
    name: str
    # Whether it fuses maps into kernels of its own, or calls a library for each.
    fused: bool
    # See Habits.
    hoists = False
    # The array module of the arrays that it runs on.
    xp: ModuleType = np
    # A longer call runs in spans of at most this many multiply-adds, so that Ctrl-C is heard between them,
    # and of about this much working memory.
    span_work: float
    span_bytes: int
    # The most steps in one span, however cheap they are.
    span_steps = math.inf
    # Past this, a tape that is cheap to compute again is not kept.
    tape_bytes = math.inf
    # How many threads share a span's sequences.
    workers = 1

    @property
    def habits(self) -> Habits:
        return Habits(self.fused, self.hoists)

    @abstractmethod
    def render(self, passes: Passes, dtype: np.dtype) -> dict[str, str]:
        """The generated files, by name. It never probes the machine."""

    @abstractmethod
    def load(self, passes: Passes, dtype: np.dtype) -> Kernels:
        """Build and load the text that `render` gives."""

    @abstractmethod
    def plans(self, passes: Passes, dtype: np.dtype) -> dict[str, Plan]:
        """What the code of each pass runs, and in what order, for `srngen explain`."""

    @abstractmethod
    def describe(self, passes: Passes, dtype: np.dtype) -> str:
        """How the loops run, and why, for `srngen explain`."""

    def free_memory(self) -> int:
        return caps.free_memory()

    def activate(self) -> AbstractContextManager[Any]:
        """The context, such as a current device, in which its arrays are made and its kernels run."""
        return _NO_CONTEXT


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parents[1] / "templates"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"comment": comment, "quoted": quoted}
    return environment


def render_template(template: str, /, **context: Any) -> str:
    return _environment().get_template(template).render(context)


def template_module(template: str, /, **context: Any) -> jinja2.environment.TemplateModule:
    """A template's text, as `str` gives it, with its macros as attributes."""
    return _environment().get_template(template).make_module(context)


def execute(filename: str, text: str, **preset: Any) -> ModuleType:
    """Run generated Python as a module, with its lines in any traceback."""
    module = ModuleType(Path(filename).stem)
    label = f"<srngen {filename}>"
    linecache.cache[label] = (len(text), None, text.splitlines(keepends=True), label)
    module.__dict__.update(preset)
    exec(compile(text, label, "exec"), module.__dict__)
    return module
