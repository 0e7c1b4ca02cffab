"""Which targets a trial reaches: those where a wrong slope would change a gradient that is compared.

The change is the loss's slope by an operation, times the slope of its operand along a random move of all
that has a gradient. Each array moves by the inverse of its gradient's norm, so the change is a relative one.
"""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import sympy

from srngen.language.declarations import Read
from srngen.language.tensors import Einsum, Gather, Gradient
from srngen.verify.arithmetic import Operation
from srngen.verify.comparison import TOLERANCES, comparable, in_domain
from srngen.verify.expansion import Expanded, Expansion
from srngen.verify.links import Link, ProductLink, ScalarLink, times
from srngen.verify.report import Coverage, Unchecked
from srngen.verify.targets import Target, Targets
from srngen.verify.trial import Trial, remembered

# A slope is reached if its influence is this many tolerances: a fault of 1% in it is then a hundred.
MARGIN = 1e4


class Probe(Expansion):
    """Keeps, for each target, the links along which a fault in it would pass."""

    def __init__(self, targets: Targets) -> None:
        super().__init__()
        self.targets = targets.by_expr
        self.faults: dict[tuple[Target, int], list[Link]] = defaultdict(list)
        self.taken: set[Target] = set()
        # The results at which a branch discards a NaN, as it may that of an index out of range.
        self.discarded: list[tuple[Target, np.ndarray]] = []

    def follow(self, expr: sympy.Basic, operation: Operation, operands: list[np.ndarray]) -> np.ndarray:
        if not operands or not (targets := self.targets.get(expr)):
            return operation(operands)
        if targets[0].branch:
            result = self.watch(operation(operands))
            for target in targets:
                self._branch(target, result, operands)
            return result
        links: dict[int, Link]
        if isinstance(expr, Einsum):
            earlier, result = len(self.links), operation(operands)
            links = {x.position: x for x in self.links[earlier:] if isinstance(x, ProductLink)}
        elif isinstance(expr, Gather | Gradient):
            # Its one slope shows in the result, which for a Gather is far smaller than the table.
            result = self.watch(operation(operands))
            links = {0: ScalarLink(result["number"], result["number"], 1.0)}
        else:
            # A copy that only this operation reads has the adjoint that passes through it.
            copies = {n: self.watch(operands[n]) for target in targets for n in target.operands}
            links = {n: ScalarLink(x["number"], x["number"], 1.0) for n, x in copies.items()}
            result = operation([copies.get(n, operand) for n, operand in enumerate(operands)])
        for target in targets:
            # An operand may hold only constants at this step, as a Piecewise can.
            if link := links.get(target.operands[0]):
                self.faults[target, 0].append(link)
        return result

    def _branch(self, target: Target, result: np.ndarray, operands: list[np.ndarray]) -> None:
        assert target.branch
        if (taken := target.branch.taken([operand["value"] for operand in operands])).any():
            self.taken.add(target)
            for n in target.operands:
                self.faults[target, n].append(ScalarLink(result["number"], operands[n]["number"], taken))
                if target.branch.chosen not in (None, n):
                    dropped = np.broadcast_to(taken & np.isnan(operands[n]["value"]), result.shape)
                    self.discarded.append((target, result["number"][dropped]))


@remembered
def influences(trial: Trial, targets: Targets) -> dict[Target, float] | None:
    """How far the gradients move if each slope is wholly wrong. None for a trial outside the domain."""
    expanded = Expanded(trial, probe := Probe(targets))
    adjoints, rng = expanded.adjoints(), np.random.default_rng(0)
    if not in_domain(comparable(expanded.result(adjoints))):
        return None
    norms = expanded.norms(adjoints)
    tangents = expanded.tangents(
        {n: rng.standard_normal(x.shape) / norms[n] for n, x in expanded.sources.items()}
    )
    found = {target: 0.0 if target.operands else np.inf for target in probe.taken}
    for (target, _), links in probe.faults.items():
        terms = np.concatenate([times(adjoints[link.results], link.push(tangents)).ravel() for link in links])
        found[target] = max(found.get(target, 0), abs(terms.sum(where=np.isfinite(terms))))
    # A NaN has no slope to leak but a NaN, which would show at any size.
    return found | {x: np.inf for x, numbers in probe.discarded if adjoints[numbers].any()}


def reached(trial: Trial, targets: Targets, tolerance: float = TOLERANCES["float64"]) -> set[Target]:
    return {
        x for x, influence in (influences(trial, targets) or {}).items() if influence >= MARGIN * tolerance
    }


def summary(targets: Targets, missed: Iterable[Target]) -> Coverage:
    """Each branch and lag that was missed, and the outermost slope on each other line that has one."""
    missed, lines = set(missed), targets.lines()
    ordered = [target for target in targets.all if target in missed]
    named = [target for target in ordered if target.branch or isinstance(target.expr, Read)]
    told = {lines[target.expr] for target in named if not (target.branch and target.branch.tie)}
    for target in ordered:
        if not target.branch and lines[target.expr] not in told:
            named.append(target)
            told.add(lines[target.expr])
    unchecked = dict.fromkeys(Unchecked(lines[target.expr], targets.describe(target)) for target in named)
    in_order = sorted(unchecked, key=lambda each: (each.where.path, each.where.line))
    return Coverage(len(targets.all) - len(missed), len(targets.all), tuple(in_order))
