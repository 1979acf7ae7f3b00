"""The terms of a sum, and what they must have in common."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from . import dtypes
from .axes import permutation
from .dtypes import DType
from .epilogue import find_epilogue
from .keywords import make_scaling, number


class Term(NamedTuple):
    alpha: complex
    x: Any
    axes: Any


def read_terms(terms: Any) -> list[tuple[complex, Any, Any]]:
    """Plain tuples, because making a Term takes as long as adding a small array."""
    if type(terms) is not list and (not isinstance(terms, Iterable) or hasattr(terms, "shape")):
        raise TypeError(f"terms must be a sequence of (alpha, x, axes), not {type(terms).__name__}")
    read = []
    for k, term in enumerate(terms):
        if not isinstance(term, (tuple, list)) or len(term) != 3:
            found = f"{len(term)} items" if isinstance(term, (tuple, list)) else type(term).__name__
            raise TypeError(f"terms[{k}] must be (alpha, x, axes), not {found}; pass a list of such triples")
        alpha, x, axes = term
        is_plain = type(alpha) is int or type(alpha) is float
        read.append((alpha if is_plain else number(alpha, f"the alpha of terms[{k}]"), x, axes))
    if not read:
        raise ValueError("terms is empty, so the sum has no shape; give at least one (alpha, x, axes)")
    return read


def check_terms(terms: Sequence[Term], arrays: Sequence[Any]) -> list[Term]:
    """The terms, with their axes as permutations. `arrays` has a Layout for each, or the array itself."""
    checked, shapes = [], []
    for k, ((alpha, x, axes), array) in enumerate(zip(terms, arrays, strict=True)):
        try:
            order = permutation(axes, len(array.shape))
        except (TypeError, ValueError) as error:
            error.add_note(f"Those are the axes of terms[{k}].")
            raise
        checked.append(Term(alpha, x, order))
        shapes.append(tuple([array.shape[axis] for axis in order]))
        if shapes[k] != shapes[0]:
            raise ValueError(
                f"terms[{k}] has shape {shapes[k]} once transposed, but terms[0] has {shapes[0]}"
            )
        if not dtypes.same(array.dtype, arrays[0].dtype):
            raise TypeError(
                f"terms[{k}] has dtype {array.dtype}, but terms[0] has {arrays[0].dtype}; convert one of them"
            )
    return checked


def check_devices(devices: Sequence[Any]) -> None:
    for k, device in enumerate(devices):
        if device != devices[0]:
            raise ValueError(f"terms[{k}] is on {device}, but terms[0] is on {devices[0]}")


def arithmetic_of(terms: Sequence[Term], dtype: DType) -> str:
    """The dtype in which a term is added to those before it. Refuses what the calls with `beta=1` would."""
    epilogues = [find_epilogue(dtype, make_scaling(alpha, 1, True), False, None)[1] for alpha, _, _ in terms]
    assert epilogues[0]
    return epilogues[0].arithmetic
