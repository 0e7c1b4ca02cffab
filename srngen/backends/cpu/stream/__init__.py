"""Standalone C for real time: one sequence, a step at a time, in memory that the caller owns."""

from srngen.backends.cpu.stream.files import render_stream
from srngen.backends.cpu.stream.routines import Stream

__all__ = ["Stream", "render_stream"]
