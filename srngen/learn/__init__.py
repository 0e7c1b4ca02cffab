"""Training without PyTorch, and learning automata from labelled strings."""

import sys

from srngen.learn.induction import DFA, Candidate, Induced, Report, Sample, extract, induce, read_sample
from srngen.learn.losses import cross_entropy, interval_error, squared_error
from srngen.learn.optimisers import SGD, Adam, clip_by_norm
from srngen.learn.weights import describe_weights, load_weights, save_weights

__all__ = [
    "DFA",
    "SGD",
    "Adam",
    "Candidate",
    "Induced",
    "Report",
    "Sample",
    "clip_by_norm",
    "cross_entropy",
    "describe_weights",
    "extract",
    "induce",
    "interval_error",
    "load_weights",
    "read_sample",
    "save_weights",
    "squared_error",
]

# Pickles made by 0.1.0 look for DFA, Candidate, PrefixTree and Sample in modules of these names.
for _module in ("automata", "extraction", "prefixes", "strings"):
    sys.modules[f"{__name__}.{_module}"] = sys.modules[f"{__name__}.induction"]
