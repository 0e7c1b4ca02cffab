"""What `srngen induce` says of a sample and of its machine."""

from srngen.learn.induction.automata import DFA
from srngen.learn.induction.judging import Induced
from srngen.learn.induction.rows import Rows
from srngen.learn.induction.samples import Sample

MAX_ROWS, MAX_SYMBOLS_NAMED = 64, 12


def of_skipped(rows: Rows) -> list[str]:
    return [
        f"{line.file}:{line.number}: skipped as a header or title: {line.text.strip()}"
        for line in rows.skipped
    ]


def of_sample(sample: Sample) -> str:
    named = ", ".join(sample.alphabet[:MAX_SYMBOLS_NAMED]) + ", ..." * (
        len(sample.alphabet) > MAX_SYMBOLS_NAMED
    )
    text = f"Read {len(sample.labels):,} strings over {len(sample.alphabet)} symbols ({named})."
    if unused := sorted(set(range(len(sample.alphabet))).difference(*sample.labels)):
        symbols = ", ".join(sample.alphabet[symbol] for symbol in unused)
        text += f"\nNo labelled string holds {symbols}; the machine will stay where it is on those."
    return text


def table(dfa: DFA) -> str:
    if len(dfa) > MAX_ROWS:
        return f"The machine has {len(dfa):,} states, too many to list here; --json writes them all."
    rows = [["state", "accepts", *(f"on {symbol}" for symbol in dfa.alphabet)]]
    for state, successors in enumerate(dfa.transitions):
        name = f"start {state}" if state == dfa.start else str(state)
        rows.append([name, "yes" if state in dfa.accepting else "no", *map(str, successors)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.rjust, row, widths)) for row in rows)


def of_result(best: Induced, sample: Sample, noisy: Rows | None) -> str:
    """Those of the `noisy` rows that the machine disagrees with are listed."""
    count, machine = len(sample.labels), f"This {len(best.dfa):,}-state machine"
    doubted = [row for row in noisy.rows if best.dfa.accepts(row.symbols) != row.label] if noisy else []
    lines = [f"{row.line.file}:{row.line.number}: doubted: {row.line.text.strip()}" for row in doubted]
    lines.append(f"Method: {best.method}{', with exceptions' if best.patched else ''}.")
    if best.misses:
        lines.append(f"{machine} misses {best.misses:,} of {count:,} strings.")
    elif best.patched:
        lines.append(f"{machine} agrees with every string, but only by listing exceptions.")
    else:
        proof = (
            "No smaller one can." if best.dfa.is_forced_by(sample) else "It is the simplest that was found."
        )
        lines.append(f"{machine} agrees with every string. {proof}")
    if not best.found_rule:
        lines.append(
            "No rule was found: no machine describes the labels more briefly than a list of them. On other "
            "strings, this one may do no better than a guess."
        )
    if best.simpler:
        dfa, misses = best.simpler
        rate = min(max(0.001, misses / count), 0.49)
        lines.append(
            f"A {len(dfa)}-state machine misses {misses:,} of them. Either the sample is too sparse to show "
            f"the whole machine, or some labels are wrong; --noise {rate:.2g} would "
            "allow for that."
        )
    return "\n".join(lines)


def of_test(dfa: DFA, held_out: Rows) -> str:
    """Each row counts. A string with a symbol that the machine lacks is rejected."""
    rows, alphabet = held_out.rows, set(dfa.alphabet)
    right = sum((alphabet.issuperset(row.symbols) and dfa.accepts(row.symbols)) == row.label for row in rows)
    text = f"Accuracy on {rows[0].line.file}: {right / len(rows):.4f} ({right:,} of {len(rows):,} strings)."
    if strange := [row for row in rows if not alphabet.issuperset(row.symbols)]:
        text += (
            f"\nOf those, {len(strange):,} count as rejected for a symbol that the sample lacks, such as "
            f"{min(set(strange[0].symbols) - alphabet)!r} on line {strange[0].line.number}."
        )
    return text
