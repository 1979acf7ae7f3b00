"""The wisdom file: versioned JSON, described in docs/planning.md."""

import json
import os
from math import prod
from typing import Any

from ._atomic import locked, replacing
from ._request.axes import MAX_RANK
from ._request.devices import ANY_GPU, HOST
from ._request.epilogue import FORMATS, make_epilogue
from ._request.key import PlanKey
from ._request.layout import MOST_BYTES as MOST_ARRAY_BYTES
from ._request.layout import Ints

FORMAT, VERSION = "cuttpy-wisdom", 1
MOST_BYTES = 16 << 20

Entries = dict[tuple[str, PlanKey], str]


def write(path: str | os.PathLike[str], entries: Entries) -> None:
    lines = []
    for (model, key), recipe in entries.items():
        fields = key._asdict() | {"epilogue": key.epilogue and key.epilogue._asdict()}
        del fields["packing"]  # Keys of 4-bit values are never tuned.
        lines.append(json.dumps({"model": model, "key": fields, "recipe": recipe}))
    head = f'{{"format": "{FORMAT}", "version": {VERSION}, "entries": [\n'
    data = (head + ",\n".join(lines) + "\n]}\n").encode()
    if len(data) > MOST_BYTES:
        raise ValueError(
            f"{len(entries)} entries would make {path} larger than {MOST_BYTES >> 20} MiB, the limit"
        )
    with replacing(path) as file:
        file.write(data)


def merge(path: str | os.PathLike[str], entries: Entries) -> int:
    """An empty file, as `touch` or `mkstemp` leaves it, has no entries."""
    with locked(path):
        if os.path.isfile(path) and os.path.getsize(path):
            entries = read(path) | entries
        write(path, entries)
    return len(entries)


def read(path: str | os.PathLike[str]) -> Entries:
    with open(os.fspath(path), "rb") as file:
        data = file.read(MOST_BYTES + 1)
    if len(data) > MOST_BYTES:
        raise ValueError(f"{path} is larger than {MOST_BYTES >> 20} MiB, the limit for a wisdom file")
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not a wisdom file: it is not valid JSON ({error})") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f'{path} is not a wisdom file: it lacks "format": "{FORMAT}"')
    if type(version := document.get("version")) is not int or version < 1:
        raise ValueError(f'{path} is damaged: "version" must be a positive integer, not {version!r}')
    if version != VERSION:
        raise ValueError(
            f"{path} has wisdom version {version!r}, and this cuttpy reads {VERSION}; upgrade cuttpy"
        )
    entries: Entries = {}
    where = ""
    try:
        for number, entry in enumerate(_field(document, "entries", list), 1):
            where = f" in entry {number}"
            entries[_field(entry, "model", str), _key(_field(entry, "key", dict))] = _field(
                entry, "recipe", str
            )
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path} is damaged{where}: {error}") from None
    return entries


def _field(record: Any, name: str, kind: type) -> Any:
    if not isinstance(record, dict) or type(record.get(name)) is not kind:
        raise ValueError(f'"{name}" is missing or is not of type {kind.__name__}')
    return record[name]


def _numbers(record: Any, name: str, count: int) -> Ints:
    numbers = tuple(_field(record, name, list))
    if len(numbers) != count or any(type(number) is not int or abs(number) >= 2**63 for number in numbers):
        raise ValueError(f'"{name}" must be {count} 64-bit integers')
    return numbers


def _key(record: dict[str, Any]) -> PlanKey:
    dims, dsize, device = (
        _field(record, "dims", int),
        _field(record, "dsize", int),
        _field(record, "device", str),
    )
    shape, perm = _numbers(record, "shape", dims), _numbers(record, "perm", dims)
    src, dst = (
        None if record.get(name) is None else _numbers(record, name, dims)
        for name in ("src_strides", "dst_strides")
    )
    if dims > MAX_RANK or sorted(perm) != list(range(dims)):
        raise ValueError(f'"perm" is not a permutation of at most {MAX_RANK} axes')
    if any(length < 2 for length in shape) or not 0 < dsize * prod(shape) <= MOST_ARRAY_BYTES:
        raise ValueError('"shape" and "dsize" do not describe an array')
    if device not in (HOST, ANY_GPU):
        raise ValueError('"device" must be "cpu" or "cuda"')
    epilogue = None
    if (fields := record.get("epilogue")) is not None:
        epilogue = make_epilogue(
            _field(fields, "src", str), _field(fields, "dst", str), _field(fields, "conj", bool)
        )
        if FORMATS[epilogue.src] != dsize:
            raise ValueError(f'"dsize" is not the size of {epilogue.src}')
    return PlanKey(dims, shape, perm, dsize, device, src, dst, epilogue)
