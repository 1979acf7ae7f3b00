"""Where a box may cut a loop, so that nothing remains of the loop, or very little."""

from functools import lru_cache

# These bound the searches for a divisor, and for a near one.
_MOST_FACTOR, _MOST_TRIALS = 1 << 12, 32
_ROUND = 16


@lru_cache(256)
def cuts(length: int) -> tuple[int, ...]:
    """In rising order, up to half of `length`. Each doubling has its best, and its best round one."""
    divisors, found = _divisors(length), set()
    for shift in range(1, length.bit_length()):
        low, high = 1 << shift, min(2 << shift, length // 2 + 1)
        near = [*range(low, high)[:_MOST_TRIALS], *range(low, high, _ROUND)[:_MOST_TRIALS]]
        near += [length // count for count in range(length // high + 1, length // low + 1)[:_MOST_TRIALS]]
        ranked = sorted([(length % n, -min(n & -n, _ROUND), n) for n in divisors + near if low <= n < high])
        found |= {n for _, _, n in ranked[:1] + [each for each in ranked if each[1] == -_ROUND][:1]}
    return tuple(sorted(found))


def _divisors(length: int) -> list[int]:
    """All of them, unless it has two large prime factors."""
    divisors = {1}
    for factor in range(2, _MOST_FACTOR):
        if factor * factor > length:
            break
        while length % factor == 0:
            length //= factor
            divisors |= {divisor * factor for divisor in divisors}
    return list(divisors | {divisor * length for divisor in divisors})
