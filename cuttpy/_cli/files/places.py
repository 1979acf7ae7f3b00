"""Which file an argument names, in which format, and which dataset in it."""

import os
import re
import stat
from pathlib import Path
from typing import Literal, NamedTuple

_HDF5_SUFFIXES = r"\.(?:h5|hdf5?|he5|hd5|nxs|cxi)"
_HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"


class Place(NamedTuple):
    format: Literal["npy", "hdf5", "zarr"]
    path: Path
    inner: tuple[str, ...] = ()  # the groups, and then the dataset

    def __str__(self) -> str:
        return f"{self.path}:{self.name}" if self.inner else str(self.path)

    @property
    def name(self) -> str:
        return "/" + "/".join(self.inner)


def of_source(text: str) -> Place:
    """By what is there, whatever its name."""
    if text == "-":
        raise ValueError("cannot read standard input, because a transpose must seek; save it to a file first")
    path, inner = _split(text)
    mode = path.stat().st_mode
    if stat.S_ISDIR(mode):
        return Place("zarr", path, inner or ())
    if not stat.S_ISREG(mode):
        kind = "a pipe" if stat.S_ISFIFO(mode) else "a socket" if stat.S_ISSOCK(mode) else "a device"
        raise ValueError(f"{path} is {kind}, and a transpose must seek; save its contents to a file first")
    with path.open("rb") as file:
        magic = file.read(len(_HDF5_MAGIC))
    if magic.startswith(b"\x93NUMPY"):
        if inner is not None:
            raise ValueError(f"{path} is a .npy file, which holds one array; leave out the part after ':'")
        return Place("npy", path)
    # HDF5's signature may also come after a block of the user's, as in MATLAB's files.
    is_hdf5 = magic == _HDF5_MAGIC or inner is not None or re.search(f"(?i){_HDF5_SUFFIXES}$", path.name)
    return Place("hdf5" if is_hdf5 else "npy", path, inner or ())


def of_target(text: str) -> Place:
    """By its name."""
    if text == "-":
        raise ValueError("cannot write to standard output, because a transpose must seek; name a file")
    path, inner = _split(text)
    if path.suffix.lower() == ".zarr" or (inner is not None and path.is_dir()):
        return Place("zarr", path, inner or ())
    if inner is not None or re.search(f"(?i){_HDF5_SUFFIXES}$", path.name):
        return Place("hdf5", path, inner or ())
    if text.endswith("/"):
        raise ValueError(f"{text} names a folder; give the name of the file to write")
    return Place("npy", path)


def _split(text: str) -> tuple[Path, tuple[str, ...] | None]:
    """A file, and a path inside it if there is one. A name that is simply there is taken as it is."""
    if not text:
        raise ValueError("a file's name is empty")
    if re.match(r"[a-zA-Z][\w+]+://", text):
        raise ValueError(f"{text} is a URL, and the command takes local files; open it in Python instead")
    if os.path.isfile(text) or text.lower().endswith(".npy"):
        return Path(text), None
    # After a known suffix, the path may follow one colon or two, or just go on, as h5ls has it.
    known = re.fullmatch(rf"(.*?(?:{_HDF5_SUFFIXES}|\.zarr))(?:/?::?|/)(.*)", text, re.IGNORECASE)
    other = re.fullmatch(r"(.*?)::?(/.*)", text) or re.fullmatch(r"(.*?)::?(.*)", text)
    if not (match := known or (other if other and os.path.exists(other[1]) else None)):
        return Path(text), None
    inner = tuple(name for name in match[2].split("/") if name not in ("", "."))
    if ".." in inner:
        raise ValueError(f"{text} has '..' in the path of its dataset; write that path in full")
    return Path(match[1]), inner
