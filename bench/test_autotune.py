"""What autotuning gains on the host, and what it costs on the way, on random problems of 16 to 64 MB.

Each key is called until its trials are over. Then the recipe that it ended on takes turns with the estimate,
in runs of calls, as a program would make them. The cost is the time of the key's calls up to that point,
over as many calls of the estimate that are made between them; so it includes this machine's noise.
"""

import random
from math import prod
from statistics import geometric_mean, median
from time import perf_counter

import catalogue
import numpy as np
import report

import cuttpy
from cuttpy._backends import autotune, cpu
from cuttpy._request.native import native

MOST_CALLS, RUN_CALLS, RUNS = 2100, 5, 15


def problems(count, seed):
    rng = random.Random(seed)
    for case in catalogue.random_cases(count, seed):
        scale = (2 ** rng.uniform(24.1, 26) / case.nbytes) ** (1 / len(case.shape))
        shape = [max(2, round(length * scale)) for length in case.shape]
        while prod(shape) * np.dtype(case.dtype).itemsize < autotune.SETTINGS.least_bytes:
            shape[shape.index(max(shape))] += 1
        yield case._replace(shape=tuple(shape))


def seconds(call):
    start = perf_counter()
    call()
    return perf_counter() - start


def tune(case):
    """The calls that the trials took, whether a variant won, the speed-up, and the cost of the trials."""
    cuttpy.plan_cache.clear()
    x = case.source()
    plan = cuttpy.plan(x, case.axes)
    out, estimate = plan.execute(x), cpu.executable(plan.key, None).planned().program
    addresses = native.address(x), native.address(out)

    def tuned():
        plan.execute(x, out=out)

    def untuned():
        native.run_variant(estimate, native.NUMPY, None, *addresses, 0)

    calls, spent, plain = 0, 0, 0
    while calls < MOST_CALLS and "turns" in plan._executable.describe().get("tuned", "turns"):
        spent += sum(seconds(tuned) for _ in range(50))
        plain += 5 * sum(seconds(untuned) for _ in range(10))
        calls += 50
    assert np.array_equal(plan.execute(x).view(np.uint8), x.transpose(case.axes).copy().view(np.uint8))
    runs = [
        [median(seconds(call) for _ in range(RUN_CALLS)) for call in (untuned, tuned)] for _ in range(RUNS)
    ]
    return calls, bool(plan._executable.choice), median(a / b for a, b in runs), spent / plain


def test_autotune(request, notes):
    option = request.config.option
    cases = list(problems(option.random or (5 if option.quick else 20), option.seed))
    calls, wins, gains, costs = zip(*map(tune, cases), strict=True)
    lines = [
        [f"{case.shape} {case.dtype} by {case.axes}", str(count), "yes" * won, f"{gain:.2f}", f"{cost:.2f}"]
        for case, count, won, gain, cost in zip(cases, calls, wins, gains, costs, strict=True)
    ]
    lines.append(["mean (worst)", "", "", report.mean_and_worst(gains), f"{geometric_mean(costs):.3f}"])
    notes.append(report.table(["Autotuned", "Calls", "A winner", "Speed-up", "Time of the trials"], lines))
    autotune.choices.clear()
