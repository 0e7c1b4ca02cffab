"""The one way in which srngen writes files: whole or not at all, and for no more eyes than before."""

import os
import shutil
import stat
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from srngen.errors import InputError

_ACL = "system.posix_acl_access"


class WriteError(InputError, OSError):
    """A file that could not be written, and is as it was."""


def write_files(contents: Mapping[Path, bytes], mode: int | None = None, follow_links: bool = True) -> None:
    """Draft each file beside its place, and rename them, in order, once all the drafts are on the disk.

    A file that is replaced passes on its owner and permissions, unless a `mode` is given. A link leads to
    the file that is replaced; without `follow_links`, it is replaced itself.
    """
    with ExitStack() as folders:
        drafts = {}
        for path, content in contents.items():
            with _reported(path):
                replaces = mode is None and (follow_links or not path.is_symlink())
                if replaces and _streamed(path, content):
                    continue
                target = Path(os.path.realpath(path)) if follow_links else path
                # Nobody else can enter this folder, whatever the permissions of the draft in it.
                folder = folders.enter_context(TemporaryDirectory(prefix=".srngen-", dir=target.parent))
                with (draft := Path(folder, "draft")).open("wb") as file:
                    if mode is not None:
                        draft.chmod(mode)
                    elif replaces and target.exists():
                        _copy_access(target, draft)
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
                drafts[path] = draft, target
        for path, (draft, target) in drafts.items():
            with _reported(path):
                draft.replace(target)


def is_stream(path: Path) -> bool:
    """Whether it is a device, a pipe or this process's own output, which is written to and not replaced."""
    return path.exists() and (not path.is_file() or _own_output(path.stat()) is not None)


def folded(name: str | Path) -> str:
    """Equal for names that are one file on macOS or Windows."""
    return unicodedata.normalize("NFC", str(name)).casefold()


def has_acl(path: Path) -> bool:
    with suppress(OSError):
        return hasattr(os, "listxattr") and _ACL in os.listxattr(path)
    return False


@contextmanager
def _reported(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WriteError(f"Cannot write {path}: {error.strerror}.") from error


def _streamed(path: Path, content: bytes) -> bool:
    """Opening also lets the system refuse what a rename would get round: a read-only file, a planted link."""
    try:
        descriptor = os.open(path, os.O_WRONLY)
    except FileNotFoundError:
        return False
    with open(descriptor, "wb"):
        if streamed := is_stream(path):
            with open(_own_output(os.fstat(descriptor)) or descriptor, "wb", closefd=False) as stream:
                stream.write(content)
    return streamed


def _own_output(status: os.stat_result) -> int | None:
    for descriptor in 1, 2:
        with suppress(OSError):
            if os.path.samestat(status, os.fstat(descriptor)):
                return descriptor
    return None


def _copy_access(old: Path, new: Path) -> None:
    status = old.stat()
    if hasattr(os, "chown"):
        for owner in (-1, status.st_gid), (status.st_uid, -1):
            with suppress(OSError):
                os.chown(new, *owner)
    if has_acl(new) and not has_acl(old):
        os.removexattr(new, _ACL)
    # Some file systems have no permissions to set.
    with suppress(PermissionError):
        shutil.copystat(old, new)
        if new.stat().st_gid != status.st_gid:
            new.chmod(stat.S_IMODE(status.st_mode) & ~stat.S_IRWXG)
