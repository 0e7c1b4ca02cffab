"""Many random recurrences on one backend, against the scalar expansion. It goes on after a failure.

    python -m tests.support.sweep numpy 10000
    python -m tests.support.sweep cpu 1 --start 417

Each seed makes one spec and one kind of check, so that it compiles once.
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
from hypothesis.errors import UnsatisfiedAssumption

from tests.conftest import Backend
from tests.support.cuda.emulation import emulated_cupy
from tests.support.recurrences import (
    TINY,
    WIDE,
    assert_chunks,
    assert_gradients,
    assert_inference,
    assert_rtrl,
    draw_example,
)

# The sizes, the dtype and the assertions, which the seeds take in turn.
CHECKS = (
    (TINY, "float64", [assert_gradients, assert_chunks]),
    (TINY, "float64", [assert_gradients, assert_inference]),
    (TINY, "float64", [assert_rtrl]),
    (WIDE, "float32", [assert_gradients, assert_inference]),
)


def example_of(backend, seed):
    sizes, _, _ = CHECKS[seed % len(CHECKS)]
    return draw_example(random.Random(seed), TINY if backend == "emulated" else sizes)


def check(name, seed):
    """The verdict, and for a failure its traceback."""
    example, (_, dtype, assertions) = example_of(name, seed), CHECKS[seed % len(CHECKS)]
    with emulated_cupy() if name == "emulated" else contextlib.nullcontext(np) as xp:
        try:
            runner = example.runner(Backend("cuda" if name == "emulated" else name, xp), dtype)
            for assertion in assertions:
                assertion(example, runner)
        except UnsatisfiedAssumption:
            return "inconclusive", ""
        except Exception:
            return "failed", f"In {dtype}: {traceback.format_exc(limit=-6)}"
    return "passed", ""


def sweep(backend, seeds):
    """Each seed with its verdict. The checks run in another process, which a faulty kernel may kill."""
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
    parser.add_argument("backend", choices=["numpy", "cpu", "emulated"])
    parser.add_argument("count", type=int)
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
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) / options.count
    print(f"{dict(verdicts)}, at {seconds:.2f} s of CPU time a seed. The seeds that failed: {failed}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
