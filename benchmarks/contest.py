"""One row: build every contestant, check it against srngen, time it, and weigh it."""

import math
import traceback
from collections.abc import Sequence

import numpy as np

from benchmarks import timing
from benchmarks.memory import DeviceMeter, HostMeter, Meter
from benchmarks.problem import Contestant, Entry, Problem
from benchmarks.records import Result

FLOAT32_TOLERANCE, TF32_TOLERANCE = 1e-3, 5e-2
CANCELLED = 1e-5  # a sum this far below its terms is zero, in float32
OUT_OF_THE_RUNNING = 2  # a peer this many times slower than the best one is timed in one turn only


def hold(problem: Problem, entries: Sequence[Entry], seconds: float) -> list[Result]:
    """A result for each entry, of which the first is ours. Each has about `seconds` of timing."""
    results = [Result(entry.peer, entry.variant, entry.tf32, shortcut=entry.shortcut) for entry in entries]
    field = qualify(problem, entries, results)
    times = race(field, [index for index in field if index and not entries[index].tf32], seconds)
    meter = DeviceMeter() if problem.device == "cuda" else HostMeter()
    for index, result in times.items():
        results[index].seconds = result
        results[index].peak_bytes = weigh_and_drop(field, index, meter)
    return results


def qualify(problem: Problem, entries: Sequence[Entry], results: list[Result]) -> dict[int, Contestant]:
    """The contestants that run and agree with ours, warmed up, by their place among the entries."""
    field, expected = {}, None
    for index, (entry, result) in enumerate(zip(entries, results, strict=True)):
        try:
            contestant = entry.build(problem)
            values = fetch(contestant)
        except Exception as error:  # one that does not build, or fit in memory, must not end a long run
            traceback.print_exc()
            result.failure = traceback.format_exception_only(error)[0].splitlines()[0]
            if expected is None:
                break
            continue
        expected = expected or values
        name, result.error = worst_error(values, expected)
        if result.error <= (TF32_TOLERANCE if entry.tf32 else FLOAT32_TOLERANCE):
            field[index] = contestant
        else:
            result.failure = f"{name} differs by {result.error:.1e}"
    return field


def fetch(contestant: Contestant) -> dict[str, np.ndarray]:
    return {name: contestant.to_numpy(value) for name, value in contestant.run().items()}


def worst_error(values: dict[str, np.ndarray], expected: dict[str, np.ndarray]) -> tuple[str, float]:
    """The array that is furthest from the expected one, relative to its own norm, and how far."""
    norms = {name: length(value) for name, value in expected.items()}
    # sLSTM is unchanged by its input gate's bias, so that gradient is only the rounding of the gate's terms.
    if "b_i" in norms and norms["b_i"] < CANCELLED * norms["W_i"]:
        norms["b_i"] = 1e-2 * norms["W_i"]

    def error(name: str) -> float:
        same_shape = values[name].shape == expected[name].shape
        if (
            same_shape and values[name].dtype.kind == "i"
        ):  # rounding may tip an argmax, so count those that differ
            return float(np.mean(values[name] != expected[name]))
        gap = length(values[name] - expected[name]) if same_shape else math.inf
        return gap and (gap / norms[name] if norms[name] else math.inf)

    errors = {name: error(name) for name in expected}
    return max(errors.items(), key=lambda item: np.nan_to_num(item[1], nan=np.inf))


def length(array: np.ndarray) -> float:
    return float(np.sqrt(np.square(array, dtype=np.float64).sum()))


def race(field: dict[int, Contestant], rivals: list[int], seconds: float) -> dict[int, float]:
    """Everyone has a turn, and those who could decide the ratio then take turns for longer."""
    times = {index: timing.turn(contestant.run, seconds / 4) for index, contestant in field.items()}
    best = min((times[index] for index in rivals), default=0)
    finalists = [i for i in field if i == 0 or (i in rivals and times[i] < OUT_OF_THE_RUNNING * best)]
    finals = timing.fastest([field[index].run for index in finalists], seconds * 3 / 4)
    return times | {index: min(times[index], final) for index, final in zip(finalists, finals, strict=True)}


def weigh_and_drop(field: dict[int, Contestant], index: int, meter: Meter) -> int:
    """The peak in a call, over what is held without the contestant: its data and caches count too."""
    contestant = field.pop(index)
    if contestant.planned_bytes is not None:
        return contestant.planned_bytes
    meter.restart()
    contestant.run()
    peak = meter.peak()
    del contestant
    return max(peak - meter.restart(), 0)
