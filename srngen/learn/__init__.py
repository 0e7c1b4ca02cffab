"""Training without PyTorch, and learning automata from labelled strings."""

from srngen.learn.automata import DFA
from srngen.learn.extraction import Candidate, extract
from srngen.learn.induction import Report, induce
from srngen.learn.losses import cross_entropy, interval_error, squared_error
from srngen.learn.optimisers import SGD, Adam, clip_by_norm
from srngen.learn.strings import Sample, read_sample
from srngen.learn.weights import describe_weights, load_weights, save_weights

__all__ = [
    "DFA",
    "SGD",
    "Adam",
    "Candidate",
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
