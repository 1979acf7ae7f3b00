"""A file that appears whole or not at all, and a lock for those who would change it at once."""

import errno
import fcntl
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Write beside `path`, and take its place if the block ends without an exception."""
    target = Path(path).resolve()
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe's link resolves to nothing
        raise ValueError(f"{path} is not a regular file, so it cannot be replaced")
    # Renaming asks only the folder's leave, and root may write to anything.
    if target.exists() and not (os.access(target, os.W_OK) and target.stat().st_mode & 0o222):
        raise PermissionError(errno.EACCES, "the file is read-only", os.fspath(path))
    partial = target.with_name(f".cuttpy-{secrets.token_hex(4)}.partial")
    try:
        with partial.open("xb") as file:
            if target.exists():
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        if error.filename in (None, str(partial)):
            error.filename = os.fspath(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def locked(path: str | os.PathLike[str]) -> Iterator[None]:
    """Keeps out other threads and processes. A lock on the file itself would be lost when that is replaced,
    so it is on one beside it, which each holder removes."""
    target = Path(path).resolve()
    lock = target.with_name(f".{target.name}.lock")
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), os.fspath(path))
    while True:
        with lock.open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if _is_still_at(file, lock):
                try:
                    yield
                finally:
                    lock.unlink(missing_ok=True)
                    fcntl.flock(file, fcntl.LOCK_UN)  # a forked child may have the file open too
                return


def _is_still_at(file: BinaryIO, path: Path) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    return False
