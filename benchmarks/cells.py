"""What is measured: the cells by family, the rows of sizes that each has on each device, and its peers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks import draws, forms
from benchmarks.equations import dense, matrix_state, probabilistic, scalar, spatial, state_space
from benchmarks.forms import Form, looped, orders
from benchmarks.rows import (
    Row,
    h_as,
    no_sizes,
    plain,
    rows,
    with_heads,
    with_nodes,
    with_output,
    with_pixels,
    with_reach,
    with_vocabulary,
    x_and,
)

SPECS = Path(__file__).parent / "specs"

FIRST_ORDER = {
    "cpu": rows("256,1,8,16", "200,5,11,37", "256,32,16,64", "150,45,37,150", "128,64,64,256"),
    "cuda": rows(
        *("1024,1,8,16", "1024,16,32,64", "1024,16,50,100", "1024,16,128,128", "1024,16,256,256"),
        *("1024,16,512,512", "1024,16,768,768", "256,16,2048,2048"),
        *("64,16,32,64", "64,256,128,128", "64,256,1024,1024"),
    ),
}
HIGHER_ORDER = {
    "cpu": rows("256,1,8,8", "200,5,11,19", "256,32,16,32", "150,45,37,50", "128,64,64,64"),
    "cuda": rows(
        *("1024,1,8,8", "1024,16,8,8", "1024,16,8,32", "1024,16,8,50", "1024,16,8,128"),
        *("64,16,8,32", "64,256,8,128"),
    ),
}
SMALL_HEADS = {"cpu": rows("256,1,8,16", "200,5,11,37", "256,32,16,4x16", "150,45,37,6x25", "128,64,64,8x32")}
# FlashRNN's own setting has no input projection, so the input is narrow and the loop is what counts.
TWELVE_HEADS = rows("1024,16,64,12x64")


@dataclass(frozen=True)
class Cell:
    spec: str | Path
    rows: dict[str, list[Row]]
    sizes: Callable[[Row], dict[str, int]]
    multiply_adds: Callable[..., int]  # in the products of one forward step of one sequence, given the sizes
    forms: dict[str, Form]  # ways to write it by hand, of which the fastest counts
    draw: draws.Draw = draws.normal
    input: str | None = None  # the one of several Inputs that has a gradient


def cpu(*texts: str) -> dict[str, list[Row]]:
    return {"cpu": rows(*texts)}


def no_products(**sizes: int) -> int:
    return 0


DENSE = {
    "jordan": Cell("jordan", FIRST_ORDER, with_output, lambda X, H, Y: H * (X + 2 * Y), looped(dense.jordan)),
    "elman": Cell("elman", FIRST_ORDER, with_output, lambda X, H, Y: H * (X + H + Y), looped(dense.elman)),
    "giles": Cell("giles", HIGHER_ORDER, plain, lambda X, H: H * H * X, orders(dense.giles)),
    "pollack": Cell("pollack", HIGHER_ORDER, plain, lambda X, H: (H + 1) * H * X, orders(dense.pollack)),
    "lstm": Cell("lstm", FIRST_ORDER, plain, lambda X, H: 4 * H * (X + H), looped(dense.lstm)),
    "gru": Cell("gru", FIRST_ORDER, plain, lambda X, H: 3 * H * (X + H), looped(dense.gru)),
    "layer_norm_lstm": Cell(
        "layer_norm_lstm", FIRST_ORDER, plain, lambda X, H: 4 * H * (X + H), looped(dense.layer_norm_lstm)
    ),
    "slstm": Cell(
        "slstm",
        {**FIRST_ORDER, "cuda": FIRST_ORDER["cuda"] + TWELVE_HEADS},
        with_heads,
        lambda X, N, D: 4 * N * D * (X + D),
        looped(dense.slstm),
    ),
    "cornn": Cell("cornn", FIRST_ORDER, plain, lambda X, H: H * (X + 2 * H), looped(dense.cornn)),
    "lstm_heads": Cell(
        SPECS / "lstm_heads.py",
        {"cuda": TWELVE_HEADS},
        with_heads,
        lambda X, N, D: 4 * N * D * (X + D),
        looped(dense.lstm_heads),
    ),
    "mlstm": Cell(
        "mlstm",
        SMALL_HEADS,
        with_heads,
        lambda X, N, D: N * ((4 * D + 2) * X + 2 * D * D),
        {
            read.__name__: Form(partial(dense.mlstm, read=read))
            for read in (dense.read_by_product, dense.read_by_sum)
        },
    ),
    "highway": Cell(
        SPECS / "highway.py",
        {"cpu": FIRST_ORDER["cpu"]},
        plain,
        lambda X, H: 2 * H * (X + 3 * H),
        looped(dense.highway),
    ),
}
SCALAR = {
    "garch": Cell(
        SPECS / "garch.py", cpu("1000,1000,1,1", "20000,1,1,1"), no_sizes, no_products, forms.GARCH
    ),
    "bucket": Cell(
        SPECS / "bucket.py",
        cpu("730,500,1,1", "3650,3,1,1"),
        no_sizes,
        no_products,
        forms.scanned(scalar.bucket),
        draws.weather,
        "precipitation",
    ),
    "biquad": Cell(
        SPECS / "biquad.py", cpu("1000,1000,1,1", "48000,2,1,1"), no_sizes, no_products, forms.FILTER
    ),
    "all_pole": Cell(
        SPECS / "all_pole.py", cpu("1000,1000,1,16", "16000,8,1,24"), h_as("K"), no_products, forms.FILTER
    ),
    "holt_winters": Cell(
        SPECS / "holt_winters.py",
        cpu("240,1000,1,12", "8760,1,1,24"),
        h_as("M"),
        no_products,
        forms.HOLT_WINTERS,
        draws.sales,
    ),
}
NEURONS = {
    "hodgkin_huxley": Cell(
        f"{SPECS}/hodgkin_huxley.py:single",
        cpu("1000,1000,1,1", "2000,1,1,1"),
        no_sizes,
        no_products,
        forms.scanned(scalar.hodgkin_huxley, (1, 2)),
        draws.currents,
    ),
    "hh_population": Cell(
        f"{SPECS}/hodgkin_huxley.py:population",
        cpu("1000,1,1,1000", "1000,8,1,50"),
        h_as("N"),
        no_products,
        forms.scanned(scalar.hodgkin_huxley, (1, 2)),
        draws.currents,
    ),
}
PROBABILISTIC = {
    "kalman": Cell(
        f"{SPECS}/kalman.py:complete",
        cpu("500,64,1,4", "2000,1,1,13"),
        h_as("H"),
        lambda H: 2 * H * H * (H + 1),
        forms.KALMAN,
    ),
    "kalman_gaps": Cell(
        f"{SPECS}/kalman.py:with_gaps",
        cpu("500,256,1,4"),
        h_as("H"),
        lambda H: 2 * H * H * (H + 1),
        forms.KALMAN,
        draws.gaps,
        "y",
    ),
    "hmm": Cell(
        SPECS / "hmm.py",
        cpu("500,16,8,64", "1000,100,2,4"),
        plain,
        no_products,
        forms.chains(probabilistic.hmm),
    ),
    "crf": Cell(
        "crf",
        cpu("100,32,128,17", "500,2,32,64"),
        x_and("Y"),
        lambda X, Y: Y * (X + Y),
        forms.chains(probabilistic.crf),
        draws.tags,
        "x",
    ),
}
STATE_SPACE = {
    "mingru": Cell(
        "mingru",
        cpu("512,8,64,256", "4096,1,16,32"),
        plain,
        lambda X, H: 2 * H * X,
        forms.solved(state_space.mingru),
    ),
    "rg_lru": Cell(
        SPECS / "rg_lru.py",
        cpu("512,8,64,256", "4096,1,16,32"),
        plain,
        lambda X, H: 3 * H * X,
        forms.solved(state_space.rg_lru),
    ),
    "lru": Cell("lru", cpu("1024,8,64,128", "4096,1,8,32"), plain, lambda X, H: 4 * H * X, forms.LRU),
    "s4d": Cell("s4d", cpu("1024,16,64,32", "256,1,128,8"), x_and("N"), no_products, forms.S4D),
    "mamba": Cell(
        "mamba", cpu("256,4,256,16", "2048,1,32,8"), x_and("N"), lambda X, N: X * (X + 3 * N), forms.MAMBA
    ),
}
MATRIX_STATE = {
    "gla": Cell(
        SPECS / "gla.py",
        cpu("512,2,32,4x128", "256,16,32,4x16"),
        with_heads,
        lambda X, N, D: N * D * (4 * X + 2 * D),
        forms.attention(matrix_state.gla),
    ),
    "deltanet": Cell(
        SPECS / "deltanet.py",
        cpu("512,2,32,4x128", "256,16,32,4x16"),
        with_heads,
        lambda X, N, D: 3 * N * D * (X + D),
        forms.attention(matrix_state.deltanet),
    ),
    "gated_deltanet": Cell(
        "gated_deltanet",
        cpu("512,2,32,4x128", "512,1,64,8x32"),
        with_heads,
        lambda X, N, D: 3 * N * D * (X + D),
        forms.attention(matrix_state.deltanet),
    ),
    "ttt_linear": Cell(
        "ttt_linear",
        cpu("256,8,64,64", "1024,1,16,16"),
        x_and("D"),
        lambda X, D: 3 * D * (X + D),
        forms.scanned(matrix_state.ttt_linear, (1, 2)),
    ),
}
SPARSE = {
    "sparse_esn": Cell(
        "sparse_esn",
        cpu("100,1,1,4000x8", "200,16,3,500x10"),
        with_reach,
        lambda X, H, K: H * (X + K + 1),
        looped(spatial.sparse_esn),
    ),
    "graph_rnn": Cell(
        "graph_rnn",
        cpu("12,4,2,2000x32", "100,1,2,200x16"),
        with_nodes,
        lambda X, N, H, K: N * (X + H) * (2 * H + K),
        looped(spatial.graph_rnn),
    ),
    "delay_lif": Cell(
        "delay_lif",
        cpu("200,8,128,128x100", "500,1,40,64x25"),
        with_reach,
        lambda X, H, K: 2 * H * X,
        forms.DELAYS,
        draws.clear_spikes,
    ),
}
CONVOLUTION = {
    "conv_lstm": Cell(
        "conv_lstm",
        cpu("4,2,64,4096x64", "20,4,1,256x16"),
        with_pixels,
        lambda X, height, width, H: height * width * 36 * H * (X + H),
        {"conv": Form(spatial.conv_lstm, unrolls=(1,))},
    ),
}
SHORT = {
    "wide_gru": Cell(
        f"{SPECS}/decoder.py:alone",
        cpu("1,11,500,2000", "4,1,256,1024"),
        plain,
        lambda X, H: 3 * H * (X + H),
        looped(dense.gru),
    ),
    "read_out": Cell(
        f"{SPECS}/decoder.py:with_read_out",
        cpu("3,7,40000,256"),
        with_vocabulary,
        lambda X, H, Y: H * (3 * X + 3 * H + Y),
        looped(dense.read_out),
    ),
}

FAMILIES = {
    "dense": DENSE,
    "scalar": SCALAR,
    "neurons": NEURONS,
    "probabilistic": PROBABILISTIC,
    "state_space": STATE_SPACE,
    "matrix_state": MATRIX_STATE,
    "sparse": SPARSE,
    "convolution": CONVOLUTION,
    "short": SHORT,
}
CELLS = {name: cell for cells in FAMILIES.values() for name, cell in cells.items()}
FAMILY_OF = {name: family for family, cells in FAMILIES.items() for name in cells}
