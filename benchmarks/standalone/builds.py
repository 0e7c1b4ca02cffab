"""Each contestant as a shared library that holds all the models."""

import ctypes
import json
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np

import srngen
from srngen.export import Build
from srngen.export.stream import stream_files

HERE = Path(__file__).parent
# Each backend of RTNeural, with the folder of its library in a checkout.
PEERS = {"Eigen": "modules/Eigen", "xsimd": "modules/xsimd/include"}
# The standalone C asks gcc for these itself, so each peer is built with them as well as without.
TUNING = ("-fschedule-insns", "-fsched-pressure", "-fno-trapping-math", "-fno-math-errno")
_LIBRARY = ("-shared", "-fPIC", "-Wl,-Bsymbolic")
_TORCH_NAMES = {
    **{f"W_{x}": f"cell.weight_{x}_l0" for x in ("ih", "hh")},
    **{f"b_{x}": f"cell.bias_{x}_l0" for x in ("ih", "hh")},
    **{"W_y": "out.weight", "b_y": "out.bias"},
}

# Takes a signal from a fresh state, in blocks of some length, and gives the call that does so.
Player = Callable[["Model", np.ndarray, np.ndarray, int], Callable[[], object]]


@dataclass(frozen=True)
class Model:
    kind: str
    units: int

    @property
    def name(self) -> str:
        return f"{self.kind}{self.units}"

    @cached_property
    def net(self) -> srngen.Network:
        spec = f"{HERE.parent / 'specs' / 'amp.py'}:{self.kind.lower()}"
        return srngen.compile(spec, {"X": 1, "H": self.units}, "numpy", "float64")

    @cached_property
    def params(self) -> dict[str, np.ndarray]:
        return {name: x.astype(np.float32) for name, x in self.net.init(seed=0).items()}


def generated(models: Sequence[Model], flags: Sequence[str], folder: Path) -> Player:
    for model in models:
        build = Build(model.net.spec.with_fields(name=model.name), model.net.sizes)
        for name, text in stream_files(build, model.params).items():
            (folder / name).write_text(text, "utf-8")
    listed = "-DMODELS=" + " ".join(f"MODEL({x.name})" for x in models)
    player = [listed, *(f"-include{x.name}_stream.h" for x in models), "-c", HERE / "player.c"]
    subprocess.run(["cc", *flags, "-fPIC", *player], cwd=folder, check=True)
    sources = [f"{x.name}_stream.c" for x in models]
    library = _built(["cc", *flags, "player.o", *sources], folder / "generated.so")

    def prepare(model: Model, x: np.ndarray, y: np.ndarray, block: int) -> Callable[[], object]:
        library[f"{model.name}_start"]()
        return _playing(library[f"{model.name}_play"], x, y, block)

    return prepare


def peer_builds(
    models: Sequence[Model], flags: Sequence[str], folder: Path, checkout: Path
) -> dict[str, list[Player]]:
    """A library is loaded once for each path, so each build has a folder of its own."""
    return {
        peer: [
            rtneural(models, [*flags, *more], Path(tempfile.mkdtemp(dir=folder)), checkout, peer)
            for more in ((), TUNING)
        ]
        for peer in PEERS
    }


def rtneural(
    models: Sequence[Model], flags: Sequence[str], folder: Path, checkout: Path, peer: str
) -> Player:
    """It takes a sample at a time whatever the block, inlined into the loop over the signal."""
    includes = [f"-I{checkout.resolve() / x}" for x in (".", "modules/json", PEERS[peer])]
    listed = "-DMODELS=" + " ".join(f"MODEL({x.kind},{x.units})" for x in models)
    # Its Eigen backend knows no alignment above 32.
    alignment = f"-DRTNEURAL_DEFAULT_ALIGNMENT={32 if peer == 'Eigen' else 64}"
    options = [
        "-std=c++17",
        "-w",
        "-DNDEBUG",
        "-fno-gnu-unique",
        f"-DRTNEURAL_USE_{peer.upper()}=1",
        alignment,
    ]
    library = _built(["c++", *flags, *options, *includes, listed, HERE / "peer.cpp"], folder / f"{peer}.so")

    def prepare(model: Model, x: np.ndarray, y: np.ndarray, block: int) -> Callable[[], object]:
        state_dict = {_TORCH_NAMES[name]: each.tolist() for name, each in model.params.items()}
        library[f"{model.name}_load"](json.dumps(state_dict).encode())
        return _playing(library[f"{model.name}_play"], x, y)

    return prepare


def _built(command: list[str | Path], library: Path) -> ctypes.CDLL:
    subprocess.run([*command, *_LIBRARY, "-o", library], cwd=library.parent, check=True)
    return ctypes.CDLL(str(library))


def _playing(
    function: Callable[..., object], x: np.ndarray, y: np.ndarray, *block: int
) -> Callable[[], object]:
    return partial(function, x.ctypes, y.ctypes, *map(ctypes.c_long, (len(x), *block)))
