"""`verify`: which checks run, and the report that they make."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from srngen.errors import InputError
from srngen.language import load
from srngen.language.loading import Spec
from srngen.language.sizes import is_count
from srngen.network import Network
from srngen.verify.bounds import Interval
from srngen.verify.checks import CASES, Checks, Findings
from srngen.verify.comparison import TOLERANCES, Finding
from srngen.verify.coverage import summary
from srngen.verify.initialisation import warnings_at_init
from srngen.verify.layout import Layout
from srngen.verify.report import Report, Row, Status
from srngen.verify.sampling import Sampler
from srngen.verify.shrinking import tiny_sizes

BACKENDS = ("numpy", "cpu", "cuda")
# More sequences than a thread or a block takes at a time, with a remainder.
LARGE_BATCH = 67
# It is smaller where its state would have more elements than this.
LARGEST_STATE = 5_000_000


def verify(
    spec: Spec,
    sizes: Mapping[str, int] | None = None,
    *,
    backends: Sequence[str] | None = None,
    ranges: Mapping[str, Interval] | None = None,
    seed: int = 0,
    steps: int | None = None,
    batch: int | None = None,
    memory_limit: float | None = None,
    order: int = 2,
) -> Report:
    """Check a spec's gradients against its equations, and each backend against NumPy in float64.

    The `backends` that are named must run; by default, those that do are checked. `ranges` gives the
    interval from which to draw an Input, a Static or a Param, by name. Each backend also makes one call
    of `steps` and `batch`, and keeps to `memory_limit`. An `order` of 1 leaves out forward mode and second
    derivatives.
    """
    spec, ranges = load(spec), ranges or {}
    names = BACKENDS if backends is None else [backends] if isinstance(backends, str) else backends
    _check_arguments(names, steps=steps, batch=batch)
    if order not in (1, 2):
        raise InputError(f"order must be 1 or 2, not {order!r}.")
    _check_ranges(ranges, [*spec.inputs, *spec.statics, *spec.params])

    net = Network(spec, sizes, "numpy", "float64")
    small = Network(spec, tiny_sizes(spec, net.sizes), "numpy", "float64")
    weights = net.init(seed)
    real, tiny = (Checks(x, Sampler(Layout(spec, x.sizes), weights, ranges, seed)) for x in (net, small))

    @cache
    def network(backend: str, dtype: str, like: Checks = real) -> Network:
        return Network(spec, like.net.sizes, backend, dtype, memory_limit)

    warnings = warnings_at_init(network("numpy", "float32"), real.sampler)
    batch = batch or min(
        LARGE_BATCH, max(LARGEST_STATE // (real.sampler.layout.state_size + 1), real.sampler.batch)
    )
    expansion = real.expansion(real.covering)
    missed = real.missed(expansion)
    expansion |= {f"{case} at tiny sizes": each for case, each in tiny.expansion(CASES).items()}
    derivation = [_row("scalar expansion", expansion), _row("finite differences", real.differences())]
    if order == 2:
        twice, check = (
            (real, "second order") if real.affords_second_derivatives else (tiny, "second order, tiny sizes")
        )
        derivation += [
            _row("forward mode", real.forward_mode(net)),
            _row(check, twice.second_derivatives(twice.net)),
        ]

    def rows_of(backend: str) -> Iterator[Row]:
        for dtype in ["float32"] if backend == "numpy" else ["float64", "float32"]:
            findings = real.backend(network(backend, dtype), steps or 1, batch)
            missed.update(real.missed(findings) if dtype == "float64" else ())
            yield _row(f"{backend} {dtype}", findings, dtype)
        online, check = (real, "RTRL") if real.affords_rtrl else (tiny, "RTRL, tiny sizes")
        learner = network(backend, "float64") if online is real else network(backend, "float64", tiny)
        yield _row(f"{backend} {check}", online.rtrl(learner, real.stretched))
        if order == 2 and backend != "numpy":
            yield _row(f"{backend} forward mode", real.forward_mode(network(backend, "float64")))
            yield _row(f"{backend} second order", real.second_derivatives(network(backend, "float64")))

    rows, absent = list[Row](), []
    for backend in dict.fromkeys(names):
        try:
            network(backend, "float64")
        except (InputError, ImportError) as error:
            # Every other argument has been checked, so it is the backend that this machine lacks.
            if backends is None:
                absent.append(backend)
            else:
                rows.append(Row(backend, Status.FAILED, reason=str(error)))
            continue
        rows += (own := list(rows_of(backend)))
        if backends is not None and _any_ran(derivation) and not _any_ran(own):
            rows.append(Row(backend, Status.FAILED, reason="It was asked for, and none of its checks ran."))
    coverage = summary(real.targets, missed)
    return Report(
        spec.name, net.sizes, tuple(derivation), tuple(rows), coverage, tuple(warnings), tuple(absent)
    )


def assert_verified(spec: Spec, sizes: Mapping[str, int] | None = None, **options: Any) -> Report:
    """`verify`, for a test: an AssertionError holds the report unless it is ok."""
    __tracebackhide__ = True
    report = verify(spec, sizes, **options)
    if not report.ok:
        raise AssertionError(str(report))
    return report


def _any_ran(rows: Sequence[Row]) -> bool:
    return any(row.status is not Status.NOT_RUN for row in rows)


def _check_arguments(backends: Sequence[str], **counts: int | None) -> None:
    if unknown := [name for name in backends if name not in BACKENDS]:
        raise InputError(f"There is no backend {unknown[0]!r} to verify; there are {', '.join(BACKENDS)}.")
    for name, count in counts.items():
        if not (count is None or is_count(count)):
            raise InputError(f"{name} must be a positive integer, not {count!r}.")


def _check_ranges(ranges: Mapping[str, Interval], names: Sequence[str]) -> None:
    for name, interval in ranges.items():
        if name not in names:
            raise InputError(f"ranges has the unknown name {name!r}; it takes {', '.join(map(repr, names))}.")
        if np.shape(interval) != (2,) or not -np.inf < interval[0] <= interval[1] < np.inf:
            raise InputError(f"ranges[{name!r}] is {interval!r}; it must be a finite pair (low, high).")


def _row(check: str, findings: Findings, dtype: str = "float64") -> Row:
    found = {case: each for case, each in findings.items() if isinstance(each, Finding)}
    if not found:
        return Row(check, Status.NOT_RUN, reason=str(next(iter(findings.values()))))
    case, worst = max(found.items(), key=lambda item: (not item[1].agrees, item[1].error))
    if not worst.agrees:
        return Row(
            check, Status.FAILED, worst.error, worst.tolerance, f"The {worst.result} differs, with {case}."
        )
    notes = []
    if left_out := {case: str(why) for case, why in findings.items() if case not in found}:
        notes += [f"Not with {' or '.join(left_out)}.", *dict.fromkeys(left_out.values())]
    compared = [pair for each in found.values() for pair in each.compared.items()]
    never = dict.fromkeys(name for name, _ in compared if (name, True) not in compared)
    notes += [f"The {name} was never finite, and was not compared." for name in never]
    if worst.tolerance > TOLERANCES[dtype]:
        notes.append(f"Rounding widens the tolerance for the {worst.result}, with {case}.")
    return Row(check, Status.PASSED, worst.error, worst.tolerance, " ".join(notes))
