"""The indices that are known before any call, such as those of `v[::2]` or of a sparse constant."""

import numpy as np

from srngen.backends.numpy import NumpyBackend
from srngen.ir.nodes import CONSTANT, STEP, Gather, Node, Scatter, Source
from srngen.ir.program import Lowered, Program, Result, ancestors
from srngen.pipeline import make_module


def fixed_indices(lowered: Lowered) -> dict[Node, np.ndarray]:
    """The value of each index of a Gather or a Scatter that only sizes and constants decide."""
    nodes = (*lowered.step.nodes, *lowered.initial.nodes)
    indices = dict.fromkeys(x.operands[1] for x in nodes if type(x) in (Gather, Scatter))
    fixed = [x for x in indices if x.variability == CONSTANT and _reads_only_constants(lowered, x)]
    if not fixed:
        return {}
    results = {Result("outputs", str(number), STEP): x for number, x in enumerate(fixed)}
    module = make_module(Program(lowered.step.graph, results), (), None, NumpyBackend.capabilities, "indices")
    values, _ = NumpyBackend().load(module, np.dtype(float))["infer"].run(lowered.constants, {}, {}, 1, 1)
    return {x: values[result.name][0, 0].astype(int) for result, x in results.items()}


def _reads_only_constants(lowered: Lowered, node: Node) -> bool:
    return all(x.name in lowered.constants for x in ancestors([node]) if isinstance(x, Source))
