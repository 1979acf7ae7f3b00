"""The benchmark's problems: the fixed ones of cases.json, and random ones."""

import json
import random
from pathlib import Path
from typing import NamedTuple

DTYPES = ["uint8", "float16", "float32", "float64", "complex128"]
QUICK = (
    "ttc01 ttc13 ttc55 matrix-f16 attention-heads photo-chw odd-u8 odd-rank6 tiny-matrix small-image frame"
)


class Case(NamedTuple):
    group: str
    name: str
    shape: tuple[int, ...]
    axes: tuple[int, ...]
    dtype: str


def fixed_cases(quick=False):
    records = json.loads((Path(__file__).parent / "cases.json").read_text())
    cases = [Case(r["group"], r["name"], tuple(r["shape"]), tuple(r["axes"]), r["dtype"]) for r in records]
    return [case for case in cases if not quick or case.name in QUICK.split()]


def random_cases(count, seed):
    """Ranks 2 to 6 and about 45 to 270 MB, each element size in turn. A third have extents in eights."""
    rng, cases = random.Random(seed), []
    while len(cases) < count:
        rank, kind = rng.randint(2, 6), len(cases) % len(DTYPES)
        elements, weights = 2 ** (rng.uniform(25.5, 28) - kind), [rng.uniform(0.3, 1.7) for _ in range(rank)]
        shape = [max(2, round(elements ** (weight / sum(weights)))) for weight in weights]
        if rng.random() < 1 / 3:
            shape = [max(8, round(length / 8) * 8) if length > 6 else length for length in shape]
        if (axes := rng.sample(range(rank), rank)) != sorted(axes):
            cases.append(Case("random", f"random{len(cases):02}", tuple(shape), tuple(axes), DTYPES[kind]))
    return cases
