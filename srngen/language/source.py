"""Where in the user's file a declaration or an equation was written."""

import ast
import inspect
import linecache
from collections import ChainMap
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import islice
from types import FrameType

from srngen.errors import Location


def user_frame() -> FrameType:
    frame = inspect.currentframe()
    assert frame is not None
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("srngen.language", "sympy.")):
        frame = frame.f_back
    return frame


def here() -> Location:
    frame = user_frame()
    return Location(frame.f_code.co_filename, frame.f_lineno)


def called_module() -> str:
    """The module of the function that the user's line called."""
    user, frame = user_frame(), inspect.currentframe()
    while frame and frame.f_back is not user:
        frame = frame.f_back
    return str(frame.f_globals["__name__"]) if frame else ""


def line_of(where: Location, seen_from: Location | None = None) -> str:
    """Words for a line, with its file if a message about another file names it."""
    return f"on line {where.line}" if where.path == (seen_from or here()).path else f"at {where}"


def argument_location(position: int) -> Location:
    """The line of one argument of the call in progress; that of the call, if it cannot be told."""
    arguments = _written_arguments()[: position + 1]
    if len(arguments) > position and not any(isinstance(x, ast.Starred) for x in arguments):
        return Location(here().path, arguments[position].lineno)
    return here()


def named_operands(is_formula: Callable[[object], bool]) -> Iterator[tuple[object, Location]]:
    """What the arguments of the call in progress name, in arithmetic and in the calls that are formulas."""
    frame, stack = user_frame(), _written_arguments()[::-1]
    scope = ChainMap(frame.f_locals, frame.f_globals)
    while stack:
        match stack.pop():
            case ast.Name(name) as node:
                yield scope.get(name), Location(frame.f_code.co_filename, node.lineno)
            case ast.BinOp(left, _, right):
                stack += [right, left]
            case ast.UnaryOp(ast.USub(), operand) | ast.Subscript(operand):
                stack.append(operand)
            case ast.Call(ast.Name(name), arguments) if is_formula(scope.get(name)):
                stack += arguments[::-1]


def _written_arguments() -> list[ast.expr]:
    frame = user_frame()
    span = next(islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
    call = _calls("".join(linecache.getlines(frame.f_code.co_filename))).get(span)
    return list(call.args) if call else []


@lru_cache(maxsize=8)
def _calls(source: str) -> dict[tuple[int | None, ...], ast.Call]:
    try:
        calls = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)]
    except (SyntaxError, ValueError):  # Code can be run under the name of a file that is not Python.
        return {}
    return {(x.lineno, x.end_lineno, x.col_offset, x.end_col_offset): x for x in calls}
