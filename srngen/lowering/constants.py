"""A spec's constant arrays. To the kernels they are weights like any other, which the runtime supplies."""

import numpy as np

from srngen.ir.graph import Graph
from srngen.ir.masks import OwnNames
from srngen.ir.nodes import CONSTANT, Node
from srngen.language.composite import walk
from srngen.language.recurrence import Recurrence
from srngen.language.tensors import Constant


class Constants:
    """They are numbered in the order in which the spec made them, and equal ones are shared."""

    def __init__(self, graph: Graph, spec: Recurrence) -> None:
        self.by_name: dict[str, np.ndarray] = {}
        self.arrays: dict[Node, np.ndarray] = {}
        self._nodes: dict[Constant, Node] = {}
        found = [x for x in walk(*spec.formulas) if isinstance(x, Constant)]
        own, by_content = OwnNames.beside(spec.declarations), dict[object, Node]()
        for tensor in sorted(found, key=lambda x: x.dummy_index):
            array = tensor.array
            if (content := (array.shape, array.tobytes())) not in by_content:
                name = own.of(f"constant {len(by_content) + 1}")
                node = by_content[content] = graph.source("params", name, array.shape, CONSTANT)
                self.by_name[name] = self.arrays[node] = array
            self._nodes[tensor] = by_content[content]

    def node(self, tensor: Constant) -> Node:
        return self._nodes[tensor]
