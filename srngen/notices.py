"""The sign of life that a long build gives."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

PATIENCE = 3.0

_announced: set[str] = set()


@contextmanager
def building(name: str) -> Iterator[None]:
    """If this stage of a build lasts over PATIENCE seconds, say so while it runs, once for each network."""
    timer = threading.Timer(PATIENCE, _announce, [name])
    timer.daemon = True
    # A process that may start no more threads can still build.
    with suppress(RuntimeError):
        timer.start()
    try:
        yield
    finally:
        timer.cancel()
        if timer.is_alive():
            timer.join()


def _announce(name: str) -> None:
    if name not in _announced:
        _announced.add(name)
        logging.getLogger("srngen").warning("srngen is still building %r; large specs take a while.", name)
