"""The checks, and the order in which they lean on one another."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from srngen.errors import InputError, TooLargeError
from srngen.language import load
from srngen.language.loading import Spec
from srngen.network import Network
from srngen.verify.comparison import Comparison, Finding
from srngen.verify.differences import differences, projected
from srngen.verify.expansion import expand
from srngen.verify.interpreter import values
from srngen.verify.layout import Layout, tiny_sizes
from srngen.verify.report import Report, Row, Status
from srngen.verify.runner import Runner, newest_only, online_part
from srngen.verify.sampling import CARRIED, PLAIN, RAGGED, SYMBOLS, ZEROS, Case, Interval, Sampler
from srngen.verify.trial import Arrays, Inconclusive, Trial

BACKENDS = ("numpy", "cpu", "cuda")
CASES = (PLAIN, RAGGED, CARRIED, SYMBOLS, ZEROS)
# RTRL is checked at tiny sizes if a sequence has more sensitivities than this.
MOST_SENSITIVITIES = 1_000_000


def verify(
    spec: Spec,
    sizes: Mapping[str, int] | None = None,
    *,
    backends: Sequence[str] = BACKENDS,
    ranges: Mapping[str, Interval] | None = None,
    seed: int = 0,
) -> Report:
    """Check a spec's gradients against its equations, and each backend against NumPy in float64.

    `ranges` gives the interval from which to draw an Input, a Static or a Param, by name.
    """
    spec, ranges = load(spec), ranges or {}
    if unknown := [name for name in backends if name not in BACKENDS]:
        raise InputError(f"There is no backend {unknown[0]!r} to verify; there are {', '.join(BACKENDS)}.")
    _check_ranges(ranges, [*spec.inputs, *spec.statics, *spec.params])

    net = Network(spec, sizes, "numpy", "float64")
    small = Network(spec, tiny_sizes(spec, net.sizes), "numpy", "float64")
    weights = net.init(seed)
    real, tiny = (Checks(x, Sampler(Layout(spec, x.sizes), weights, ranges, seed)) for x in (net, small))

    derivation = (_row("scalar expansion", tiny.expansion), _row("finite differences", real.differences))
    rows = []
    for backend in backends:
        dtypes = ["float32"] if backend == "numpy" else ["float64", "float32"]
        rows += [_row(f"{backend} {dtype}", partial(real.backend, backend, dtype)) for dtype in dtypes]
        online, check = (real, "RTRL") if real.affords_rtrl else (tiny, "RTRL, tiny sizes")
        rows.append(_row(f"{backend} {check}", partial(online.rtrl, backend)))
    return Report(spec.name, net.sizes, derivation, tuple(rows))


def assert_verified(spec: Spec, sizes: Mapping[str, int] | None = None, **options: Any) -> Report:
    """`verify`, for a test: an AssertionError holds the report unless it is ok."""
    __tracebackhide__ = True
    report = verify(spec, sizes, **options)
    if not report.ok:
        raise AssertionError(str(report))
    return report


# For each way of calling, what was found, or why nothing was.
Findings = dict[str, Finding | Exception]


class Checks:
    """The checks at one set of sizes. NumPy in float64 answers to the oracles, and all else to it."""

    def __init__(self, net: Network, sampler: Sampler) -> None:
        self.net, self.sampler = net, sampler
        self.baseline = Runner(net).backpropagate

    @property
    def affords_rtrl(self) -> bool:
        return sum(each.size for each in self.net.sensitivities) <= MOST_SENSITIVITIES

    def expansion(self) -> Findings:
        return self._judge(Comparison(self.baseline, expand, self.baseline), CASES)

    def differences(self) -> Findings:
        def predicted(trial: Trial) -> Arrays:
            return projected(trial, self.baseline(trial))

        # No exact zeros: where a norm is 0, a difference is finite though there is no slope.
        return self._judge(Comparison(predicted, differences, predicted), (PLAIN, CARRIED, SYMBOLS))

    def backend(self, name: str, dtype: str) -> Findings:
        runner = self._runner(name, dtype)
        training = self._judge(Comparison(runner.backpropagate, self.baseline, self.baseline, dtype), CASES)
        inference = self._judge(Comparison(runner.infer, values, values, dtype), (PLAIN, CARRIED))
        return training | {f"{case} in inference": finding for case, finding in inference.items()}

    def rtrl(self, name: str) -> Findings:
        if not self.affords_rtrl:
            raise Inconclusive(f"Over {MOST_SENSITIVITIES:,} sensitivities: only sizes from dims can shrink.")
        online = partial(self._runner(name, "float64").online, split=self.sampler.steps - 1)

        def unrolled(trial: Trial) -> Arrays:
            return online_part(trial, self.baseline(trial))

        return self._judge(Comparison(online, unrolled, unrolled), (PLAIN, RAGGED, SYMBOLS), newest_only)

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

    def _runner(self, backend: str, dtype: str) -> Runner:
        try:
            return Runner(Network(self.net.spec, self.net.sizes, backend, dtype))
        except (InputError, ImportError) as error:
            # Every other argument has been checked, so it is the backend that this machine lacks.
            raise Inconclusive(str(error)) from error


def _check_ranges(ranges: Mapping[str, Interval], names: Sequence[str]) -> None:
    for name, interval in ranges.items():
        if name not in names:
            raise InputError(f"ranges has the unknown name {name!r}; it takes {', '.join(map(repr, names))}.")
        if np.shape(interval) != (2,) or not -np.inf < interval[0] <= interval[1] < np.inf:
            raise InputError(f"ranges[{name!r}] is {interval!r}; it must be a finite pair (low, high).")


def _row(check: str, run: Callable[[], Findings]) -> Row:
    try:
        findings = run()
    except Inconclusive as reason:
        return Row(check, Status.NOT_RUN, reason=str(reason))
    found = {case: each for case, each in findings.items() if isinstance(each, Finding)}
    if not found:
        return Row(check, Status.NOT_RUN, reason=str(next(iter(findings.values()))))
    case, worst = max(found.items(), key=lambda item: (not item[1].agrees, item[1].error))
    if not worst.agrees:
        return Row(
            check, Status.FAILED, worst.error, worst.tolerance, f"The {worst.result} differs, with {case}."
        )
    left_out = {case: str(why) for case, why in findings.items() if case not in found}
    note = f"Not with {' or '.join(left_out)}. {' '.join(dict.fromkeys(left_out.values()))}"
    return Row(check, Status.PASSED, worst.error, worst.tolerance, note if left_out else "")
