"""Which file an argument names, in which format, and which dataset in it."""

import os
import re
import stat
from pathlib import Path
from typing import Literal, NamedTuple

_HDF5_SUFFIXES = r"\.(?:h5|hdf5?|he5|hd5|nxs|cxi)"
_NETCDF_SUFFIXES = r"\.(?:nc[34]?|cdf|netcdf)"
# A .npy file under one of these names would mislead whoever opens it.
_OTHER_SUFFIXES = r"\.(?:npz|mat|fits|tiff?|png|jpe?g|pt|safetensors|zip|gz|csv|n5|grib2?|nii|mrc)"
_HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
_NETCDF3_MAGIC = b"CDF\x01", b"CDF\x02", b"CDF\x05"


class Place(NamedTuple):
    format: Literal["npy", "hdf5", "netcdf", "zarr"]
    path: Path
    inner: tuple[str, ...] = ()  # the groups, and then the dataset

    def __str__(self) -> str:
        return f"{self.path}:{self.name}" if self.inner else str(self.path)

    @property
    def name(self) -> str:
        return "/" + "/".join(self.inner)

    def at(self, name: str) -> "Place":
        """Another place in the same file, by its path from the root."""
        return self._replace(inner=tuple(filter(None, name.split("/"))))

    def child(self, name: str) -> "Place":
        return self._replace(inner=(*self.inner, name))

    @property
    def parent(self) -> "Place":
        return self._replace(inner=self.inner[:-1])

    @property
    def has_netcdf_suffix(self) -> bool:
        return _has_suffix(self.path, _NETCDF_SUFFIXES)


def _has_suffix(path: Path, suffixes: str) -> bool:
    return bool(re.search(f"(?i){suffixes}$", path.name))


def has_hdf5_signature(path: Path) -> bool:
    """It may come after a block of the user's, as in MATLAB's files, whose size is a power of two."""
    if not path.is_file():
        return False
    with path.open("rb", buffering=0) as file:
        starts = 0, *(1 << power for power in range(9, path.stat().st_size.bit_length()))
        return any(os.pread(file.fileno(), len(_HDF5_MAGIC), start) == _HDF5_MAGIC for start in starts)


def of_source(text: str) -> Place:
    """A source's format is known by its contents, whatever its name."""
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
    if magic.startswith(_NETCDF3_MAGIC):
        return Place("netcdf", path, inner or ())
    if has_hdf5_signature(path):
        return Place("hdf5", path, inner or ())
    # No reader will take it. The one that its name suggests says why.
    if _has_suffix(path, _NETCDF_SUFFIXES):
        return Place("netcdf", path, inner or ())
    return Place(
        "hdf5" if inner is not None or _has_suffix(path, _HDF5_SUFFIXES) else "npy", path, inner or ()
    )


def of_target(text: str) -> Place:
    """A target's format is known by its name."""
    if text == "-":
        raise ValueError("cannot write to standard output, because a transpose must seek; name a file")
    path, inner = _split(text)
    if path.suffix.lower() == ".zarr" or (inner is not None and path.is_dir()):
        return Place("zarr", path, inner or ())
    if _has_suffix(path, _NETCDF_SUFFIXES):
        return Place("netcdf", path, inner or ())
    if inner is not None or _has_suffix(path, _HDF5_SUFFIXES):
        return Place("hdf5", path, inner or ())
    if text.endswith("/"):
        raise ValueError(f"{text} names a folder; give the name of the file to write")
    if _has_suffix(path, _OTHER_SUFFIXES):
        raise ValueError(f"cannot write a {path.suffix} file; the formats are .npy, .h5, .nc and .zarr")
    return Place("npy", path)


def _split(text: str) -> tuple[Path, tuple[str, ...] | None]:
    """A file, and a path inside it if there is one. The name of an existing file is taken as it is."""
    if not text:
        raise ValueError("a file's name is empty")
    if re.match(r"[a-zA-Z][\w+]+://", text):
        raise ValueError(f"{text} is a URL, and the command takes local files; open it in Python instead")
    if os.path.isfile(text) or text.lower().endswith(".npy"):
        return Path(text), None
    # After a known suffix, the path may follow one colon or two, or just go on, as h5ls has it.
    suffixes = rf"{_HDF5_SUFFIXES}|{_NETCDF_SUFFIXES}|\.zarr"
    known = None
    for found in re.finditer(rf"(?i)({suffixes})(?:/?::?|/|$)", text):
        # A folder with a file's suffix, such as `runs.nc/`, is only a folder.
        if found[1].lower() == ".zarr" or not os.path.isdir(text[: found.end(1)]):
            if found.end(1) == len(text):
                return Path(text), None
            known = text, text[: found.end(1)], text[found.end() :]
            break
    other = re.fullmatch(r"(.*?)::?(/.*)", text) or re.fullmatch(r"(.*?)::?(.*)", text)
    if not (match := known or (other if other and os.path.exists(other[1]) else None)):
        return Path(text), None
    inner = tuple(name for name in match[2].split("/") if name not in ("", "."))
    if ".." in inner:
        raise ValueError(f"{text} has '..' in the path of its dataset; write that path in full")
    return Path(match[1]), inner
