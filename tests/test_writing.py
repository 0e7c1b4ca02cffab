"""No write of srngen's loses or exposes anything of a user's."""

import json
import os
import re
import resource
import shutil
import stat
import struct
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

import srngen as library
from srngen import InputError
from srngen.learn import DFA, save_weights
from srngen.learn.drawing import save_picture
from tests.support.command import CELL, srngen

MACHINE = DFA(("a", 'é"\\', "-1.5"), 0, (1,), ((1, 0, 0), (0, 0, 1)))
FOLDER = Path("generated/cell")
generate = partial(srngen, "generate", "cell.py", "--backend=numpy")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("cell.py").write_text(CELL)


def everything():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@contextmanager
def room_for(size):
    """A write fails at this many bytes, as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.fixture(scope="module", params=["weights", "json", "dot", "picture"])
def save(request):
    net = library.compile("indrnn", backend="numpy")
    return {
        "weights": lambda path: save_weights(path, net, net.init()),
        "json": MACHINE.save_json,
        "dot": MACHINE.save_dot,
        "picture": partial(save_picture, MACHINE),
    }[request.param]


@pytest.fixture
def old():
    Path("old.png").write_text("old")
    return Path("old.png")


def test_a_write_that_fails_half_way_changes_nothing(save, old):
    before = everything()
    for path in old, "new.png":
        with pytest.raises(InputError, match=f"Cannot write {path}: File too large"), room_for(40):
            save(path)
    assert everything() == before


def test_permissions_and_links_are_kept(save, old):
    old.chmod(0o640)
    Path("link.png").symlink_to(old)
    os.link(old, "snapshot")
    save("link.png")
    assert Path("link.png").is_symlink() and old.stat().st_size > 40
    assert stat.S_IMODE(old.stat().st_mode) == 0o640 and Path("snapshot").read_text() == "old"


def test_a_new_file_follows_the_umask():
    before = os.umask(0o027)
    try:
        MACHINE.save_json("new")
    finally:
        os.umask(before)
    assert stat.S_IMODE(os.stat("new").st_mode) == 0o640


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_the_owner_is_kept_and_another_group_gains_nothing(old, monkeypatch):
    os.chown(old, 12345, 54321)
    old.chmod(0o660)
    MACHINE.save_json(old)
    assert (old.stat().st_uid, old.stat().st_gid, old.stat().st_mode & 0o777) == (12345, 54321, 0o660)

    def refuse(*arguments):
        raise PermissionError

    monkeypatch.setattr(os, "chown", refuse)
    MACHINE.save_json(old)
    assert old.stat().st_mode & 0o777 == 0o600


def test_access_lists_are_neither_lost_nor_gained(old):
    entries = [(1, 7, -1), (2, 4, 12345), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr("cell.py", "system.posix_acl_access", acl)
        os.setxattr(".", "system.posix_acl_default", acl)
    except (AttributeError, OSError):
        pytest.skip("needs POSIX access lists")
    for path in old, "cell.py":
        MACHINE.save_json(path)
    assert os.getxattr("cell.py", "system.posix_acl_access") == acl
    assert "system.posix_acl_access" not in os.listxattr(old)


def test_a_read_only_file_is_refused():
    # Permissions do not bind root, and another user cannot enter pytest's folder.
    user = os.geteuid()
    os.seteuid(user or 12345)
    try:
        with TemporaryDirectory(dir="/tmp") as folder:
            (old := Path(folder, "old")).write_text("old")
            old.chmod(0o444)
            with pytest.raises(OSError, match="Permission denied"):
                MACHINE.save_json(old)
            assert old.read_text() == "old"
    finally:
        os.seteuid(user)


def test_a_pipe_and_the_standard_output_are_written_to(capfd):
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        MACHINE.save_json("pipe")
        text = pipe.read()
    assert DFA(**json.loads(text)) == MACHINE and Path("pipe").is_fifo()
    os.write(1, b"before\n")
    MACHINE.save_json("/dev/stdout")
    assert capfd.readouterr().out == f"before\n{text}"


def append(path):
    with path.open("a") as file:
        file.write("# mine\n")


@pytest.mark.parametrize("name", ["cell_numpy.py", "README.md"])
def test_generate_keeps_an_edit_unless_forced(name):
    generate()
    append(FOLDER / name)
    before = everything()
    message = generate("jordan", "--size=H=6", status=2)
    assert message.splitlines()[:-1] == [f"{FOLDER / name} has been edited since it was generated."]
    assert "--force" in message and everything() == before
    generate("--force")
    generate("--check")


def test_generate_replaces_its_own_files_whatever_their_line_ends_and_keeps_their_permissions():
    generate()
    for path in FOLDER.iterdir():
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
        path.chmod(0o600)
    generate("--size=H=6")
    generate("--size=H=6", "--check")
    assert {path.stat().st_mode & 0o777 for path in FOLDER.iterdir()} == {0o600}


@pytest.mark.parametrize("force", [False, True])
def test_generate_keeps_an_edited_file_that_is_left_over(force):
    generate("--backend=cpu")
    append(FOLDER / "cell.c")
    shutil.copy(FOLDER / "cell.c", FOLDER / "tuned.c")
    generate(*["--force"] * force)
    assert (FOLDER / "cell.c").exists() != force and (FOLDER / "tuned.c").exists()


def test_a_folder_with_no_digests_needs_force_once():
    generate()
    index = FOLDER / "README.md"
    index.write_text(re.sub("<!-- digest.*\n", "", index.read_text()))
    assert re.search(r"(?s)cell_numpy.py may have been edited.*--force", generate("--size=H=6", status=2))
    generate("--size=H=6", "--force")
    generate()


def test_force_replaces_a_link_and_not_the_file_behind_it(old):
    FOLDER.mkdir(parents=True)
    (FOLDER / "cell_numpy.py").symlink_to(old.absolute())
    generate("--force")
    assert old.read_text() == "old" and not (FOLDER / "cell_numpy.py").is_symlink()


def test_generate_that_fails_half_way_leaves_the_whole_folder():
    generate("--backend=cuda")
    before = everything()
    with room_for(20_000):
        message = generate("--backend=cpu", "--size=H=6", status=2)
    assert "cell.c: File too large" in message and everything() == before


def test_induce_replaces_no_file_unless_forced():
    Path("strings").write_text("\tTRUE\na\tFALSE\n")
    induce = partial(srngen, "induce", "strings", "--backend=numpy", "--size=H=4")
    outputs = ["--json=a.json", "--dot=a.dot", "--plot=a.png"]
    Path("a.json").touch()
    induce(*outputs)
    written = everything()

    # Each keeps the form that srngen writes.
    Path("a.json").write_text(Path("a.json").read_text().replace("[[1]", "[[0]"))
    Path("a.dot").write_text(Path("a.dot").read_text().replace("0 -> 1", "0 -> 0"))
    save_picture(MACHINE, "a.png")
    edited = everything()
    assert sum(edited[path] != written[path] for path in written) == len(outputs)
    for output in [*outputs, "--json=cell.py"]:
        assert "pass --force" in induce(output, status=2)
    assert "named twice" in induce("--json=strings", "--force", status=2)
    assert "named twice" in induce("--json=b", "--dot=B", status=2)
    assert everything() == edited
    induce(*outputs, "--force")
    assert everything() == written


@pytest.mark.parametrize(("suffix", "mark"), [("svg", b"<svg"), ("pdf", b"%PDF"), ("jpg", b"JFIF")])
def test_induce_draws_in_each_format(suffix, mark):
    Path("strings").write_text("\tTRUE\n")
    srngen("induce", "strings", "--backend=numpy", "--size=H=2", "--plot", picture := Path(f"a.{suffix}"))
    assert mark in picture.read_bytes()
