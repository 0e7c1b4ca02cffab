"""How the methods of a search take turns.

Each is a generator that often yields the work that it has done since it last did. Work is in seconds, but is
estimated from counts and not read off a clock, so that a seed gives the same machine on any computer.
"""

from collections.abc import Generator
from typing import TypeVar

_Result = TypeVar("_Result")

Work = Generator[float, None, _Result]
