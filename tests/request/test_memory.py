import numpy as np
import pytest

from cuttpy._request.memory import memory_bytes, memory_text


@pytest.mark.parametrize(
    ("size", "spellings"),
    [
        (
            256 << 20,
            ["256MiB", "256 mib", " 256M\n", "256Mi", "'256MiB'", "256\N{NO-BREAK SPACE}MiB", ".25G"],
        ),
        (1_500_000_000, ["1.5GB", "1.5 Gbytes", "1,500,000,000", "1 500 MB", "1_500_000_000 bytes", "1.5e9"]),
        (4096, [4096, 4096.9, np.int16(4096), np.float32(4096), "4096", "4096B", "4.K", "+4KiB"]),
        (2**53 + 1, [str(2**53 + 1)]),
        (0, [0, "0"]),
    ],
)
def test_spellings(size, spellings):
    assert [memory_bytes(each) for each in spellings] == [size] * len(spellings)


@pytest.mark.parametrize(
    ("value", "error", "cause"),
    [
        ("1,5GB", ValueError, "comma"),
        ("1,500MB", ValueError, "comma"),
        *[(text, ValueError, "not a size") for text in ("", "lots", "-1G", "50%", "1.2.3M", "5iB", "1e999")],
        (float("inf"), ValueError, "not a size"),
        (-1, ValueError, "negative"),
        (True, TypeError, "not bool"),
        (b"1G", TypeError, "not bytes"),
    ],
)
def test_refusals_name_the_cause(value, error, cause):
    with pytest.raises(error, match=f"memory.*{cause}"):
        memory_bytes(value)


def test_a_size_in_a_message_is_enough_and_not_much_more():
    for size in (7**power for power in range(18)):
        assert size <= memory_bytes(memory_text(size)) <= size * 17 / 16
