"""Built libraries on disk. Loading one runs it, so nothing is used that another user could have written."""

import ctypes
import hashlib
import os
import stat
import warnings
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from srngen.writing import has_acl, write_files


@dataclass(frozen=True)
class Entry:
    """The folder for one build. A library is named after its own digest, so a damaged one is never loaded."""

    folder: Path

    @staticmethod
    def of(key: str) -> "Entry | None":
        """None if the cache cannot be made or trusted, which only costs time."""
        home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        root = Path(os.environ.get("SRNGEN_CACHE_DIR") or Path(home, "srngen")).absolute()
        try:
            if not (exposed := _first_exposed(root) or _first_exposed(root := Path(os.path.realpath(root)))):
                (folder := root / _digest(key.encode())).mkdir(mode=0o700, exist_ok=True)
                if _is_private(folder):
                    return Entry(folder)
                exposed = folder
        except OSError:
            return None
        warnings.warn(
            f"srngen does not use its cache, since another user could change {exposed}. "
            "Make that private, or set SRNGEN_CACHE_DIR.",
            stacklevel=1,
        )
        return None

    def load(self) -> ctypes.PyDLL | None:
        for path in sorted(self.folder.glob("*.so")):
            with suppress(OSError):
                if _is_private(path) and _digest(path.read_bytes()) == path.stem:
                    return ctypes.PyDLL(str(path))
        return None

    def store(self, library: bytes) -> None:
        with suppress(OSError):
            write_files({self.folder / f"{_digest(library)}.so": library}, mode=0o600, follow_links=False)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _first_exposed(root: Path) -> Path | None:
    """Whoever can write to a folder on the way can swap all below it. Those that are missing are made."""
    for path in [*reversed(root.parents), root]:
        if not os.path.lexists(path):
            path.mkdir(mode=0o700, exist_ok=True)
        status = path.lstat()
        # Only its owner can change a link, or what is in a sticky folder such as /tmp.
        owner_only = path.is_symlink() or (status.st_mode & stat.S_ISVTX and path != root)
        if not (_is_ours(status) if owner_only else _is_private(path)):
            return path
    return None


def _is_ours(status: os.stat_result) -> bool:
    return status.st_uid in (0, os.geteuid())


def _is_private(path: Path) -> bool:
    status = path.lstat()
    if not _is_ours(status) or stat.S_ISLNK(status.st_mode) or status.st_mode & stat.S_IWOTH:
        return False
    return not status.st_mode & stat.S_IWGRP or (_is_own_group(status.st_gid) and not has_acl(path))


def _is_own_group(number: int) -> bool:
    """Many systems give each user a group to themselves, which may write to all that they make."""
    import grp
    import pwd

    try:
        group, user = grp.getgrgid(number), pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return False
    return number != 0 and group.gr_name == user and set(group.gr_mem) <= {user}
