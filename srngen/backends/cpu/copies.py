"""A copy between two arrays that have the same axes in different orders."""

from typing import NamedTuple

from srngen.backends.affine import Affine, variable
from srngen.backends.cpu.loops import counting, nested


class Strided(NamedTuple):
    start: Affine
    strides: tuple[Affine | int, ...]


def transposing_copy(sizes: list[Affine | int], target: Strided, source: Strided) -> list[str]:
    """Where each lies along an axis of its own, squares of elements are transposed in registers."""
    along, across = (x.strides.index(1) if 1 in x.strides else len(sizes) - 1 for x in (source, target))
    transposes = along != across and source.strides[along] == target.strides[across] == 1
    outer = [
        x for x, size in enumerate(sizes) if size != 1 and x != across and not (transposes and x == along)
    ]
    loops = [counting(f"j{axis}", sizes[axis]) for axis in outer]
    to, start = (sum((variable(f"j{i}") * x.strides[i] for i in outer), x.start) for x in (target, source))
    pitch, count = source.strides[across], f"lanes_at(i, {sizes[across]})"
    to, start = to + variable("i") * target.strides[across], start + variable("i") * pitch
    if transposes:
        line = f"copy_transposed({to}, {target.strides[along]}, {start}, {pitch}, {sizes[along]}, n, n);"
    elif pitch == target.strides[across] == 1:
        line = f"store({to}, load({start}, n), n);"
    else:
        line = f"store_strided({to}, {target.strides[across]}, load_strided({start}, {pitch}, n), n);"
    return nested([*loops, counting("i", sizes[across], "LANES")], [f"const int n = {count};", line])
