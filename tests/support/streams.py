"""The standalone C for real time, built and called with only what its header says."""

import ctypes
import re
import subprocess
import sys
from itertools import cycle

import numpy as np

import srngen
from srngen.export import Build
from srngen.export.stream import stream_files

STRICT = ["-Wall", "-Wextra", "-Werror"]
ZIG = [sys.executable, "-m", "ziglang"]
PLAIN = ["-std=c99", "-pedantic-errors", "-DSRNGEN_PLAIN_C"]


def write_stream(folder, spec, sizes=None, weights=None, **options):
    """The files of a stream named `cell`."""
    spec = srngen.load(spec).with_fields(name="cell")
    for name, text in stream_files(Build(spec, spec.sizes(sizes), **options), weights).items():
        (folder / name).write_text(text, "utf-8")


class Guarded:
    """Memory for a struct, at an awkward address, between two margins that nothing may touch."""

    def __init__(self, size, offset):
        self.room = np.full(size + 256, 0xA5, np.uint8)
        self.bytes = self.room[128 + offset :][:size]
        self.pointer = ctypes.c_void_p(self.bytes.ctypes.data)

    def is_intact(self):
        return (self.room != 0xA5).sum() == (self.bytes != 0xA5).sum()


class Stream:
    def __init__(self, folder, *flags, compiler=("cc",), stem="cell"):
        self.stem, self.header = stem, (folder / f"{stem}_stream.h").read_text("utf-8")
        self.dtype = np.dtype("float64" if "double values" in self.header else "float32")
        sizes = f"long sizes[] = {{sizeof({stem}_model), sizeof({stem}_state)}};"
        (folder / "sizes.c").write_text(f'#include "{stem}_stream.h"\n{sizes}\n')
        library = folder / f"lib{len(list(folder.glob('*.so')))}.so"
        sources = [f"{stem}_stream.c", "sizes.c"]
        command = [*compiler, "-O1", *STRICT, *flags, "-shared", "-fPIC", *sources, "-o", library, "-lm"]
        subprocess.run(command, cwd=folder, check=True)
        self.library = ctypes.CDLL(str(library))
        self.model_size, self.state_size = (ctypes.c_long * 2).in_dll(self.library, "sizes")

    def members(self, struct):
        body = re.search(rf"typedef struct \{{([^}}]*)\}} {self.stem}_{struct};", self.header)[1]
        found = re.findall(r'\*(\w+);  // (?:"(.*)", )?\((.*)\)', body)
        return {quoted or member: shape for member, quoted, shape in found}

    def call(self, function, *arguments, **structs):
        arrays = [
            [np.ascontiguousarray(given[x], self.dtype) if x in given else None for x in self.members(name)]
            for name, given in structs.items()
        ]
        pointers = [
            (ctypes.c_void_p * len(each))(*(None if x is None else x.ctypes.data for x in each))
            for each in arrays
        ]
        steps = [x for x in arguments if isinstance(x, ctypes.c_long)]
        memory = [getattr(x, "pointer", x) for x in arguments if x not in steps]
        getattr(self.library, f"{self.stem}_{function}")(*memory, *pointers, *steps)
        assert all(x.is_intact() for x in arguments if isinstance(x, Guarded))

    @property
    def trained(self):
        return ctypes.byref(ctypes.c_char.in_dll(self.library, f"{self.stem}_trained"))

    def load(self, params):
        self.call("load", model := Guarded(self.model_size, 8), params=params)
        return model

    def reset(self, model, inputs):
        self.call("reset", model, state := Guarded(self.state_size, 24), inputs=inputs)
        return state

    def run(self, model, state, inputs, steps):
        shapes = {x: eval(shape + ",", {"steps": steps}) for x, shape in self.members("outputs").items()}
        outputs = {x: np.full(shape, np.nan, self.dtype) for x, shape in shapes.items()}
        self.call("run", model, state, ctypes.c_long(steps), inputs=inputs, outputs=outputs)
        return outputs

    def play(self, model, inputs, steps, batch, blocks=(1, 3, 0, 7, 2)):
        """Takes a Network's inputs, and gives its outputs. The sequences take turns, a block at a time."""
        stepwise = [x for x, shape in self.members("inputs").items() if shape.startswith("steps")]

        def during(start, stop, b):
            return {x: v[start:stop, b] if x in stepwise else v[b] for x, v in inputs.items()}

        states = [self.reset(model, during(0, 0, b)) for b in range(batch)]
        start, lengths, made = 0, cycle(blocks), []
        while start < steps:
            stop = min(start + next(lengths), steps)
            made.append(
                [self.run(model, x, during(start, stop, b), stop - start) for b, x in enumerate(states)]
            )
            start = stop
        return {
            name: np.concatenate([np.stack([x[name] for x in block], axis=1) for block in made])
            for name in self.members("outputs")
        }
