"""The three passes of a built cell.c, called with only what its comments and cell_setup.py say."""

import ctypes
import re
from pathlib import Path

import cell_setup as setup
import numpy as np

LIBRARY, SOURCE = ctypes.CDLL("./libcell.so"), Path("cell.c").read_text()


def call(function, T, B, **given):
    comment = re.search(rf"((?://.*\n)+)int srngen_{function}\(", SOURCE)[1]
    shapes = setup.PARAMS | {name: (B, *shape) for name, shape in setup.STATICS.items()}
    shapes |= {name: (T, B, *shape) for name, shape in (setup.INPUTS | setup.OUTPUTS).items()}
    states = given.get("state") or given["d_state"]
    arrays = []
    for group, name, size in re.findall(r"\d+: (?:(\w+)\[.(\w+).\]|the tape, of (.*?) elements)", comment):
        if size:
            arrays.append(given.setdefault("tape", np.empty(eval(size, {"T": T, "B": B}), setup.real)))
        else:
            empty = np.empty(states[name].shape if "state" in group else shapes[name], setup.real)
            arrays.append(given.setdefault(group, {}).setdefault(name, empty))
    pointers = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
    assert getattr(LIBRARY, f"srngen_{function}")(pointers, ctypes.c_long(T), ctypes.c_long(B), 2) == 0
    return given


def infer(params, inputs, state, T, B):
    made = call("infer", T, B, params=params, inputs=inputs, state=state)
    return made["outputs"], made["new_state"]


def forward(params, inputs, state, T, B):
    made = call("forward", T, B, params=params, inputs=inputs, state=state)
    return made["outputs"], made["new_state"], made["tape"]


def backward(tape, inputs, d_outputs, d_state, T, B):
    made = call("backward", T, B, tape=tape, inputs=inputs, d_outputs=d_outputs, d_state=d_state)
    return made["d_params"], made["d_inputs"], made["new_d_state"]
