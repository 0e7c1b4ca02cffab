"""The checks, and the order in which they lean on one another."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice

from srngen.errors import TooLargeError
from srngen.network import Network
from srngen.verify.comparison import Comparison, Finding, Method
from srngen.verify.coverage import reached
from srngen.verify.differences import differences, projected
from srngen.verify.expansion import expand
from srngen.verify.interpreter import values
from srngen.verify.runner import Runner, newest_only, online_part, values_part
from srngen.verify.sampling import CARRIED, PLAIN, RAGGED, SYMBOLS, TANGENTS, ZEROS, Case, Sampler
from srngen.verify.search import Search
from srngen.verify.targets import Target, Targets
from srngen.verify.tiles import tiled
from srngen.verify.trial import Arrays, Inconclusive, Trial

CASES = (PLAIN, RAGGED, CARRIED, SYMBOLS, ZEROS)
# RTRL is checked at tiny sizes if a sequence has more sensitivities than this.
MAX_SENSITIVITIES = 1_000_000
# Second derivatives are expanded at tiny sizes if there are more weights than this.
MAX_WEIGHTS = 100_000

# For each way of calling, what was found, or why nothing was.
Findings = dict[str, Finding | Exception]


class Checks:
    """The checks at one set of sizes. NumPy in float64 answers to the oracles, and all else to it."""

    def __init__(self, net: Network, sampler: Sampler) -> None:
        self.net, self.sampler = net, sampler
        self.baseline = Runner(net).backpropagate

    @cached_property
    def targets(self) -> Targets:
        return Targets(self.sampler.layout)

    @cached_property
    def covering(self) -> list[Case]:
        """Kinds of call that together reach as many of the targets as can be."""
        return Search(self.sampler, self.targets).cases

    @property
    def stretched(self) -> list[Case]:
        return [case for case in self.covering if case.stretched]

    @property
    def affords_rtrl(self) -> bool:
        return sum(each.size for each in self.net.sensitivities) <= MAX_SENSITIVITIES

    @property
    def affords_second_derivatives(self) -> bool:
        return sum(array.size for array in self.sampler.weights.values()) <= MAX_WEIGHTS

    @property
    def with_tangents(self) -> list[Case]:
        """The kinds of call in forward mode. The stretches take them to the far branches."""
        return [*TANGENTS, *(replace(case, at_rest=0) for case in self.stretched if not case.steps)]

    def expansion(self, cases: Iterable[Case]) -> Findings:
        return self._judge(Comparison(self.baseline, expand), cases)

    def differences(self) -> Findings:
        def predicted(trial: Trial) -> Arrays:
            return projected(trial, self.baseline(trial))

        # No exact zeros: where a norm is 0, a difference is finite though there is no slope.
        short = [case for case in self.stretched if not case.whole and not case.steps]
        comparison = Comparison(predicted, differences, view=projected)
        return self._judge(comparison, (PLAIN, CARRIED, SYMBOLS, *short))

    def backend(self, net: Network, steps: int, batch: int) -> Findings:
        runner = Runner(net)
        # With no outputs, a loss reads only the last of the repeats that a long call is made of.
        trained = steps if net.spec.outputs else 1

        def large(steps: int) -> list[Case]:
            return [Case(f"a batch of {batch:,}" + f" and {steps:,} steps" * (steps > 1))]

        def judge(method: Method, reference: Method, cases: Iterable[Case]) -> Findings:
            return self._judge(Comparison(method, reference, net.dtype.name), cases)

        def baseline_values(trial: Trial) -> Arrays:
            return values_part(self.baseline(trial))

        training = judge(runner.backpropagate, self.baseline, (*CASES, *self.stretched))
        training |= judge(partial(tiled, runner.backpropagate, trained, batch), self.baseline, large(trained))
        inference = judge(runner.infer, values, (PLAIN, CARRIED))
        inference |= judge(runner.infer, baseline_values, (SYMBOLS, ZEROS, *self.stretched))
        inference |= judge(partial(tiled, runner.infer, steps, batch), baseline_values, large(steps))
        return training | {f"{case} in inference": finding for case, finding in inference.items()}

    def forward_mode(self, net: Network) -> Findings:
        return self._judge(Comparison(Runner(net).jvp, values), self.with_tangents)

    def second_derivatives(self, net: Network) -> Findings:
        reference = expand if net is self.net else Runner(self.net).second_derivatives
        return self._judge(Comparison(Runner(net).second_derivatives, reference), self.with_tangents)

    def rtrl(self, net: Network, stretched: Iterable[Case]) -> Findings:
        if not self.affords_rtrl:
            reason = f"Over {MAX_SENSITIVITIES:,} sensitivities: only sizes from dims can shrink."
            return {PLAIN.name: Inconclusive(reason)}

        def unrolled(trial: Trial) -> Arrays:
            return online_part(trial, self.baseline(trial))

        cases = (PLAIN, RAGGED, SYMBOLS, *(case for case in stretched if not (case.carried or case.whole)))
        return self._judge(Comparison(Runner(net).online, unrolled, net.dtype.name), cases, newest_only)

    def missed(self, findings: Mapping[str, Finding | Exception]) -> set[Target]:
        """The targets that none of the draws reaches on which a check of gradients at these sizes agreed."""
        pending = set(self.targets.all)
        for case in self.covering:
            if isinstance(finding := findings.get(case.name), Finding) and finding.agrees:
                trial = next(islice(self.sampler.trials(case), finding.draw, None))
                pending -= reached(trial, self.targets, finding.tolerance)
        return pending

    def _judge(
        self,
        comparison: Comparison,
        cases: Iterable[Case],
        adapt: Callable[[Trial], Trial] = lambda trial: trial,
    ) -> Findings:
        findings: Findings = {}
        for case in filter(self.sampler.applies, cases):
            try:
                findings[case.name] = comparison.judge(map(adapt, self.sampler.trials(case)))
            except (Inconclusive, TooLargeError) as reason:
                findings[case.name] = reason
        return findings
