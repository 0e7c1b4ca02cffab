"""Making a machine agree with a sample by listing the strings that it misses."""

import math

import numpy as np

from srngen.learn.induction.automata import DFA
from srngen.learn.induction.samples import Sample

# How much of the space of strings an exception may take with it, in shares of one string of the sample.
SPILL = 0.05


def with_exceptions(dfa: DFA, sample: Sample) -> DFA:
    """A machine that agrees with the sample, and with `dfa` on nearly all other strings.

    It follows the prefix tree toward each missed string. Soon after no other string shares the way, it goes
    to a last state that accepts or rejects everything.
    """
    tree, table = sample.tree, np.array(dfa.transitions, int)
    states, verdicts = tree.states(table, dfa.start), np.isin(np.arange(len(dfa)), dfa.accepting)
    missed_below = tree.subtree_sums((tree.labelled & (verdicts[states] != tree.accepted)).astype(int))
    alone = np.zeros(len(tree), int)
    for level in tree.levels[1:]:
        alone[level] = (tree.labelled_below[level] == 1) * (alone[tree.parent[level]] + 1)
    last = 1 + math.ceil(-math.log(SPILL) / math.log(max(2, len(sample.alphabet))))

    followed = np.flatnonzero((missed_below > 0) & (alone < last))
    new = len(dfa) + tree.accepted_below.clip(max=1)
    new[followed] = len(dfa) + 2 + np.arange(len(followed))
    sinks = np.tile(len(dfa) + np.arange(2)[:, None], len(sample.alphabet))
    table = np.vstack([table, sinks, table[states[followed]]])
    entered = np.flatnonzero((missed_below > 0) & (alone <= last))[1:]
    table[new[tree.parent[entered]], tree.symbol[entered]] = new[entered]
    labels = np.where(tree.labelled, tree.accepted, verdicts[states])[followed]
    accepting = np.flatnonzero(np.r_[verdicts, False, True, labels])
    start = int(new[0]) if len(followed) else dfa.start
    return DFA(dfa.alphabet, start, accepting.tolist(), table.tolist()).minimised()
