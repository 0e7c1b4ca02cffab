"""Learning automata from labelled strings.

`formats` reads a file as a Sample (`samples`), whose strings share a tree of `prefixes`. In `training`, a
network, by default the `acceptor`, learns to answer as the sample does. `extraction` runs it as a `reader` of
symbols and, by `clustering` its states, makes a DFA (`automata`). `search` repeats both, and keeps the best.
"""

from srngen.learn.induction.automata import DFA, Candidate
from srngen.learn.induction.extraction import extract
from srngen.learn.induction.formats import read_sample
from srngen.learn.induction.prefixes import PrefixTree
from srngen.learn.induction.samples import Sample
from srngen.learn.induction.search import Report, induce

__all__ = ["DFA", "Candidate", "PrefixTree", "Report", "Sample", "extract", "induce", "read_sample"]
