"""What the two back ends share when they time recipes."""

from collections.abc import Callable

from .._request.key import PlanKey
from .._request.native import native

LEAST_ROUNDS, ENOUGH_SECONDS = 3, 0.02


def scratch_reach(key: PlanKey) -> list[tuple[int, int]]:
    """For each side, the bytes that a scratch buffer needs around an aligned first item."""
    problem = native.Problem(key)
    spans = problem.src_span, problem.dst_span
    return [(low // 256 * 256, high) for low, high in spans]


def fastest(timers: list[Callable[[], float]], most_rounds: int = 50) -> list[float]:
    """Each timer's least. They take turns, so that a slow spell of the machine hits them all."""
    best, spent = [timer() for timer in timers], 0.0
    for done in range(most_rounds):
        if done >= LEAST_ROUNDS and spent >= ENOUGH_SECONDS:
            break
        times = [timer() for timer in timers]
        best, spent = list(map(min, best, times)), spent + sum(times)
    return best
