"""The tests' own comparisons: a wrong small gradient does not hide beside a large one."""

import numpy as np
import pytest
import torch

from benchmarks import contest
from tests.support import pytorch as support
from tests.support.calls import assert_close, assert_gradients_close

RIGHT = {"W": np.full(4, 1e3), "b": np.full(4, 1e-14)}
WRONG = RIGHT | {"b": 1.01 * RIGHT["b"]}


def as_result(gradients):
    return {"d_params": {}, "d_inputs": {}, "d_state": dict(gradients)}


def as_tensors(arrays):
    return [torch.tensor(x) for x in arrays.values()]


def within_contest(found, expected):
    assert contest.worst_error(found, expected)[1] <= contest.FLOAT32_TOLERANCE


COMPARISONS = {
    "arrays": lambda found, expected: assert_close(found, expected, 1e-4),
    "an oracle": lambda found, expected: assert_gradients_close(
        as_result(found), lambda _: as_result(expected), {}, "float32"
    ),
    "tensors": lambda found, expected: support.assert_close(as_tensors(found), as_tensors(expected), 1e-4),
    "the benchmark": within_contest,
}


@pytest.mark.parametrize("compare", COMPARISONS.values(), ids=COMPARISONS)
def test_each_array_is_judged_by_its_own_norm(compare):
    compare(RIGHT, RIGHT)
    for wrong in (WRONG, RIGHT | {"b": np.zeros(4)}, RIGHT | {"b": np.full(4, np.nan)}):
        with pytest.raises(AssertionError):
            compare(wrong, RIGHT)
    with pytest.raises(AssertionError):
        compare(RIGHT, RIGHT | {"b": np.zeros(4)})


@pytest.mark.parametrize("expected", [np.float32([1e30, 1e30]), np.array([1e-200, 0]), np.array([np.inf, 1])])
def test_a_norm_that_would_overflow_or_underflow_passes_nothing(expected):
    assert_close(expected, expected, 1e-4)
    with pytest.raises(AssertionError):
        assert_close(np.zeros(2), expected, 1e-4)


def test_a_gradient_that_is_only_rounding_has_to_stay_so():
    def expected_at(params):
        return as_result({"h": np.ones(2), "m": np.array([1e-17, -2e-17]) * np.cos(1e9 * params["w"])})

    def compare(m):
        found = as_result({"h": np.ones(2), "m": np.full(2, m)})
        assert_gradients_close(found, expected_at, {"w": np.ones(2)}, "float64")

    compare(3e-17)
    with pytest.raises(AssertionError):
        compare(1e-12)
