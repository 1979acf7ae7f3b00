"""Replace a file or folder whole or not at all, under a lock, and keep what identifies it."""

import errno
import fcntl
import os
import secrets
import shutil
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

# The locks that are held, each with its process and thread, so that a holder may ask again.
_held: set[tuple[int, int, Path]] = set()


@contextmanager
def locked(path: str | os.PathLike[str]) -> Iterator[None]:
    """Keeps out other threads and processes. A lock on the file itself would be lost when that is replaced,
    so the lock is on a file beside it, which each holder removes."""
    target = Path(path).resolve()
    lock = target.with_name(f".{target.name[:60]}.lock")
    if (holder := (os.getpid(), threading.get_ident(), lock)) in _held:
        yield
        return
    with blaming(path, lock):
        descriptor = _acquire(lock)
    try:
        _held.add(holder)
        yield
    finally:
        _held.discard(holder)
        with suppress(OSError):  # another user's, in a folder with the sticky bit
            lock.unlink()
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # a forked child may have the file open too
        os.close(descriptor)


def _acquire(lock: Path) -> int:
    while True:
        descriptor = os.open(lock, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            with suppress(OSError):  # the next holder may be another user, whatever our umask
                os.fchmod(descriptor, 0o666)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            except OSError as error:
                # Some cluster file systems have no locks. There, `staged` still sees a second writer.
                if error.errno not in (errno.ENOSYS, errno.ENOTSUP, errno.ENOLCK):
                    raise
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(descriptor), lock.stat()):
                    return descriptor
        except BaseException:
            os.close(descriptor)
            raise
        os.close(descriptor)


@contextmanager
def blaming(path: str | os.PathLike[str], hidden: Path) -> Iterator[None]:
    """Makes a system error that names no file, or our hidden one, name the path that the user gave."""
    try:
        yield
    except OSError as error:
        if error.errno and (error.filename is None or os.fsdecode(error.filename).startswith(str(hidden))):
            error.filename, error.filename2 = os.fspath(path), None
        raise


def beside(target: Path, suffix: str = "partial") -> Path:
    return target.with_name(f".cuttpy-{secrets.token_hex(4)}.{suffix}")


def check_writable(path: str | os.PathLike[str]) -> None:
    """Renaming needs only the folder's permission, and root may write to anything, so we ask here."""
    if os.path.exists(path) and not (os.access(path, os.W_OK) and os.stat(path).st_mode & 0o222):
        kind = "folder" if os.path.isdir(path) else "file"
        raise PermissionError(errno.EACCES, f"the {kind} is read-only", os.fspath(path))


def check_regular(path: str | os.PathLike[str]) -> None:
    if os.path.exists(path) and not os.path.isfile(path):
        raise ValueError(f"{path} is not a regular file, so it cannot be replaced")


@contextmanager
def staged(path: str | os.PathLike[str], *, amends: bool = False) -> Iterator[Path]:
    """Where to write a file beside `path`, which takes its place if the block ends without an exception.

    With `amends`, it starts as a copy, and stands for the same file. So that is refused for a file whose
    owner, group, extended attributes or hard links a copy cannot have.
    """
    check_regular(path)
    check_writable(path)
    target = Path(path).resolve()
    partial = beside(target)
    with locked(path), blaming(path, partial):
        before = _version(target)
        try:
            lost = None
            if before:  # from the start, the new contents are as private as the old
                partial.touch(0o600, exist_ok=False)
                lost = _copy_identity(target, partial)
            if amends:
                if lost or (lost := "other hard links" * (target.stat().st_nlink > 1)):
                    raise ValueError(
                        f"{path} is changed by way of a copy, which would lose its {lost}; name a new file"
                    )
                shutil.copyfile(target, partial)
            yield partial
            if _version(target) != before:
                raise ValueError(f"another program changed {path} in the meantime, so it is left as it is")
            replace(partial, target)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """`staged`, as an open file."""
    with staged(path) as partial, partial.open("wb") as file:
        yield file


def replace(new: Path, target: Path) -> None:
    """Moves a finished file or folder to `target`. What was there goes only once the new one is on disk."""
    with locked(target):
        if not target.exists():
            new.rename(target)
            return
        owner = target.stat()
        for path in new, *new.rglob("*"):
            descriptor = os.open(path, os.O_RDONLY)
            try:
                _copy_owner(owner, path)
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
        _copy_identity(target, new)
        if not target.is_dir():
            new.replace(target)
            return
        old = beside(target, "old")  # a folder cannot be renamed onto another
        try:
            target.rename(old)
            new.rename(target)
        finally:
            if not target.exists():
                old.rename(target)
            shutil.rmtree(old, ignore_errors=True)


def _version(path: Path) -> tuple[int, int, int] | None:
    with suppress(FileNotFoundError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None


def _copy_owner(status: os.stat_result, path: Path) -> None:
    for owner in (-1, status.st_gid), (status.st_uid, -1):
        with suppress(OSError):
            os.chown(path, *owner)


def _copy_identity(old: Path, new: Path) -> str | None:
    """Copies as much as we are allowed to, and names what is still missing. An access control list is one
    of the extended attributes."""
    wanted = old.stat()
    _copy_owner(wanted, new)
    for name, value in (attributes := _extended_attributes(old)).items():
        with suppress(OSError):
            os.setxattr(new, name, value)
    with suppress(PermissionError):
        new.chmod(stat.S_IMODE(wanted.st_mode))
    found = new.stat()
    if (found.st_uid, found.st_gid) != (wanted.st_uid, wanted.st_gid):
        return "owner" if found.st_uid != wanted.st_uid else "group"
    return None if attributes.items() <= _extended_attributes(new).items() else "extended attributes"


def _extended_attributes(path: Path) -> dict[str, bytes]:
    with suppress(OSError, AttributeError):  # the file system has none, or Python cannot see them (macOS)
        return {name: os.getxattr(path, name) for name in os.listxattr(path)}
    return {}
