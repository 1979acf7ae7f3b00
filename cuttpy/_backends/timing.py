"""What the two back ends share when they time recipes."""

from collections.abc import Callable

from .._planner.key import PlanKey, reach
from .._planner.problem import from_key

LEAST_ROUNDS, ENOUGH_SECONDS = 3, 0.02


def scratch_reach(key: PlanKey) -> list[tuple[int, int]]:
    """For each side, the bytes that a scratch buffer needs around an aligned first item."""
    problem = from_key(key)
    sides = (1, problem.src_size), (2, problem.dst_size)
    spans = [reach([(loop[0], loop[side]) for loop in problem.loops], size) for side, size in sides]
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
