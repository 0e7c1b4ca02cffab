"""The reader of SASS, on kernels whose counts follow from their source."""

import pytest

from tests.support.command import python
from tests.support.cuda.nvrtc import require_nvrtc

pytest.importorskip("cuda.bindings.nvrtc")
from cuda.bindings import nvrtc

from benchmarks.sass import CompileError, analyse, compile_cuda, loop_launches
from benchmarks.sass.execution import Block
from benchmarks.sass.instructions import Instruction
from tests.support.large_states import volatility

require_nvrtc()

STRIDED = """
extern "C" __global__ void __launch_bounds__(64) strided(float* out, long long T, long long B) {
    __shared__ volatile float shared[64 * STRIDE];
    float sum = out[0];
#pragma unroll 1
    for (int t = 0; t < T; ++t) {
        shared[threadIdx.x * STRIDE] = sum;
        __syncthreads();
#pragma unroll
        for (int n = 0; n < CHAIN; ++n) sum = fmaf(sum, sum, 0.25f);
        sum *= shared[0];
        __syncthreads();
        if (LEAVES && sum > 9) break;
    }
    out[threadIdx.x] = sum;
}
"""


def strided(arch="sm_90", stride=1, chain=10, leaves=0, **options):
    defines = [f"STRIDE={stride}", f"CHAIN={chain}", f"LEAVES={leaves}"]
    return analyse(STRIDED, arch, "strided", defines=defines, **options)


@pytest.mark.parametrize(("arch", "stride", "ways"), [("sm_90", 1, 1), ("sm_80", 8, 8), ("sm_75", 33, 1)])
def test_counts_are_those_of_the_source(arch, stride, ways):
    step = strided(arch, stride, model=None)
    assert (step.warps, step.barriers, step.spilled_bytes, step.cycles) == (2, 2, 0, None)
    assert [step.instructions[kind] for kind in ("FFMA", "STS", "LDS")] == [10, 1, 1]
    # In each warp the store meets `ways` words in a bank, and the load is a broadcast.
    assert (step.wavefronts, step.bank_conflicts) == (2 * (ways + 1), 2 * (ways - 1))
    assert not step.guessed_branches and not step.unknown_addresses


def test_a_branch_on_data_is_reported_as_guessed():
    assert strided(leaves=1, model=None).guessed_branches


def test_a_predicate_that_is_parked_in_a_register_stays_known():
    listing = [
        "S2R R0, SR_TID.X",
        "ISETP.GE.AND P2, PT, R0, 0x20, PT",
        "P2R R1, PR, RZ, 0x4",
        "ISETP.NE.AND P0, PT, R1, RZ, PT",
        "@P0 EXIT",
        "EXIT",
    ]
    block = Block([Instruction(text, 0) for text in listing], 64, {})
    assert [len(trace) for trace in block.traces] == [6, 5]


def test_the_model_charges_for_latency_conflicts_and_company():
    base = strided(chain=20).cycles
    # A dependent multiply-add issues four cycles after the one that it waits for.
    assert strided(chain=60).cycles - base == 4 * 40
    assert strided(chain=20, stride=32).cycles > base
    assert base < strided(chain=20, blocks=16).cycles < 16 * base


@pytest.mark.parametrize(("batch", "arch"), [(16, "sm_90"), (3000, "sm_90"), (50_000, "sm_75")])
def test_the_launches_cover_the_batch(batch, arch):
    launches = loop_launches("lstm", {"H": 64}, arch, batch)
    (forward,), (backward,) = launches.values()
    assert forward.kernel.startswith("lstm_forward") and backward.kernel.startswith("lstm_backward")
    assert f"MOST_SEQUENCES={forward.sequences}" in forward.defines
    room = forward.sequences * forward.blocks * {"sm_90": 132, "sm_75": 40}[arch]
    assert (forward.waves - 1) * room < batch <= forward.waves * room
    assert (forward.sequences == 1) == (batch == 16)


@pytest.mark.parametrize(("batch", "sequences"), [(500, 1), (1000, 2), (10_000, 32)])
def test_a_scalar_cell_fills_its_lanes_before_it_shares_a_scheduler(batch, sequences):
    launches = [x for each in loop_launches(volatility(), {}, batch=batch).values() for x in each]
    assert {(x.sequences, x.waves) for x in launches} == {(sequences, 1)}
    assert max(x.blocks for x in launches) <= 4


def test_an_sm_has_no_more_blocks_than_its_shared_memory_holds():
    """A group of 32 takes 25 KB, where one sequence takes 3."""
    (backward,) = loop_launches(volatility(), {}, batch=100_000)["backward"]
    assert backward.sequences == 32 and backward.blocks == 8 and backward.waves == 3


def test_mistakes_are_named():
    with pytest.raises(CompileError, match='"STRIDE" is undefined'):
        compile_cuda(STRIDED, "sm_90")
    with pytest.raises(ValueError, match="choose from strided"):
        analyse(STRIDED, "sm_90", "other", defines=["STRIDE=1", "CHAIN=10", "LEAVES=0"])


def test_the_report_survives_the_cache_that_nvrtc_keeps_where_there_is_a_driver(monkeypatch):
    compile_program = nvrtc.nvrtcCompileProgram

    def cached(program, count, flags):
        """As on a hit, ptxas says nothing."""
        if b"--no-cache" not in flags and nvrtc.nvrtcVersion()[1:] >= (12, 9):
            flags = [flag for flag in flags if b"ptxas" not in flag]
        return compile_program(program, len(flags), flags)

    monkeypatch.setattr(nvrtc, "nvrtcCompileProgram", cached)
    assert strided(chain=3, model=None).registers > 0


def test_an_empty_log_leaves_the_interpreter_alone():
    assert compile_cuda("", "compute_90").kernels == {}
    assert bytes([32])[0] == 32


def test_the_command_calls_its_cycles_an_estimate_and_loads_no_framework():
    done = python("-X", "importtime", "-m", "benchmarks.sass", "indrnn", "--size", "H=32", "--listing")
    rows = [line.split() for line in done.stdout.splitlines() if line.startswith("indrnn")]
    assert [row[1] for row in rows] == ["forward", "backward"]
    assert all(text in done.stdout for text in ("Geometric mean", "never a speed", "stall"))
    assert not {"torch", "jax"} & {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
