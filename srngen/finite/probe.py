"""One step of one sequence as a Program without delays, which returns the value of every node."""

from typing import NamedTuple

import numpy as np

from srngen.backends.base import Arrays, Kernel
from srngen.backends.numpy import NumpyBackend
from srngen.derive.adjoint import adjoint
from srngen.finite.origins import Origin, Origins
from srngen.finite.replay import Replay
from srngen.ir.graph import a
from srngen.ir.nodes import STEP, Contract, Copy, Delay, Map, Node, Reduce, Source, State, Tap
from srngen.ir.program import Lowered, Program, Result
from srngen.ir.signature import forward_signature
from srngen.lowering.equations import lower
from srngen.pipeline import Variant, as_variant, schedule
from srngen.scalars import Where
from srngen.schedule.composites import expand_composites
from srngen.schedule.contractions import order_contractions
from srngen.schedule.module import Module


class Array(NamedTuple):
    """One of a step's arguments or results. Those of a state have an axis for its depth, even of 1."""

    # "params", "inputs", "state" or "outputs", perhaps with "d_" in front.
    collection: str
    name: str


class Values(NamedTuple):
    of: dict[Node, np.ndarray]
    # For each selection, where it takes its first branch.
    chosen: dict[Node, np.ndarray]


class Probe:
    """A `fresh` step starts from the initial values. One that is not `live` is in the padding."""

    def __init__(self, replay: Replay, fresh: bool, live: bool, gradient: bool) -> None:
        self.net = net = replay.net
        lowered = lower(net.spec, net.sizes, replay.call.symbols)
        # Before any pass, while each sub-expression still has its node.
        self.graph, self._origins = lowered.step.graph, Origins(net.spec, net.sizes, lowered)
        variant = Variant(replay.call.symbols, wrt=replay.wrt, form=net.form)
        lowered, wanted = as_variant(net.spec, lowered, variant)
        self._states = {net.own_names.of(f"state {x.name}"): x for x in lowered.step.states}
        forward = order_contractions(self._one_step(lowered, fresh, live))
        results = forward.results
        if gradient:
            states = [x for x in forward.nodes if isinstance(x, Source) and x.name in self._states]
            results = results | adjoint(forward, [*wanted, *states]).results
        program = Program(self.graph, results)
        self.forward, self._keys = set(forward.nodes), self._origins.keys(program)
        self.results = {self._array(x.collection, x.name): node for x, node in results.items()}
        self.arguments = {
            x: self._array(x.collection, x.name) for x in program.nodes if isinstance(x, Source)
        }

        self._nodes = program.nodes
        self._selections = [x for x in self._nodes if isinstance(x, Map) and isinstance(x.expr, Where)]
        conditions = [self.graph.map(Where(x.expr.args[0], 1, 0), *x.operands) for x in self._selections]
        self._kernel = self._returning([*self._nodes, *conditions], flush=replay.backend.name != "numpy")

    def origin(self, node: Node) -> Origin | None:
        return self._origins.of(self._keys[node]) if node.operands and node in self._keys else None

    def run(self, given: dict[Array, np.ndarray]) -> Values:
        """What is not given is zero."""
        arrays: dict[str, Arrays] = {"params": {}, "inputs": {}}
        for source, array in self.arguments.items():
            value = given[array] if array in given else np.zeros(source.shape, self.net.dtype)
            staged = self._staged(source)
            arrays[staged.collection][staged.name] = value.reshape((1,) * source.variability + source.shape)
        found = iter(self._kernel.run(arrays["params"], arrays["inputs"], {}, 1, 1)[0].values())
        # Each zip takes its share.
        values, chosen = (
            {node: value.reshape(node.shape) for node, value in zip(nodes, found, strict=False)}
            for nodes in (self._nodes, self._selections)
        )
        return Values(values, chosen)

    def _array(self, collection: str, name: str) -> Array:
        if name not in self._states:
            return Array(collection, name)
        return Array("d_state" if collection.startswith("d_") else "state", self._states[name].name)

    def _one_step(self, lowered: Lowered, fresh: bool, live: bool) -> Program:
        """Each state is one more input, and one more output."""
        graph, step = self.graph, lowered.step
        starts: dict[State, Node] = {}
        for name, state in self._states.items():
            starts[state] = graph.source("inputs", name, (state.depth, *state.shape), STEP)
            if fresh:
                # The input is zero here, and stays only to have the state's gradient.
                initial = lowered.initial.results[Result("outputs", state.name, STEP)]
                starts[state] = graph.add([starts[state], initial])
                where = self.net.spec.declarations[state.name].where
                self._origins.claim(starts[state], f"The initial value of {state.name}", where)

        def rows(delay: Delay, count: int) -> Node:
            return graph.slice(starts[delay.state], 0, delay.start, delay.start + count)

        def from_state(node: Node, operands: list[Node]) -> Node | None:
            if isinstance(node, Tap):
                delay = node.operands[0]
                assert isinstance(delay, Delay)
                return graph.gather(rows(delay, delay.length), operands[1], 0)
            return graph.reshape(rows(node, 1), node.shape) if isinstance(node, Delay) else None

        newest = {x.state: feed for x, feed in step.feeds.items() if x.start + x.length == x.state.depth}
        results, kept = dict(step.results), dict[Result, Node]()
        for name, state in self._states.items():
            older = [graph.slice(starts[state], 0, 1, state.depth)] if state.depth > 1 else []
            kept[result := Result("outputs", name, STEP)] = starts[state]
            results[result] = graph.concat([*older, graph.reshape(newest[state], (1, *state.shape))], 0)
        if not live:
            # The kernels run the padding too, where a weight that is NaN can spoil a gradient of zero.
            zero, flag = graph.constant(0), graph.source("inputs", self.net.own_names.live, (), STEP)
            results = {x: graph.where(flag, node, kept.get(x, zero)) for x, node in results.items()}
        return Program(graph, results).rewrite(from_state).checked()

    def _staged(self, source: Source) -> Source:
        """A forward Program reads only params and inputs."""
        collection = "inputs" if source.variability else "params"
        name = f"{source.collection} {source.name}"
        return self.graph.source(collection, name, source.shape, source.variability)

    def _returning(self, nodes: list[Node], flush: bool) -> Kernel:
        """With `flush`, numbers too small to be normal become zero, as they do in the compiled backends."""
        graph, dtype = self.graph, self.net.dtype
        flushed = Where(abs(a) < float(np.finfo(dtype).tiny), 0, a)

        def visit(node: Node, operands: list[Node]) -> Node | None:
            if isinstance(node, Copy):
                return operands[0]
            if flush and operands and isinstance(node, Map | Contract | Reduce):
                return graph.map(flushed, graph.rebuild(node, operands))
            return self._staged(node) if isinstance(node, Source) else None

        results = {Result("outputs", str(i), node.variability): node for i, node in enumerate(nodes)}
        program = expand_composites(Program(graph, results).rewrite(visit))
        signature = forward_signature(program, (), tape=False)
        entry = schedule("infer", program, signature, {}, NumpyBackend.capabilities)
        return NumpyBackend().load(Module("probe", "", {"infer": entry}), dtype)["infer"]
