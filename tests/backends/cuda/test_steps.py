"""What one step of a loop kernel executes on sm_90, counted in its machine code."""

import pytest

from tests.support.cuda.nvrtc import require_nvrtc

pytest.importorskip("cuda.bindings.nvrtc")
from benchmarks.sass import loop_launches

require_nvrtc()

HEADS = "benchmarks/specs/lstm_heads.py"


def steps(spec, **sizes):
    """Of the forward and the backward loop, at B = 16."""
    return [launch.analyse(model=None) for (launch,) in loop_launches(spec, sizes).values()]


@pytest.mark.parametrize(
    ("name", "sizes", "barriers"),
    [
        ("indrnn", {"H": 64}, [0, 0]),
        ("elman", {"H": 64}, [1, 1]),
        ("lstm", {"H": 64}, [1, 1]),
        ("gru", {"H": 64}, [1, 1]),
        ("layer_norm_lstm", {"H": 64}, [5, 5]),
        ("mlstm", {"N": 4, "D": 32}, [2, 1]),
        # Two of these are the grid's barrier.
        ("lstm", {"H": 768}, [4, 3]),
    ],
)
def test_barriers_spills_and_bank_conflicts(name, sizes, barriers):
    found = steps(name, **sizes)
    # The fraction is a step's share of the barrier between chunks.
    assert [int(step.barriers) for step in found] == barriers
    assert [(step.spilled_bytes, step.bank_conflicts, step.unknown_addresses) for step in found] == [
        (0, 0, [])
    ] * 2


def test_a_head_exchanges_and_stores_each_value_once():
    def stores(step):
        return [sum(times for times, x in step.listing if x.opcode == op) for op in ("STS", "STG")]

    forward, backward = steps(HEADS, N=12, D=64)
    # Only h passes between threads. The tape takes c, h and four gates, and the caller h.
    assert stores(forward) == [1, 7]
    assert stores(backward) == [4, 4]
