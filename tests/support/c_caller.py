"""The three functions of a built cell.c, called with only what cell.h says."""

import ctypes
import re
from pathlib import Path

import numpy as np

LIBRARY, HEADER = ctypes.CDLL("./libcell.so"), Path("cell.h").read_text()
STRUCTS = {
    name: [
        (quoted or x, shape)
        for x, quoted, shape in re.findall(r'\*(\w+);  // (?:"(.*)", )?\((.*)\)', members)
    ]
    for members, name in re.findall(r"typedef struct \{(.*?)\} (\w+);", HEADER, re.DOTALL)
}


def call(function, T, B, **given):
    arguments = []
    for kind, name in re.findall(r"(\w+) \*(\w+),", re.search(rf"cell_{function}\((.*?)\)", HEADER, re.S)[1]):
        if name == "tape":
            size = eval(re.search(r"cell_tape_size.*\n +return (.*);", HEADER)[1], {"T": T, "B": B})
            arguments.append(ctypes.c_void_p(given.setdefault(name, np.empty(size, np.float32)).ctypes.data))
            continue
        empty = {x: np.empty(eval(shape, {"T": T, "B": B}), np.float32) for x, shape in STRUCTS[kind]}
        arrays = given.setdefault(name, empty)
        arguments.append((ctypes.c_void_p * len(empty))(*(arrays[x].ctypes.data for x in empty)))
    assert getattr(LIBRARY, f"cell_{function}")(*arguments, ctypes.c_long(T), ctypes.c_long(B), 2) == 0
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
