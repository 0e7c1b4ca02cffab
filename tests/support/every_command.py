"""Uses every dependency, through each command and a saved network. `make lowest` runs it."""

import itertools
import pickle
import tempfile
from pathlib import Path

import numpy as np

import srngen
from srngen.learn import load_weights, save_weights
from tests.support import command


def main(folder):
    (cell := folder / "cell.py").write_text(command.CELL)
    words = [word for length in range(6) for word in itertools.product("01", repeat=length)]
    lines = [f"{word.count('1') % 2} {len(word)} {' '.join(word)}" for word in words]
    (strings := folder / "parity.txt").write_text("\n".join([f"{len(words)} 2", *lines]))

    assert "induce" in command.srngen("--help")
    assert "Missing argument" in command.srngen("explain", status=2)
    assert "jordan" in command.srngen("list")
    assert "Gradient" in command.srngen("explain", "lstm", "--size", "H=16")
    assert "verified" in command.srngen("verify", cell, "--backend", "numpy", "--backend", "cpu")
    command.srngen("generate", cell, "--out", folder)
    assert "up to date" in command.srngen("generate", cell, "--out", folder, "--check")
    drawings = ["--dot", folder / "parity.dot", "--plot", folder / "parity.png"]
    assert "2-state machine agrees" in command.srngen("induce", strings, *drawings)

    net = pickle.loads(pickle.dumps(srngen.compile(cell)))
    save_weights(folder / "cell.safetensors", net, net.init())
    np.testing.assert_equal(load_weights(folder / "cell.safetensors", net), net.init())
    print("Every command ran.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
