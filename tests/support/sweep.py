"""Many random recurrences on one backend, against the scalar expansion. It goes on after a failure.

    python -m tests.support.sweep --backend numpy --count 10000
    python -m tests.support.sweep --backend cpu --count 1 --start 417

`cuda` is emulated, under each strategy in turn. Each seed makes one spec and one kind of check,
so that all but RTRL compile once.
"""

import argparse
import contextlib
import random
import resource
import sys
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import numpy as np
import pytest
from hypothesis.errors import UnsatisfiedAssumption

from srngen.backends.cuda import STRATEGIES
from tests.conftest import Backend
from tests.support.as_written import assert_rewritten_faithfully
from tests.support.cuda.emulation import emulated_cupy
from tests.support.cuda.rendering import plan_at_random
from tests.support.recurrences import (
    TINY,
    WIDE,
    assert_chosen_gradients,
    assert_chunks,
    assert_gradients,
    assert_inference,
    assert_rtrl,
    assert_segments,
    draw_example,
)

# The sizes, the dtype and the assertion, which the seeds take in turn.
CHECKS = (
    (TINY, "float64", assert_gradients),
    (TINY, "float64", assert_chunks),
    (TINY, "float64", assert_segments),
    (WIDE, "float32", assert_gradients),
    (TINY, "float64", assert_rtrl),
    (TINY, "float64", assert_chosen_gradients),
    (TINY, "float64", assert_gradients),
    (WIDE, "float64", assert_inference),
)


def example_of(backend, seed):
    sizes, _, _ = CHECKS[seed % len(CHECKS)]
    return draw_example(random.Random(seed), TINY if backend == "cuda" else sizes)


@contextlib.contextmanager
def cuda_for(seed):
    """The emulated CuPy, and a strategy. Most seeds have layouts drawn at random, and some look for races."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        if seed % 5:
            plan_at_random(monkeypatch, seed)
        with emulated_cupy(shared_bytes=227 << 10, sanitizer=None if seed % 7 else "thread") as cupy:
            yield cupy, {"strategy": STRATEGIES[seed % 3]}


def check(backend, seed):
    """The verdict, and for a failure its traceback."""
    example, (_, dtype, assertion) = example_of(backend, seed), CHECKS[seed % len(CHECKS)]
    with cuda_for(seed) if backend == "cuda" else contextlib.nullcontext((np, {})) as (xp, options):
        try:
            assertion(example, example.runner(Backend(backend, xp), dtype, **options))
            if backend == "numpy":
                assert_rewritten_faithfully(example)
        except UnsatisfiedAssumption:
            return "inconclusive", ""
        except Exception:
            return "failed", f"{assertion.__name__} in {dtype}: {traceback.format_exc(limit=-6)}"
    return "passed", ""


def sweep(backend, seeds):
    """Each seed with its verdict. One worker runs them all, and is replaced if a faulty kernel kills it."""
    seeds = iter(seeds)
    while True:
        with ProcessPoolExecutor(1) as worker:
            for seed in seeds:
                try:
                    yield seed, *worker.submit(check, backend, seed).result()
                except BrokenProcessPool:
                    yield seed, "failed", "The process died."
                    break
            else:
                return


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--backend", choices=["numpy", "cpu", "cuda"], default="numpy")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--start", type=int, default=0)
    options = parser.parse_args(arguments)

    verdicts, failed = Counter(), []
    for seed, verdict, reason in sweep(options.backend, range(options.start, options.start + options.count)):
        verdicts[verdict] += 1
        if verdict == "failed":
            failed.append(seed)
            print(f"=== Seed {seed} failed. {reason}\n{example_of(options.backend, seed)}", flush=True)
        if verdicts.total() % 100 == 0:
            print(f"Up to seed {seed}: {dict(verdicts)}", flush=True)
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) / max(options.count, 1)
    print(f"{dict(verdicts)}, at {seconds:.2f} s of CPU time a seed. The seeds that failed: {failed}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
