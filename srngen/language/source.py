"""Where in the user's file a declaration or an equation was written."""

import ast
import inspect
import linecache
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


def argument_location(position: int) -> Location:
    """The line of one argument of the call in progress; that of the call, if it cannot be told."""
    call = here()
    span = inspect.getframeinfo(user_frame()).positions
    for node in ast.walk(ast.parse("".join(linecache.getlines(call.path)))):
        if isinstance(node, ast.Call) and span and (node.lineno, node.col_offset) == (span[0], span[2]):
            arguments = node.args[: position + 1]
            if len(arguments) > position and not any(isinstance(a, ast.Starred) for a in arguments):
                return Location(call.path, arguments[position].lineno)
    return call
