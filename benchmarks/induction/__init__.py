"""`induce` beside AALpy's RPNI and EDSM: run `python -m benchmarks.induction --help`."""

from benchmarks.induction.machines import TOMITA, equivalent, is_minimal, random_machine
from benchmarks.induction.problems import FAMILIES, Problem, all_strings

__all__ = ["FAMILIES", "TOMITA", "Problem", "all_strings", "equivalent", "is_minimal", "random_machine"]
