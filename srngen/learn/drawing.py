"""Pictures of automata, drawn by Matplotlib, which brings its own font and needs no other program.

Graphviz would route the edges for us, but on Linux even pygraphviz's wheel needs the system's GLib and X11
libraries, and without a system font it draws every symbol as an empty box. Servers often lack all three.
"""

import io
import os
import pathlib
import textwrap
from collections import defaultdict
from collections.abc import Collection
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from matplotlib.patches import Circle, FancyArrowPatch
from matplotlib.path import Path
from scipy.sparse.csgraph import shortest_path

from srngen.errors import InputError
from srngen.learn.induction.automata import DFA
from srngen.learn.induction.captions import captions
from srngen.writing import write_files

# Places in the plane are complex numbers, in units of about one edge.
RADIUS = 0.16
LOOP_REACH = 0.65
INCHES_PER_UNIT = 1.5
MAX_INCHES = 30
MAX_STATES = 300
# The font's size in points, and the room that a character then takes.
POINTS, CHARACTER = 10, 0.058 + 0.115j
PICTURE_FORMATS = FigureCanvasBase.get_supported_filetypes()


def save_picture(dfa: DFA, path: str | os.PathLike[str]) -> None:
    """Draw the machine into a file, in the format that its suffix names."""
    target = pathlib.Path(path)
    if (kind := target.suffix[1:].lower()) not in PICTURE_FORMATS:
        raise InputError(f"Cannot draw into {path}: end its name with a picture's suffix, such as .png.")
    figure = Figure()
    axes = figure.add_axes((0, 0, 1, 1))
    draw(dfa, axes)
    inches = INCHES_PER_UNIT * np.ptp([axes.get_xlim(), axes.get_ylim()], axis=1)
    figure.set_size_inches(*inches)
    figure.savefig(picture := io.BytesIO(), format=kind, dpi=120 * min(1, MAX_INCHES / inches.max()))
    write_files({target: picture.getvalue()})


def draw(dfa: DFA, axes: Axes) -> None:
    """Draw the machine on Matplotlib axes. Accepting states have a double ring."""
    if len(dfa) > MAX_STATES:
        raise InputError(f"A machine of {len(dfa):,} states is too large to draw; the limit is {MAX_STATES}.")
    states, arrows, notes = captions(dfa)
    edges = {(states.index(source), states.index(target)): text for (source, target), text in arrows.items()}
    start = states.index(dfa.start)
    widest = max((_extent(text).real for (a, b), text in edges.items() if a != b), default=0)
    places = _layout(len(states), edges, start) * max(1, 0.6 + 1.3 * widest)
    for state, place in zip(states, places, strict=True):
        accepting = state in dfa.accepting
        for radius in (RADIUS, 0.8 * RADIUS) if accepting else (RADIUS,):
            axes.add_patch(
                Circle(_xy(place), radius, fc="#d5ead5" if accepting else "white", ec="k", zorder=3)
            )
        axes.text(*_xy(place), str(state), ha="center", va="center", size=POINTS, zorder=4)

    taken: dict[int, list[complex]] = defaultdict(list)
    arcs = {edge: _clear_arc(places, *edge) for edge in edges if edge[0] != edge[1]}
    for source, target in arcs:
        taken[source].append(places[target] - places[source])
        taken[target].append(places[source] - places[target])
    outward = _freest_direction(taken[start])
    _arrow(axes, places[start] + outward * np.linspace(0.5, RADIUS, 4))
    taken[start].append(outward)

    # Each box is a centre and an extent. A caption goes where it covers least of those before it.
    boxes = [(place, (2.4 + 2.4j) * RADIUS) for place in places]
    for (source, target), text in sorted(edges.items(), key=lambda item: item[0] in arcs):
        extent = _extent(text)
        if source == target:
            outward = _freest_direction(taken[source])
            _arrow(axes, curve := places[source] + _loop(outward))
            spots = _bezier(curve, np.array([0.5])) + complex(*np.multiply(_xy(outward), _xy(extent))) / 2
        else:
            _arrow(axes, curve := arcs[source, target])
            spots = _bezier(curve, np.array([0.5, 0.4, 0.6, 0.3, 0.7, 0.22, 0.78, 0.15]))
        boxes.append((spot := _clearest(spots, extent, boxes), extent))
        box = {"boxstyle": "round,pad=0.15", "fc": "white", "ec": "none"}
        _text(axes, spot, text, ha="center", va="center", color="#1f4e9c", bbox=box)

    centres, extents = np.transpose(boxes)
    corners = np.r_[centres - extents / 2, centres + extents / 2, places[start] + taken[start][-1] / 2]
    _frame(axes, corners, notes)


def _frame(axes: Axes, corners: np.ndarray, notes: list[str]) -> None:
    """Fit the axes round these points, with the notes below."""
    left, right, bottom, top = corners.real.min(), corners.real.max(), corners.imag.min(), corners.imag.max()
    if notes:
        width = max(60, int((right - left) / CHARACTER.real))
        text = "\n".join(textwrap.fill(note, width, subsequent_indent="    ") for note in notes)
        _text(axes, complex(left, bottom - RADIUS), text, ha="left", va="top")
        right, bottom = max(right, left + _extent(text).real), bottom - RADIUS - _extent(text).imag
    axes.set_xlim(left - RADIUS, right + RADIUS)
    axes.set_ylim(bottom - RADIUS, top + RADIUS)
    axes.set_aspect("equal")
    axes.set_axis_off()


def _extent(text: str) -> complex:
    lines = text.split("\n")
    return complex((max(map(len, lines)) + 1) * CHARACTER.real, (len(lines) + 0.3) * CHARACTER.imag)


def _clearest(spots: np.ndarray, extent: complex, boxes: list[tuple[complex, complex]]) -> complex:
    centres, extents = np.transpose(boxes)
    apart, reach = spots[:, None] - centres, (extents + extent) / 2
    overlaps = (reach.real - abs(apart.real)).clip(0) * (reach.imag - abs(apart.imag)).clip(0)
    return spots[overlaps.sum(axis=1).argmin()]


def _layout(count: int, edges: Collection[tuple[int, int]], start: int) -> np.ndarray:
    """Stress majorisation: distances on the page follow distances in the graph."""
    adjacent = np.zeros((count, count))
    adjacent[tuple(zip(*edges, strict=True))] = bool(edges)
    wanted = np.minimum(shortest_path(adjacent, directed=False), count) * max(1, len(edges) / 7) ** 0.5
    pull = np.divide(1, wanted**2, out=np.zeros_like(wanted), where=wanted > 0)
    solve = np.linalg.pinv(np.diag(pull.sum(axis=1)) - pull)

    def relax(places: np.ndarray) -> np.ndarray:
        for _ in range(100):
            places = solve @ (pull * wanted * np.sign(places[:, None] - places)).sum(axis=1)
        return places

    rng = np.random.default_rng(0)
    trials = [
        relax(rng.normal(size=count) + 1j * rng.normal(size=count)) for _ in range(1 + 200 // (count + 10))
    ]
    places = min(trials, key=lambda places: (pull * (abs(places[:, None] - places) - wanted) ** 2).sum())
    places = places * np.exp(-0.5j * np.angle((places**2).sum()))  # The long axis runs across the page.
    return -places if places[start].real > 0 else places


def _clear_arc(places: np.ndarray, source: int, target: int) -> np.ndarray:
    """The first of a few arcs that passes no other state closely, or else the one that keeps furthest."""
    others = np.delete(places, [source, target])[:, None]
    arcs = [_arc(places[source], places[target], angle) for angle in (0.3, 0.1, 0.55, 0.8)]
    along = np.linspace(0, 1, 30)
    return max(arcs, key=lambda arc: abs(_bezier(arc, along) - others).min(initial=2 * RADIUS))


def _bezier(controls: np.ndarray, along: np.ndarray | float) -> np.ndarray:
    rest = 1 - along
    return controls @ np.array([rest**3, 3 * rest**2 * along, 3 * rest * along**2, along**3])


def _arc(source: complex, target: complex, angle: float) -> np.ndarray:
    """The control points of a curve that bends to its left, clear of one that runs the other way."""
    ahead, bend = np.sign(target - source), np.exp(1j * angle)
    leaving, arriving = ahead * bend, -ahead / bend
    reach = abs(target - source) / 3
    return np.array(
        [
            source + RADIUS * leaving,
            source + reach * leaving,
            target + reach * arriving,
            target + RADIUS * arriving,
        ]
    )


def _loop(outward: complex) -> np.ndarray:
    side = np.exp(0.5j)
    return outward * np.array([RADIUS * side, LOOP_REACH * side, LOOP_REACH / side, RADIUS / side])


def _freest_direction(taken: list[complex]) -> complex:
    directions = -np.exp(2j * np.pi * np.arange(24) / 24)
    return max(directions, key=lambda each: min((abs(each - np.sign(other)) for other in taken), default=0))


def _arrow(axes: Axes, controls: np.ndarray) -> None:
    curve = Path([_xy(point) for point in controls], [Path.MOVETO, *[Path.CURVE4] * 3])
    axes.add_patch(FancyArrowPatch(path=curve, arrowstyle="-|>", mutation_scale=14, color="0.3"))


def _text(axes: Axes, place: complex, text: str, **style: Any) -> None:
    axes.text(*_xy(place), text, size=POINTS, parse_math=False, **style)


def _xy(place: complex) -> tuple[float, float]:
    return place.real, place.imag
