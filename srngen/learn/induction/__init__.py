"""Learning automata from labelled strings.

`formats` reads a file (`abbadingo`, or `tables` and their `symbols`) into `rows` and a Sample (`samples`),
whose strings share a tree of `prefixes`. Until `stopping` is due, the `search` gives turns of `work` to four
`methods` of making a DFA (`automata`):

- `merging` the tree's nodes, by `folding` it;
- trying `permutations` of a few states;
- `annealing` a stochastic network;
- `attempts` at `training` a network, by default the `acceptor`, followed by `extraction`, which runs it as a
  `reader` of symbols and makes states by `clustering` its own.

`judging` keeps the machine with the shortest `description`, after `polishing`. It breaks ties by `consensus`,
and may add `exceptions`.
"""

from srngen.learn.induction.automata import DFA, Candidate
from srngen.learn.induction.extraction import extract
from srngen.learn.induction.formats import read_sample
from srngen.learn.induction.judging import Induced
from srngen.learn.induction.prefixes import PrefixTree
from srngen.learn.induction.samples import Sample
from srngen.learn.induction.search import Report, induce

__all__ = [
    "DFA",
    "Candidate",
    "Induced",
    "PrefixTree",
    "Report",
    "Sample",
    "extract",
    "induce",
    "read_sample",
]
