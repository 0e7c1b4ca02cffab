"""Everything that runs a Problem: srngen, and the peers that it is measured against."""

from benchmarks.contestants import flash, jax_scan, pytorch
from benchmarks.problem import Entry, Problem

PEERS = ("torch.nn", "jax", "loop", "torch", "flashrnn")


def peer_entries(problem: Problem) -> list[Entry]:
    return [*pytorch.entries(problem), *jax_scan.entries(problem), *flash.entries(problem)]
