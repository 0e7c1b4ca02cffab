"""Files of labelled strings, as people save them."""

import unicodedata

import pytest

from srngen import InputError
from srngen.learn import Sample, read_sample

ABBADINGO = "5 2\n1 0\n0 1 0\n1 2 0 1\n-1 1 1\n0 3 1 1 0\n"
MLREGTEST = "\tTRUE\na\tFALSE\naé\tTRUE\nééa\tFALSE\n"
LABELS = {(): True, (0,): False, (0, 1): True, (1, 1, 0): False}

VARIANTS = {
    "clean": str,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "blank rows": lambda text: "\n" + text.replace("\n", "\n \t\n\n"),
    "repeated rows": lambda text: text + text.partition("\n")[2],
    "extra spaces": lambda text: text.replace(" ", "  ").replace("\t", " \t ").replace("\n", " \n "),
    "tabs": lambda text: text.replace(" ", "\t"),
    "no-break spaces": lambda text: text.replace(" ", "\xa0").replace("\t", "\xa0"),
    "letter case": lambda text: text.replace("TRUE", "true").replace("FALSE", "False"),
    "no last newline": str.rstrip,
    "decomposed accents": lambda text: unicodedata.normalize("NFD", text),
}


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "strings.txt").write_bytes(text.encode(encoding))
        return read_sample(tmp_path / "strings.txt")

    return read


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize(("text", "alphabet"), [(ABBADINGO, "01"), (MLREGTEST, "aé")], ids=["abb", "mlreg"])
def test_an_untidy_file_reads_as_a_clean_one(read, text, alphabet, variant):
    assert read(VARIANTS[variant](text)) == Sample(tuple(alphabet), LABELS)


@pytest.mark.parametrize("label", ["{}", '"{}"'])
def test_quotes_round_every_word_are_not_symbols(read, label):
    rows = [line.split("\t") for line in MLREGTEST.splitlines()]
    assert read("".join(f'"{word}"\t{label.format(truth)}\n' for word, truth in rows)) == read(MLREGTEST)


@pytest.mark.parametrize(
    "text",
    [
        ",1\n0,0\n01,1\n110,0\n",
        "string,label\n,1\n0,0\n01,1\n110,0\n",
        "accepted;word\n1;\n0;0\n1;01\n0;110\n;\n",
        "My strings\n\nbits\tok\n\tyes\n0\tno\n01\tyes\n110\tno\n",
        ",bits,ok\n0,,True\n1,0,False\n2,01,True\n3,110,False\n",
        '"w" "ok"\n"" TRUE\n"0" FALSE\n"01" TRUE\n"110" FALSE\n',
        'id,string,label,note\n7,"",1,\n9,"0",-1,"a, b"\n3,"0 1",1,\n4,"1 1 0",-1,\n',
        "01 1\n1\n0 0\n110 0\n",
        "+\n- 0\n+ 0 1\n- 1 1 0\n",
        "TRUE\n0\tFALSE\n01  TRUE\n110\tFALSE\n",
        "1 01\n0 110\n1\n0 0\n",
        "0 110\n1 01\n1\n0 0\n",
        "My strings,\n,1\n0,0\n01,1\n110,0\n",
        """string,label\n[],1\n['0'],0\n"['0', '1']",1\n"['1', '1', '0']",0\n""",
        '(),1\n"(0,)",0\n"(0, 1)",1\n"(1, 1, 0)",0\n',
        "[],1\n['0'],0\n['0' '1'],1\n['1' '1' '0'],0\n",
        "# Made today\n4 2\n1 0\n0 1 0\n1 2 0 1\n0 3 1 1 0\n",
        "4 2:0\n1 0\n0 1 0\n1 2 0 1\n0 3 1 1 0\n",
    ],
)
def test_every_layout_gives_the_same_sample(read, text):
    assert read(text) == Sample(("0", "1"), LABELS)


def test_symbols_may_be_words(read):
    sample = read("trace,label\nopen,0\nopen close,1\n,1\n")
    assert sample == Sample(("close", "open"), {(1,): False, (1, 0): True, (): True})


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("3 1\n1 0\n0 1 0\n1 2 0 0\n1 2 0 0\n", {"": True, "0": False, "00": True}),
        ("1 101\n0 11\n1 0\n", {"101": True, "11": False, "0": True}),
        ("trace,label\ninput,accept\ninput up,reject\n", {("input",): True, ("input", "up"): False}),
        ("string,accepted\nab,accepted\nb,rejected\n", {"ab": True, "b": False}),
        ("a,b\tTRUE\n,a\tFALSE\n", {"a,b": True, ",a": False}),
        ("a , b\tTRUE\na b\tFALSE\n", {"a,b": True, "ab": False}),
        ("[],1\n(),1\n", {"[]": True, "()": True}),
    ],
)
def test_what_looks_like_another_layout_is_read_as_its_own(read, text, labels):
    assert read(text) == Sample.of(labels)


def test_noisy_labels_vote(tmp_path):
    (tmp_path / "a.csv").write_text("a,1\na,0\na,1\nb,1\nb,0\nab,0\n")
    assert read_sample(tmp_path / "a.csv", noisy=True) == Sample.of({"a": True, "ab": False})


def test_a_quote_can_be_a_symbol(read):
    assert read('"a"\tTRUE\n"a\tFALSE\n').alphabet == ('"', "a")


def test_the_abbadingo_alphabet_is_the_headers_in_numeric_order(read):
    assert read("1 12\n1 2 10 2\n") == Sample(tuple(map(str, range(12))), {(10, 2): True})


def test_abbadingo_symbols_may_be_names(read):
    assert read("1 2\n1 2 open close\n") == Sample(("close", "open"), {(1, 0): True})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" \n", "is empty"),
        ("word,label\n", r"txt:1: The first line is neither"),
        ("a\tTRUE\n\nb\tFALSE\na\tFALSE\n", "txt:4: .* rejected on line 4 and accepted on line 1"),
        ("2 2\n0 1 1\n1 1 1\n", "txt:3: .* accepted on line 3 and rejected on line 2"),
        ("a\tTRUE\nb\tMAYBE\n", "txt:2: .* TRUE or FALSE"),
        ("ab\tTRUE\nb b\tTRUE\n", "txt:2: .* without spaces"),
        ("ab,TRU\nba,TRUE\nb,TRUE\n", "txt:1: This line has no label"),
        ("string,label\n,NaN\na,1\n", "txt:2: The label on this line is 'NaN'"),
        (",NaN\na,1\nb,0\n", "txt:1: This line has no label"),
        ("0,1\n1,0\n", "txt:1: The labels could be in more than one column"),
        ("0 1 1 0\n1 1 1\n", "txt:1: The labels could be in more than one column"),
        ("a,b,1\nb,b,0\n", "txt:1: The strings could be in any of 2 columns"),
        ("a,1\nb,0\nb,a,1\n", "txt:3: This line has more than 2 cells"),
        ("a,1\nb,0\nab,-1\n", "txt:3: .* rejected or unknown"),
        ("a,1\nb,0\nab,\n", "txt:3: The label on this line is ''"),
        ("101,1\n1.01E+11,0\n", "txt:2: A spreadsheet has made the number"),
        ("1 2 a b\n0 1 a\n0 0\n", "txt:1: .* its header is missing"),
        ("1 0\n0 1 1\n1 3 0 1 1\n", "txt:1: .* its header is missing"),
        ("9 1\n1 0\n0 1 0\n", "txt:1: .* announces 9 strings"),
        ('"open,read,close",1\nopen,0\n', "txt:1: The ',' in this string may be a symbol"),
        ('"open, read",1\n"read, open",0\n', "txt:1: The ',' in this string may be a symbol"),
        ("trace,label\nopen;read;close,1\nread;close,0\n", "txt:2: The ';' in this string"),
        ("['a'],1\n['b'],0\n['a' nan],0\n", "txt:3: The strings are lists"),
        ("abc,\nab,1\nb,0\n", "txt:1: This line has no label"),
        ("x,\nxy,1\ny,0\n", "txt:1: This line has no label"),
        ("input,accept\ninput up,reject\n", "txt:1: This line could be a header"),
        ("1 2:1\n1 1 0:7\n", "txt:1: .* attributes"),
        ("a\tTRUE\nb\0\tTRUE\n", r"txt:2: .* invisible character '\\x00'"),
        ("1 2\n1\n", "txt:2: .* a label, a length"),
        ("1 2\n2 1 0\n", "txt:2: The label on this line is '2'"),
        ("1 2\n1 3 0 1\n", "txt:2: .* length 3 to a string of length 2"),
        ("2 2\n1 2 0 1\n1 1 7\n", "txt:3: The symbol '7'"),
        ("3 2\n1 1 0\n", "txt:1: .* announces 3 strings, but only 1 follow"),
        ("1 2\n-1 1 0\n", "no string that is labelled"),
        ("1 99999999999\n1 0\n", "txt:1: .* the limit is 1,024"),
        pytest.param("a" * 10_001 + "\tTRUE", "the limit is 10,000", id="long"),
    ],
)
def test_a_mistake_is_named_by_its_line(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_file_that_cannot_be_read_says_why(read, tmp_path):
    with pytest.raises(InputError, match="not UTF-8"):
        read(MLREGTEST, "utf-16")
    with pytest.raises(InputError, match="No such file"):
        read_sample(tmp_path / "absent.txt")


def test_the_prefix_tree_holds_each_prefix_once():
    tree = Sample.of({"ab": True, "abb": False, "b": True, "aa": False}).tree
    words = [""]
    for parent, symbol in zip(tree.parent[1:], tree.symbol[1:], strict=True):
        words.append(words[parent] + "ab"[symbol])
    assert words == ["", "a", "b", "aa", "ab", "abb"]
    assert tree.labelled.tolist() == [False, False, True, True, True, True]
    assert tree.accepted.tolist() == [False, False, True, False, True, False]
    assert tree.subtree_sums(tree.labelled.astype(int)).tolist() == [4, 3, 1, 1, 2, 1]
