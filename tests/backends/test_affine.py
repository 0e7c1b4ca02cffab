"""The index type prints as a person would write, and means what the same arithmetic on ints means."""

import operator
import random

import pytest

from srngen.backends.affine import affine, opaque, variable, variables

t, b, B = variables("t b B")


@pytest.mark.parametrize(
    ("index", "text"),
    [
        (variable("h") + ((t - 1) * B + b) * 64 + 0 * t, "h + ((t - 1) * B + b) * 64"),
        (2 * t * B + B * t, "t * B * 3"),
        (t - 1 + 1, "t"),
        ((t + b) * 1 - b, "t"),
        (t - t, "0"),
        (-t + B - 1, "B - t - 1"),
        (3 - t, "3 - t"),
        (sum([t * 4, b, 2]), "t * 4 + b + 2"),
        (b + t // 4 % 8, "b + t / 4 % 8"),
        (B * opaque("i / 4") * 2, "B * (i / 4) * 2"),
        ((t + 1) // (B * 2), "(t + 1) / (B * 2)"),
        (t // 1 + b % 1 + affine(7) // 2, "t + 3"),
    ],
)
def test_text(index, text):
    assert str(index) == text


def test_equal_indices_are_one_key():
    assert len({t * B + b, b + B * t}) == 1
    assert {t - t + 3: "found"}[3] == "found"
    assert t != b and t and not t * 0


def test_the_text_has_the_value_of_the_arithmetic():
    values, rng = {"t": 5, "b": 3, "B": 7}, random.Random(0)

    def grown(depth):
        if not depth:
            leaf = rng.choice([*values, 0, 1, -1, 4])
            return (variable(leaf), values[leaf]) if leaf in values else (leaf, leaf)
        (x, p), (y, q) = grown(depth - 1), grown(rng.randrange(depth))
        dividing = [operator.floordiv, operator.mod] if p >= 0 and q > 0 else []
        operation = rng.choice([operator.add, operator.sub, operator.mul, *dividing])
        return operation(x, y), operation(p, q)

    for _ in range(2000):
        index, value = grown(4)
        assert eval(str(index).replace("/", "//"), dict(values)) == value, index
