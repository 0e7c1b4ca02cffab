"""A spec as standalone C for real time, and its trained weights as that code keeps them."""

from collections.abc import Mapping

import numpy as np

from srngen.backends.cpu.stream import Stream, render_stream
from srngen.backends.numpy import NumpyBackend
from srngen.export.build import Build
from srngen.ir.nodes import STEP
from srngen.ir.program import Program, Result
from srngen.pipeline import make_module, make_stream


def stream_files(build: Build, params: Mapping[str, np.ndarray] | None = None) -> dict[str, str]:
    """With `params`, the source has them packed."""
    stream = Stream(make_stream(build.lowered()[0], build.spec.name, build.spec.doc), build.dtype)
    constants = build.constants()
    trained = None if params is None else _model_values(stream, {**params, **constants})
    return render_stream(stream, constants, trained)


def _model_values(stream: Stream, params: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """What `load` would compute, by the numpy backend, so that no compiler is needed."""
    results = {Result("outputs", name, STEP): node for name, node in stream.model_nodes.items()}
    backend, program = NumpyBackend(), Program(stream.run.entry.program.graph, results)
    module = make_module(program, (), None, backend.capabilities, "model")
    values, _ = backend.load(module, stream.dtype)["infer"].run(params, {}, {}, 1, 1)
    tiny = np.finfo(stream.dtype).tiny
    return {name: np.where(abs(x[0, 0]) < tiny, 0, x[0, 0]) for name, x in values.items()}
